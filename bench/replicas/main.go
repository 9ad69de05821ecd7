// Replicas counts the calls that are lost when some replicas go bad, under
// Spillway's balancer and under its peers. docs/benchmarks.md has the method.
//
// The build tag "peers" adds the two contenders that are slow to compile. All
// load goes to loopback, or with -virtual stays in memory.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spillway/spillway/internal/testserver/memnet"
)

// atOnce is how many runs share the machine on real sockets.
const atOnce = 2

var listFailures bool

func main() {
	virtual := flag.Bool("virtual", false, "run in virtual time, over a network in memory")
	all := flag.Bool("all", false, "add the cases that are not in the main table")
	only := flag.String("only", "", "run the cases whose name matches this regular expression")
	with := flag.String("with", "", "run the contenders whose name matches this regular expression")
	seed := flag.Uint64("seed", 1, "seed of arrivals and failures")
	flag.BoolVar(&listFailures, "v", false, "list each call that failed, on standard error")
	flag.Parse()
	cases := mainCases()
	if *all {
		cases = append(cases, otherCases()...)
	}
	trials, err := plan(cases, *only, *with, *seed)
	if err != nil {
		log.Fatal(err)
	}
	if *virtual {
		// Virtual time is to be had only inside a test.
		everything := func(_, _ string) (bool, error) { return true, nil }
		testing.Main(everything, []testing.InternalTest{{Name: "replicas", F: func(t *testing.T) { runVirtual(t, trials) }}}, nil, nil)
	}
	var runs errgroup.Group
	runs.SetLimit(atOnce)
	for _, t := range trials {
		runs.Go(func() error { return t.run(loopback{}) })
	}
	if err := runs.Wait(); err != nil {
		log.Fatal(err)
	}
	report(trials)
}

func plan(cases []scenario, only, with string, seed uint64) (trials []*trial, err error) {
	names, err := regexp.Compile(only)
	if err != nil {
		return nil, fmt.Errorf("-only: %w", err)
	}
	contenderNames, err := regexp.Compile(with)
	if err != nil {
		return nil, fmt.Errorf("-with: %w", err)
	}
	for _, s := range cases {
		for _, c := range contenders {
			if names.MatchString(s.name) && contenderNames.MatchString(c.name) && (c.ours || !s.countsEjections) {
				trials = append(trials, &trial{scenario: s, contender: c, seed: seed})
			}
		}
	}
	if len(trials) == 0 {
		return nil, fmt.Errorf("no case matches -only %q and -with %q", only, with)
	}
	return trials, nil
}

func runVirtual(t *testing.T, trials []*trial) {
	today := time.Now()
	for _, trial := range trials {
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(time.Until(today)) // go-zero measures from when the program began.
			if err := trial.run(&inMemory{Network: new(memnet.Network)}); err != nil {
				t.Fatal(err)
			}
			time.Sleep(time.Minute) // For the goroutines of closed connections to end.
		})
	}
	report(trials)
}

// report prints a row for each case: the calls that failed, and the p99 of all.
func report(trials []*trial) {
	if listFailures {
		for _, t := range trials {
			for _, failure := range t.failed.all {
				fmt.Fprintf(os.Stderr, "%s; %s; %s\n", t.scenario.name, t.contender.name, failure)
			}
		}
	}
	var out strings.Builder
	out.WriteString("| Case |")
	for _, c := range contenders {
		fmt.Fprintf(&out, " %s |", c.name)
	}
	out.WriteString("\n|---|" + strings.Repeat("---|", len(contenders)))
	for len(trials) > 0 {
		name := trials[0].scenario.name
		fmt.Fprintf(&out, "\n| %s |", name)
		for _, c := range contenders {
			cell := "–"
			if len(trials) > 0 && trials[0].scenario.name == name && trials[0].contender.name == c.name {
				cell, trials = trials[0].figures(), trials[1:]
			}
			fmt.Fprintf(&out, " %s |", cell)
		}
	}
	fmt.Fprintln(os.Stdout, out.String())
}
