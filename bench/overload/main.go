// Overload measures what a server answers when it is sent more than it can do,
// and what it refuses when it is not. docs/overload.md describes the method.
//
// It needs Linux, two idle cores and taskset. All load goes to loopback.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"regexp"

	"github.com/alecthomas/kong"
)

type commands struct {
	Run   runCommand   `cmd:"" default:"withargs" help:"Run scenarios, print their figures and record them."`
	List  listCommand  `cmd:"" help:"List the scenarios and the guards that each runs."`
	Plot  plotCommand  `cmd:"" help:"Draw goodput and p99 against load, from the recorded figures."`
	Serve serveCommand `cmd:"" hidden:""`
}

type runCommand struct {
	Only    *regexp.Regexp `help:"Run the scenarios whose name matches." default:"."`
	Guards  []guard        `help:"Run these guards, in place of each scenario's own." enum:"spillway,failsafe-go,concurrency-limits,none"`
	Seed    uint64         `help:"Seed of arrivals and service times." default:"1"`
	Results string         `help:"File in which the new figures replace the old." default:"overload/results.json"`
	Trace   bool           `help:"Also print every quarter of a second."`
}

func (c *runCommand) Run(ctx context.Context) error {
	if _, err := readResults(c.Results); err != nil {
		return err
	}
	b, ran := newBench(c.Seed), false
	for _, s := range scenarios() {
		if !c.Only.MatchString(s.name) {
			continue
		}
		if len(c.Guards) > 0 {
			s.guards = c.Guards
		}
		for _, g := range s.guards {
			t, err := b.run(ctx, s, g)
			if err != nil {
				return fmt.Errorf("%s with %s: %w", s.name, g, err)
			}
			if c.Trace {
				printRows(t.trace())
			}
			rows := t.rows()
			printRows(rows)
			if err := record(c.Results, rows); err != nil {
				return err
			}
			ran = true
		}
	}
	if !ran {
		return fmt.Errorf("no scenario matches --only=%s; the list command shows them", c.Only)
	}
	return nil
}

type listCommand struct{}

func (listCommand) Run() error {
	for _, s := range scenarios() {
		fmt.Printf("%-28s %4.0f s each: %v\n", s.name, s.length().Seconds(), s.guards)
	}
	return nil
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	cli := kong.Parse(&commands{}, kong.BindTo(ctx, (*context.Context)(nil)))
	cli.FatalIfErrorf(cli.Run())
}
