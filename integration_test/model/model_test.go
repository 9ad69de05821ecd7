// Package model_test looks for faults where mechanisms meet. From a seed it draws a
// kind of call, policies and their reloads, a dependency's troubles, and callers. It
// plays the draw in virtual time, with Spillway and without, and holds both runs to the
// same rules. The run without shows that a rule asks nothing unfair.
//
//	go test ./integration_test/model                          # the fixed set
//	go test ./integration_test/model -first 5000 -draws 20000 # others
//	go test ./integration_test/model -first 5123 -draws 1 -repeat 50
//
// A seed fixes the draw, but not the library's jitter or the order of goroutines, so
// it may take -repeat to see a failure again. To add to the model, add a row to kinds,
// scenarios, behaviours, outboundSettings, inboundSettings or rules.
package model_test

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

const (
	fixedDraws = 1000
	// stall is the real time after which a draw is taken to hang.
	stall = 2 * time.Minute
)

var (
	first  = flag.Uint64("first", 1, "the first seed")
	draws  = flag.Uint64("draws", fixedDraws, "how many seeds to draw from")
	repeat = flag.Int("repeat", 1, "how often to play each draw, until it fails")
	only   = flag.String("only", "", "skip the seeds whose scenario does not have this in its name")
	told   = flag.Int("tell", 1, "how many draws to tell in full, of those that break one rule")
)

func TestModel(t *testing.T) {
	t.Setenv("GODEBUG", "tracebacklabels=1")
	// A draw leaves much garbage and keeps nothing.
	defer debug.SetGCPercent(debug.SetGCPercent(1000))
	broken := map[string][]uint64{}
	for seed := *first; seed < *first+*draws; seed++ {
		d := newDraw(seed)
		if !strings.Contains(d.scenario, *only) {
			continue
		}
		var violations []violation
		for i := 0; i < *repeat && violations == nil; i++ {
			violations = try(t, d)
		}
		for _, v := range violations {
			broken[v.rule] = append(broken[v.rule], seed)
			if len(broken[v.rule]) <= *told {
				t.Errorf("seed %d breaks the rule %q\n%s\n\n%v\n%s", seed, v.rule, v.how, d, v.history)
			}
		}
	}
	for _, rule := range slices.Sorted(maps.Keys(broken)) {
		seeds := broken[rule]
		t.Errorf("%q is broken by %d seeds, first %v", rule, len(seeds), seeds[:min(len(seeds), 12)])
	}
}

// violation is a rule that a run broke.
type violation struct{ rule, how, history string }

// try plays a draw with Spillway and without, and returns the rules that were broken.
func try(t *testing.T, d *draw) (violations []violation) {
	hung := time.AfterFunc(stall, func() {
		debug.SetTraceback("all")
		panic(fmt.Sprintf("seed %d hangs\n%v", d.seed, d))
	})
	defer hung.Stop()

	var without *run
	for _, protected := range []bool{false, true} {
		r := &run{draw: d, protected: protected, without: without}
		note := func(rule, how string) {
			if !protected {
				rule += ", without Spillway: the model is wrong"
			}
			violations = append(violations, violation{rule, how, r.history()})
		}
		leak := inBubble(t, d.seed, r.play)
		if leak != nil {
			note("no goroutine is left behind", fmt.Sprint(leak))
			break
		}
		for _, rule := range rules {
			var found []string
			rule.check(r, func(format string, args ...any) { found = append(found, fmt.Sprintf(format, args...)) })
			if found != nil {
				note(rule.name, strings.Join(found[:min(len(found), 3)], "\n"))
			}
		}
		without = r
	}
	return violations
}

// inBubble runs f in virtual time. It returns synctest's panic if goroutines are left blocked.
func inBubble(t *testing.T, seed uint64, f func(*testing.T)) (leak any) {
	defer func() { leak = recover() }()
	// The label names the seed in the traceback of a panic on any other goroutine.
	pprof.Do(context.Background(), pprof.Labels("seed", strconv.FormatUint(seed, 10)), func(context.Context) {
		synctest.Test(t, f)
	})
	return nil
}
