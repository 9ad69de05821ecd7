// Outages is the scorecard: what everyday failures cost a program with the
// policy {}, with no library, and with each peer at its defaults. It runs in
// virtual time, over a network in memory. docs/benchmarks.md has the method.
//
// It fails if Spillway breaks the first law in any draw, or if in any row a peer
// both loses fewer calls and sends fewer to what is down.
//
// To add a row, add a scenario to scenarios.go or overload.go.
package main

import (
	"flag"
	"fmt"
	"regexp"
	"slices"
	"testing"
)

func main() {
	seed := flag.Uint64("seed", 1, "seed of the rates, lengths and arrivals")
	draws := flag.Int("draws", 4, "trials in each row")
	verbose := flag.Bool("each", false, "also print each trial")
	only := regexp.MustCompile("")
	flag.Func("only", "run the rows whose name matches this `pattern`", func(text string) (err error) {
		only, err = regexp.Compile(text)
		return err
	})
	// Virtual time is only to be had inside a test.
	scorecard := testing.InternalTest{Name: "scorecard", F: func(t *testing.T) {
		printHeading()
		rows := 0
		for _, s := range slices.Concat(scenarios, overloads) {
			for _, p := range s.protocols {
				if name := fmt.Sprintf("%s, %s", s.name, p.name); only.MatchString(name) {
					r := row{name: name, verbose: *verbose}
					r.run(t, s, p, *seed, *draws)
					r.print()
					rows++
				}
			}
		}
		if rows == 0 {
			t.Errorf("no row matches %q", only)
		}
	}}
	testing.Main(regexp.MatchString, []testing.InternalTest{scorecard}, nil, nil)
}
