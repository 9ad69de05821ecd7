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

// onset is the start of an overload, which the later figures leave out.
const onset = 2 * sec

// A row holds the figures of one flow over one whole stage.
type row struct {
	Scenario string  `json:"scenario"`
	Guard    guard   `json:"guard"`
	Flow     string  `json:"flow,omitempty"`
	Load     float64 `json:"load"`
	Capacity float64 `json:"capacity_per_second"`
	Offered  int     `json:"offered"`
	Served   int     `json:"served"`
	Refused  int     `json:"refused"`
	figures
	// Later is the figures of an overload after its onset.
	Later figures `json:"later,omitzero"`
	// Settled is how far into an overload the figures became steady and good.
	Settled *float64 `json:"settled_seconds,omitempty"`
	// Extra is the requests sent beyond one for each call, as a percentage.
	Extra float64 `json:"extra_percent,omitempty"`
}

type figures struct {
	// Goodput is the answers that came in the interval and within their deadline, as
	// a percentage of capacity. A backlog that is cleared afterwards adds nothing.
	Goodput float64 `json:"goodput_percent"`
	// P99 is of the calls that were due in the interval, and were served.
	P99 float64 `json:"p99_ms"`
}

func (t *trial) measure(flow int, from, until time.Duration) row {
	f := t.flows()[flow]
	r := row{Scenario: t.name, Guard: t.guard, Flow: f.name, Capacity: tenths(f.capacity(t.capacity))}
	within := func(at time.Duration) bool { return at >= from && at < until }
	var latencies []time.Duration
	answers := 0
	for _, c := range t.calls {
		if c.flow != flow {
			continue
		}
		if c.outcome == served && within(c.due+c.latency) {
			answers++
		}
		if !within(c.due) {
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
	r.Goodput = tenths(100 * float64(answers) / (until - from).Seconds() / r.Capacity)
	if slices.Sort(latencies); r.Served > 0 {
		r.P99 = tenths(float64(latencies[r.Served*99/100]) / float64(ms))
	}
	return r
}

func (t *trial) rows() []row {
	var rows []row
	var until time.Duration
	for _, st := range t.stages {
		from := until
		until += st.length
		if st.warmUp || st.load == 0 {
			continue
		}
		for i, f := range t.flows() {
			r := t.measure(i, from, until)
			r.Load = f.loadIn(st)
			if r.Load > 1 && f.workload(t.scenario).rate == 0 && st.length > onset {
				r.Later = t.measure(i, from+onset, until).figures
				r.Settled = t.settled(i, from, until, r.Later.P99)
			}
			if t.workload.straggles {
				r.Extra = tenths(100 * float64(t.sent-len(t.calls)) / float64(len(t.calls)))
			}
			rows = append(rows, r)
		}
	}
	return rows
}

// settled returns the time from which every second of a stage has 85% goodput,
// and a p99 within one and a half times its last. It is nil if none does.
func (t *trial) settled(flow int, from, until time.Duration, p99 float64) *float64 {
	var since *float64
	for at := until - sec; at >= from; at -= 100 * ms {
		if r := t.measure(flow, at, at+sec); r.Goodput < 85 || r.P99 > 1.5*p99 {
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
		r := t.measure(0, at, at+step)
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
		if r.Flow != "" {
			fmt.Printf(" (%s)", r.Flow)
		}
		if r.Later != (figures{}) {
			fmt.Printf("; after %v, %.1f%% and %.1f ms", onset, r.Later.Goodput, r.Later.P99)
		}
		if r.Settled != nil {
			fmt.Printf("; settled in %g s", *r.Settled)
		}
		if r.Extra > 0 {
			fmt.Printf("; %g%% more requests", r.Extra)
		}
		fmt.Println()
	}
}

const resultsFormat = 2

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
