package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spillway/spillway/cmd/spillway/internal/calibrate"
	"github.com/spillway/spillway/cmd/spillway/internal/chart"
	"github.com/spillway/spillway/cmd/spillway/internal/load"
	"github.com/spillway/spillway/internal/yamlfile/notation"
)

type calibrateCommand struct {
	Target   string        `arg:"" help:"http(s)://host/path, or grpc(s)://host:port/pkg.Service/Method."`
	Method   string        `short:"X" help:"HTTP method. Default: GET, or POST with a body."`
	Header   []string      `short:"H" sep:"none" placeholder:"'NAME: VALUE'" help:"Header or gRPC metadata. Repeat for more."`
	Body     string        `short:"d" help:"HTTP body, or the gRPC request as JSON."`
	Protoset string        `placeholder:"FILE" help:"Descriptor set, for a gRPC body where the server has no reflection."`
	Start    perSecond     `default:"10" help:"First rate, in calls a second."`
	Max      perSecond     `default:"20000" help:"Highest rate, in calls a second."`
	Step     time.Duration `default:"1s" help:"Length of a step. Those near the knee last twelve times as long."`
	Timeout  time.Duration `default:"5s" help:"How long to wait for an answer."`
	Plot     string        `default:"calibrate.svg" help:"Plot to write: .svg, .png or .pdf. Empty for none."`
	jsonFlag
}

// perSecond is a number of calls a second, or a rate as a policy writes it.
type perSecond float64

func (p *perSecond) UnmarshalText(text []byte) error {
	if n, err := strconv.ParseFloat(string(text), 64); err == nil {
		*p = perSecond(n)
		return nil
	}
	count, per, err := notation.Rate(strings.TrimSpace(string(text)))
	if err == nil {
		*p = perSecond(count / per.Seconds())
	}
	return err
}

func (*calibrateCommand) Help() string {
	return `Raises the load by half at each step. As soon as calls fail or queue up it backs off, lets the target recover, and narrows down below that rate. It then prints a limit, a timeout and a bulkhead to paste into a policy.

This overloads the target for moments, so aim it at an instance that you may disturb. It exits with 1 if it found no knee.`
}

func (c *calibrateCommand) Validate() error {
	if !(load.MinRate <= c.Start && c.Start < c.Max && c.Max <= load.MaxRate) {
		return fmt.Errorf("--start must be below --max, and both from %d to %d", load.MinRate, load.MaxRate)
	}
	if c.Step <= 0 || c.Step > time.Minute {
		return errors.New("--step must be above zero, and at most 1m")
	}
	return checkPlotPath(c.Plot)
}

func checkPlotPath(path string) error {
	if path == "" {
		return nil
	}
	return chart.CheckPath(path)
}

func (c *calibrateCommand) Run(ctx context.Context, con *console) error {
	header, err := parseHeaders(c.Header)
	if err != nil {
		return err
	}
	target := load.Target{URL: c.Target, Method: c.Method, Header: header, Body: c.Body, Protoset: c.Protoset, Timeout: c.Timeout}
	endpoint, err := target.Endpoint()
	if err != nil {
		return err
	}
	generator, err := load.Dial(ctx, target)
	if err != nil {
		return err
	}
	defer generator.Close()

	progress := con.progress()
	result, err := calibrate.Run(ctx, generator, calibrate.Options{
		Start: float64(c.Start), Max: float64(c.Max), Step: c.Step,
		Progress: func(phase string, rate float64) { progress.show(fmt.Sprintf("%s at %.0f/s", phase, rate)) },
	})
	progress.end()
	if err != nil {
		return err
	}
	if err := c.write(con, endpoint, result); err != nil {
		return err
	}
	if result.Ending != calibrate.FoundKnee {
		return errFindings
	}
	return nil
}

func (c *calibrateCommand) write(con *console, endpoint load.Endpoint, result calibrate.Result) error {
	report := struct {
		Summary string `json:"summary"`
		Policy  string `json:"policy,omitempty"`
		calibrate.Result
	}{Summary: result.Summary(), Result: result}
	if result.Advice != nil {
		report.Policy = result.Advice.Policy(endpoint)
	}
	err := c.report(con, report, func(w io.Writer) {
		result.WriteTable(w)
		fmt.Fprintf(w, "\n%s\n", report.Summary)
		if report.Policy != "" {
			fmt.Fprintf(w, "\n%s", report.Policy)
		}
	})
	if err != nil || c.Plot == "" || len(result.Steps) == 0 {
		return err
	}
	fmt.Fprintf(con.err, "Writing the plot to %s\n", c.Plot)
	return result.Plot(c.Plot, endpoint.Pattern+" on "+endpoint.Host)
}
