package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spillway/spillway/cmd/spillway/internal/fleet"
)

// fleetFlags names the instances that a command reads.
type fleetFlags struct {
	URLs    []string      `arg:"" name:"url" help:"Status pages. Every address of a name is read."`
	Header  []string      `short:"H" sep:"none" placeholder:"'NAME: VALUE'" help:"Header to send. Repeat for more."`
	Timeout time.Duration `default:"1.5s" help:"How long to wait for each instance."`
}

func (f *fleetFlags) reader() (*fleet.Reader, error) {
	if f.Timeout <= 0 {
		return nil, errors.New("--timeout must be above zero")
	}
	header, err := parseHeaders(f.Header)
	if err != nil {
		return nil, err
	}
	return fleet.NewReader(f.URLs, fleet.Options{Header: header, Timeout: f.Timeout, Resolver: net.DefaultResolver})
}

type statusCommand struct {
	fleetFlags
	Policy *string        `placeholder:"VERSION" help:"The policy version that every instance should run."`
	FailOn fleet.Severity `enum:"notice,warning,critical" default:"warning" help:"The least severity that gives exit status 1: notice, warning or critical."`
	Watch  bool           `short:"w" help:"Read again and again, until Ctrl-C."`
	Every  time.Duration  `default:"2s" help:"The time between two readings of --watch."`
	jsonFlag
}

func (*statusCommand) Help() string {
	return "Prints one table, worst first: the instances that do not answer, the findings of the rest, " +
		"those that differ from the others of their service, and the policy versions that run.\n\n" +
		"It exits with 1 if a row is a warning or worse. No answer is critical, and a second policy version in one service is a warning."
}

func (c *statusCommand) Validate() error {
	if c.Policy != nil && *c.Policy == "" { // as from a script's variable that was never set
		return errors.New("--policy is empty; give a version, or leave the flag out")
	}
	if c.Every <= 0 {
		return errors.New("--every must be above zero")
	}
	return nil
}

func (c *statusCommand) Run(ctx context.Context, con *console) error {
	reader, err := c.reader()
	if err != nil {
		return err
	}
	defer reader.Close()
	// verdict is that of the last whole reading.
	verdict := errors.New("stopped before the instances were read")
	for {
		readings := reader.Read(ctx, url.Values{"groups": {"0"}, "limits": {"0"}, "places": {"0"}, "policy": {"no"}, "series": {"no"}})
		if ctx.Err() != nil {
			return verdict
		}
		summary := fleet.Summarize(readings, *cmp.Or(c.Policy, new(string)))
		if err := c.print(con, summary); err != nil {
			return err
		}
		verdict = nil
		if summary.Severity.Compare(c.FailOn) >= 0 {
			verdict = errFindings
		}
		if !c.Watch {
			return verdict
		}
		select {
		case <-ctx.Done():
			return verdict
		case <-time.After(c.Every):
		}
	}
}

const clearScreen = "\x1b[H\x1b[2J"

func (c *statusCommand) print(con *console, summary fleet.Summary) error {
	switch {
	case !c.Watch:
		return c.report(con, summary, func(w io.Writer) { printSummary(w, summary) })
	case c.JSON:
		return json.NewEncoder(con.out).Encode(summary) // one line for each reading
	}
	// One write, so that the screen does not flicker.
	var screen bytes.Buffer
	if isTerminal(con.out) {
		screen.WriteString(clearScreen)
	}
	fmt.Fprintf(&screen, "%s  ", time.Now().Format(time.TimeOnly))
	printSummary(&screen, summary)
	screen.WriteString("\n")
	_, err := screen.WriteTo(con.out)
	return err
}

const namesPerLine = 3

func printSummary(w io.Writer, summary fleet.Summary) {
	fmt.Fprintf(w, "%d of %d instances answered.\n\n", summary.Answered, summary.Instances)
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	defer table.Flush()
	fmt.Fprintln(table, "SEVERITY\tSERVICE\tFINDING\tON\tINSTANCES")
	for _, row := range summary.Rows {
		lines := instanceLines(row)
		fmt.Fprintf(table, "%s\t%s\t%s\t%d of %d\t%s\n",
			oneLine(string(row.Severity)), oneLine(cmp.Or(row.Service, "-")), oneLine(row.Title), len(row.Instances), row.Of, oneLine(lines[0]))
		for _, line := range lines[1:] {
			fmt.Fprintf(table, "\t\t\t\t%s\n", oneLine(line))
		}
	}
}

// instanceLines names every instance that did not answer, and a few of any others.
func instanceLines(row *fleet.Row) (lines []string) {
	for names := range slices.Chunk(row.Instances, namesPerLine) {
		lines = append(lines, strings.Join(names, " "))
	}
	switch {
	case row.Kind == fleet.NoAnswer || len(lines) == 1:
		return lines
	case len(row.Instances) == row.Of:
		return []string{"all"}
	}
	return []string{fmt.Sprintf("%s and %d more", lines[0], len(row.Instances)-namesPerLine)}
}
