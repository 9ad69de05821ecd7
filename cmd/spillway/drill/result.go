package drill

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"text/tabwriter"
	"time"

	"github.com/spillway/spillway/cmd/spillway/internal/chart"
	"github.com/spillway/spillway/cmd/spillway/internal/load"
)

// Result is how one drill went.
type Result struct {
	Name   string  `json:"name"`
	Passed bool    `json:"passed"`
	Checks []Check `json:"checks"`
	// Load sums up each load's calls that were sent during the fault.
	Load map[string]Tally `json:"load"`
	// BreakerOpened is counted from the fault's start, and Recovered from its
	// end. Each is zero if it was not seen.
	BreakerOpened time.Duration `json:"breaker_opened_ns,omitempty"`
	Recovered     time.Duration `json:"recovered_ns,omitempty"`

	timeline []chart.Panel
}

// Tally sums up calls. Each is one of Good, Fallback, Refused and Failed.
type Tally struct {
	Calls    int `json:"calls"`
	Good     int `json:"good"`
	Fallback int `json:"fallback"`
	Refused  int `json:"refused"`
	Failed   int `json:"failed"`
	// Success and P99 are as ExpectLoad defines them.
	Success Ratio         `json:"success"`
	P99     time.Duration `json:"p99_ns"`
}

// String writes a percentage, rounded down so that only all is 100%.
func (r Ratio) String() string {
	return strconv.FormatFloat(math.Floor(float64(r)*1000+1e-9)/10, 'f', -1, 64) + "%"
}

func (r *rehearsal) result() Result {
	result := Result{Name: r.Name, Checks: r.checks(), Load: map[string]Tally{}, timeline: r.timeline()}
	result.Passed = !slices.ContainsFunc(result.Checks, func(c Check) bool { return !c.Passed })
	result.BreakerOpened = r.breakerOpened()
	if !r.recovered.IsZero() {
		result.Recovered = r.recovered.Sub(r.faultEnd)
	}
	for _, s := range r.streams {
		calls := r.during(s)
		count := func(outcome load.Outcome) int { return len(calls.With(outcome)) }
		result.Load[s.name] = Tally{
			Calls: len(calls), Good: count(load.Good), Fallback: count(load.Fallback),
			Refused: count(load.Refused), Failed: count(load.Failed),
			Success: success(r.judged(s, calls)), P99: r.judged(s, calls).Latency(0.99),
		}
	}
	return result
}

// WriteText writes the verdict, and a line for each check.
func (r Result) WriteText(w io.Writer) {
	fmt.Fprintf(w, "%s  %s\n", map[bool]string{true: "PASS", false: "FAIL"}[r.Passed], r.Name)
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, c := range r.Checks {
		fmt.Fprintf(table, "  %-4s\t%s\t%s\n", map[bool]string{true: "ok", false: "FAIL"}[c.Passed], c.Want, c.Got)
	}
	table.Flush()
}
