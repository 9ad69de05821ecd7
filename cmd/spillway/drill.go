package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spillway/spillway/cmd/spillway/drill"
)

type drillCommand struct {
	File string   `arg:"" help:"The drill file."`
	Only []string `sep:"none" placeholder:"NAME" help:"Run only this drill. Repeat for more."`
	Plot string   `default:"drill.svg" help:"Timeline to write: .svg, .png or .pdf. Empty for none."`
	jsonFlag
}

func (*drillCommand) Help() string {
	return `Sends the file's load to a running service. For each drill it waits for the service to be well, makes a dependency slow or dead or the traffic burst, and checks what the file expects. It exits with 1 if a drill fails.

  load:
    pages: {url: "http://127.0.0.1:8080/products/1", rate: 50/s}
  dependencies:
    catalog: {policy: spillway.yaml, status: "http://127.0.0.1:8081/"}
  drills:
    - name: the catalog dies
      dead: catalog
      expect:
        breaker_opens: 3s
        recovers: 30s
        load: {pages: {success: 99.9%, fallback: true}}`
}

func (c *drillCommand) Validate() error { return checkPlotPath(c.Plot) }

func (c *drillCommand) Run(ctx context.Context, con *console) error {
	plan, err := drill.Read(c.File)
	if err != nil {
		if _, notPolicy := parsePolicyAt(c.File); notPolicy == nil {
			return fmt.Errorf("%s is a policy, and not a drill file; `spillway help drill` shows one", c.File)
		}
		return err
	}
	drills, err := c.chosen(plan.Drills)
	if err != nil {
		return err
	}
	injectors, stop, err := plan.Injectors()
	if err != nil {
		return fmt.Errorf("%s: %w", c.File, err)
	}
	defer stop()

	results := []drill.Result{}
	progress := con.progress()
	for i, d := range drills {
		progress.show(fmt.Sprintf("drill %d of %d: %s", i+1, len(drills), d.Name))
		var result drill.Result
		result, err = plan.Run(ctx, d, injectors[d.Dependency()])
		if err != nil {
			break
		}
		results = append(results, result)
	}
	progress.end()
	if ctx.Err() != nil && err != nil {
		err = fmt.Errorf("interrupted, so there may be more %w: %w", errFindings, err)
	}
	passed := !slices.ContainsFunc(results, func(r drill.Result) bool { return !r.Passed })
	err = errors.Join(err, c.write(con, results, passed && err == nil))
	if err == nil && !passed {
		return errFindings
	}
	return err
}

func (c *drillCommand) chosen(drills []drill.Drill) ([]drill.Drill, error) {
	if len(c.Only) == 0 {
		return drills, nil
	}
	var names []string
	for _, d := range drills {
		names = append(names, d.Name)
	}
	var chosen []drill.Drill
	for _, name := range c.Only {
		i := slices.Index(names, name)
		if i < 0 {
			return nil, fmt.Errorf("%s has no drill named %q; it has %q", c.File, name, names)
		}
		chosen = append(chosen, drills[i])
	}
	return chosen, nil
}

func (c *drillCommand) write(con *console, results []drill.Result, passed bool) error {
	report := struct {
		Passed bool           `json:"passed"`
		Drills []drill.Result `json:"drills"`
	}{passed, results}
	err := c.report(con, report, func(w io.Writer) {
		for _, result := range results {
			result.WriteText(w)
		}
	})
	if err != nil || c.Plot == "" || len(results) == 0 {
		return err
	}
	fmt.Fprintf(con.err, "Writing the timeline to %s\n", c.Plot)
	return drill.Plot(c.Plot, results...)
}
