package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spillway/spillway/cmd/spillway/drill"
)

const introduction = `A small shop, running on this machine:

  shoppers --HTTP--> storefront --gRPC--> catalog (3 replicas) --> database
                         |                   '--HTTP--> prices
                         '--HTTP--> loyalty

Each part fails in turn for 5 seconds, while shoppers view 20 products and
order them. A slow part takes 3 s to answer, and a shopper gives up after 2 s.
The Go code is the same in both runs; only the policy files differ.

`

// compare runs every drill with the policy off and then on, and reports both.
func compare(ctx context.Context, w io.Writer, how settings, plot string) error {
	fmt.Fprint(w, introduction)
	if err := writeGlimpse(ctx, w, how); err != nil {
		return err
	}
	fmt.Fprintln(w, "Running with the policy off (about 25 s) ...")
	how.policyOff = true
	off, err := runDrills(ctx, how)
	if err != nil {
		return err
	}
	fmt.Fprintln(w, "Running with the policy on (about 30 s) ...")
	how.policyOff = false
	on, err := runDrills(ctx, how)
	if err != nil {
		return err
	}
	writeTable(w, off, on)
	writeMeasures(w, on)
	err = writeMisses(w, on)
	if plot != "" {
		err = errors.Join(err, plotBoth(plot, off, on))
	}
	return err
}

// runDrills gives each drill a shop of its own, so that the outages can run at
// the same time. The bursts then have the machine to themselves.
func runDrills(ctx context.Context, how settings) ([]drill.Result, error) {
	// Each shop has these drills, at its own addresses.
	plan, err := drill.Parse(drillsFor("http://storefront", "http://status"), "")
	if err != nil {
		return nil, err
	}
	plan.Drills = slices.Insert(plan.Drills, 0, slowReplica)
	results := make([]drill.Result, len(plan.Drills))
	for _, bursts := range []bool{false, true} {
		group, ctx := errgroup.WithContext(ctx)
		for i, d := range plan.Drills {
			if (d.Burst != "") == bursts {
				group.Go(func() (err error) {
					results[i], err = runDrill(ctx, how, d)
					return err
				})
			}
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}
	}
	return results, nil
}

func runDrill(ctx context.Context, how settings, d drill.Drill) (drill.Result, error) {
	s, err := openShop(how)
	if err != nil {
		return drill.Result{}, err
	}
	defer s.close()
	plan, err := drill.Read(s.path("drills.yaml"))
	if err != nil {
		return drill.Result{}, err
	}
	plan.Dependencies[oneReplica] = plan.Dependencies["catalog"]
	return plan.Run(ctx, d, s.faults[d.Dependency()])
}

func writeTable(w io.Writer, off, on []drill.Result) {
	const row = "%-20s | %7s %7s %8s  %-5s | %7s %7s %8s  %s\n"
	fmt.Fprintf(w, "\nCalls that succeeded during the failure, and how long the slow ones took:\n\n")
	fmt.Fprintf(w, "%-20s | %-31s | %s\n", "", "POLICY OFF", "POLICY ON")
	fmt.Fprintf(w, row, "", "pages", "orders", "p99", "drill", "pages", "orders", "p99", "drill")
	fmt.Fprintf(w, "%s+%s+%[2]s\n", strings.Repeat("-", 21), strings.Repeat("-", 33))
	for i := range on {
		cells := []any{on[i].Name}
		for _, r := range []drill.Result{off[i], on[i]} {
			pages, orders := r.Load["pages"], r.Load["orders"]
			verdict := map[bool]string{true: "pass", false: "FAIL"}[r.Passed]
			cells = append(cells, pages.Success, orders.Success, fmt.Sprintf("%d ms", max(pages.P99, orders.P99, r.Load["photos"].P99).Milliseconds()), verdict)
		}
		fmt.Fprintf(w, row, cells...)
	}
}

// writeMeasures says what the successes cost: a fallback is not a full answer,
// and a page that was turned away is not in the table at all.
func writeMeasures(w io.Writer, on []drill.Result) {
	const row = "%-20s | %8s %11s %11s %13s %10s\n"
	fmt.Fprintf(w, "\nHow the policy did it:\n\n")
	fmt.Fprintf(w, row, "", "breaker", "pages with", "pages told", "orders to", "back to")
	fmt.Fprintf(w, row, "", "open in", "old data", "to retry", "finish later", "normal in")
	fmt.Fprintf(w, "%s+%s\n", strings.Repeat("-", 21), strings.Repeat("-", 58))
	for _, r := range on {
		pages, orders := r.Load["pages"], r.Load["orders"]
		fmt.Fprintf(w, row, r.Name, seconds(r.BreakerOpened), share(pages.Fallback, pages.Calls),
			share(pages.Refused, pages.Calls), share(orders.Fallback, orders.Calls), seconds(r.Recovered))
	}
	fmt.Fprint(w, `
In a burst, pages over the limit of 500/s get a 429 with Retry-After, and the
first table counts the rest. Photos have no rule: the storefront finds what it
can serve, and the others get a 503. An order that cannot be priced or earn its
points yet is told so, with a 202, and is finished once the dependency is back.

The policies are in examples/shop/policies. To explore, add -serve.
`)
}

func seconds(d time.Duration) string {
	if d == 0 {
		return "-"
	}
	return fmt.Sprintf("%.1f s", max(d.Seconds(), 0.1))
}

func share(part, whole int) string {
	if part == 0 {
		return "-"
	}
	return fmt.Sprintf("%.0f%%", max(100*float64(part)/float64(whole), 1))
}

func writeMisses(w io.Writer, on []drill.Result) (err error) {
	for _, r := range on {
		if !r.Passed {
			fmt.Fprintln(w)
			r.WriteText(w)
			err = errors.New("a drill failed with the policy on")
		}
	}
	return err
}

func plotBoth(path string, off, on []drill.Result) error {
	var rows []drill.Result
	for i := range on {
		without, with := off[i], on[i]
		without.Name += ", policy off"
		with.Name += ", policy on"
		rows = append(rows, without, with)
	}
	return drill.Plot(path, rows...)
}
