package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"slices"
	"time"

	"github.com/google/renameio/v2"
)

// A trial is one scenario, run with one guard.
type trial struct {
	scenario
	guard    guard
	capacity float64
	calls    []call
	sent     int
}

// A row holds the figures of one stage, for one route.
type row struct {
	Scenario string  `json:"scenario"`
	Guard    guard   `json:"guard"`
	Critical bool    `json:"critical,omitempty"`
	Load     float64 `json:"load"`
	Capacity float64 `json:"capacity_per_second"`
	Offered  int     `json:"offered"`
	Served   int     `json:"served"`
	Refused  int     `json:"refused"`
	// Goodput is the answers within the deadline, as a percentage of capacity.
	Goodput float64 `json:"goodput_percent"`
	// P99 is of those answers.
	P99 float64 `json:"p99_ms"`
	// Settled is how far into an overload the figures became steady and good.
	Settled *float64 `json:"settled_seconds,omitempty"`
	// Extra is the requests sent beyond one for each call, as a percentage.
	Extra float64 `json:"extra_percent,omitempty"`
}

func (t *trial) measure(to route, from, until time.Duration) row {
	r := row{Scenario: t.name, Guard: t.guard, Critical: to == criticalRoute, Capacity: tenths(t.capacity)}
	var latencies []time.Duration
	for _, c := range t.calls {
		if c.route != to || c.due < from || c.due >= until {
			continue
		}
		r.Offered++
		switch c.outcome {
		case served:
			latencies = append(latencies, c.latency)
		case refused:
			r.Refused++
		}
	}
	r.Served = len(latencies)
	r.Goodput = tenths(100 * float64(r.Served) / (until - from).Seconds() / t.capacity)
	if slices.Sort(latencies); r.Served > 0 {
		r.P99 = tenths(float64(latencies[r.Served*99/100]) / float64(ms))
	}
	return r
}

func (t *trial) rows() []row {
	var rows []row
	var from time.Duration
	for _, st := range t.stages {
		until := from + st.length
		if st.load > 0 {
			r := t.measure(ordinaryRoute, from+st.skip, until)
			r.Load = st.load
			if st.load > 1 && t.workload.rate == 0 && t.critical == 0 {
				r.Settled = t.settled(from, until, r.P99)
			}
			if t.workload.straggles {
				r.Extra = tenths(100 * float64(t.sent-len(t.calls)) / float64(len(t.calls)))
			}
			rows = append(rows, r)
		}
		if st.load > 0 && t.critical > 0 {
			r := t.measure(criticalRoute, from+st.skip, until)
			r.Load = t.critical
			rows = append(rows, r)
		}
		from = until
	}
	return rows
}

// settled returns the time from which every second of a stage has 85% goodput,
// and a p99 within one and a half times its last. It is nil if none does.
func (t *trial) settled(from, until time.Duration, p99 float64) *float64 {
	var since *float64
	for at := until - sec; at >= from; at -= 100 * ms {
		if r := t.measure(ordinaryRoute, at, at+sec); r.Goodput < 85 || r.P99 > 1.5*p99 {
			break
		}
		since = new(tenths((at - from).Seconds()))
	}
	return since
}

func (t *trial) trace() []row {
	const step = 250 * ms
	var rows []row
	for at := time.Duration(0); at < t.length(); at += step {
		r := t.measure(ordinaryRoute, at, at+step)
		r.Scenario, r.Load = fmt.Sprintf("  at %v", at), tenths(float64(r.Offered)/step.Seconds()/t.capacity)
		rows = append(rows, r)
	}
	return rows
}

func tenths(x float64) float64 { return math.Round(10*x) / 10 }

func printRows(rows []row) {
	for _, r := range rows {
		fmt.Printf("%-30s %-18s %4g× of %4.0f/s  goodput %5.1f%%  p99 %6.1f ms  served %d and refused %d of %d",
			r.Scenario, r.Guard, r.Load, r.Capacity, r.Goodput, r.P99, r.Served, r.Refused, r.Offered)
		switch {
		case r.Critical:
			fmt.Print(" critical calls")
		case r.Settled != nil:
			fmt.Printf(", settled in %g s", *r.Settled)
		case r.Extra > 0:
			fmt.Printf(", %g%% more requests", r.Extra)
		}
		fmt.Println()
	}
}

const resultsFormat = 1

type results struct {
	Format int   `json:"format"`
	Rows   []row `json:"rows"`
}

func readResults(path string) ([]row, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var r results
	if err := json.Unmarshal(data, &r); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if r.Format != resultsFormat {
		return nil, fmt.Errorf("%s has format %d, not %d", path, r.Format, resultsFormat)
	}
	return r.Rows, nil
}

// record replaces one trial's rows in the file.
func record(path string, rows []row) error {
	all, err := readResults(path)
	if err != nil {
		return err
	}
	all = slices.DeleteFunc(all, func(r row) bool { return r.Scenario == rows[0].Scenario && r.Guard == rows[0].Guard })
	data, err := json.MarshalIndent(results{Format: resultsFormat, Rows: append(all, rows...)}, "", " ")
	if err != nil {
		return err
	}
	return renameio.WriteFile(path, append(data, '\n'), 0o644)
}
