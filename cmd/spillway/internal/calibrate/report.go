package calibrate

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spillway/spillway/cmd/spillway/internal/chart"
	"github.com/spillway/spillway/cmd/spillway/internal/load"
)

// Summary says in a sentence or two what was found.
func (r Result) Summary() string {
	var healthy float64
	var last Step
	for _, last = range r.Steps {
		if last.Verdict == Healthy {
			healthy = max(healthy, last.Rate)
		}
	}
	switch r.Ending {
	case FoundKnee:
		return fmt.Sprintf("The knee is at %.0f/s.", r.Knee)
	case NoKnee:
		return fmt.Sprintf("No knee found: the target was still well at %.0f/s. Raise --max to go on.", healthy)
	case GeneratorBound:
		return fmt.Sprintf("No knee found: this command was the bottleneck at %.0f/s (%s). Run it on a larger or less busy machine.", last.Rate, last.Why)
	case NotRecovered:
		return fmt.Sprintf("Stopped: the target suffered and did not recover (%s). It was well at %.0f/s.", last.Why, healthy)
	case Unsteady:
		return fmt.Sprintf("No knee found: the target suffered at %.0f/s (%s), below a rate that it had taken well. Try a longer --step.", last.Rate, last.Why)
	}
	return fmt.Sprintf("Interrupted before a knee was found. The highest healthy rate was %.0f/s.", healthy)
}

// byRate returns the latest step at each rate, lowest rate first.
func (r Result) byRate() []Step {
	steps := slices.Clone(r.Steps)
	slices.Reverse(steps)
	slices.SortStableFunc(steps, func(a, b Step) int { return cmp.Compare(a.Rate, b.Rate) })
	return slices.CompactFunc(steps, func(a, b Step) bool { return a.Rate == b.Rate })
}

// WriteTable writes a line for each rate tried.
func (r Result) WriteTable(w io.Writer) {
	fmt.Fprintf(w, "%9s %9s %9s %9s\n", "load/s", "goodput/s", "p50", "p99")
	for _, s := range r.byRate() {
		line := fmt.Sprintf("%9.1f %9.1f %9v %9v  %s", s.Rate, s.Goodput, load.Round(s.P50), load.Round(s.P99), s.Why)
		fmt.Fprintln(w, strings.TrimRight(line, " "))
	}
}

// Plot draws goodput and latency against load.
func (r Result) Plot(path, title string) error {
	offered := chart.Line{Name: "offered", Color: chart.Grey}
	goodput := chart.Line{Name: "goodput", Color: chart.Green, Dots: true}
	p50 := chart.Line{Name: "p50", Color: chart.Blue, Dots: true}
	p99 := chart.Line{Name: "p99", Color: chart.Red, Dots: true}
	for _, s := range r.byRate() {
		offered.Add(s.Rate, s.Rate)
		goodput.Add(s.Rate, s.Goodput)
		p50.Add(s.Rate, s.P50.Seconds()*1000)
		p99.Add(s.Rate, s.P99.Seconds()*1000)
	}
	var marks []chart.Mark
	if r.Advice != nil {
		marks = []chart.Mark{
			{Name: fmt.Sprintf("knee %.0f/s", r.Knee), X: r.Knee},
			{Name: fmt.Sprintf("limit %.0f/s", r.Advice.Limit), X: r.Advice.Limit},
		}
	}
	const x = "load, calls a second"
	return chart.Save(path, [][]chart.Panel{
		{{Title: title, X: x, Y: "calls a second", Lines: []chart.Line{offered, goodput}, Marks: marks}},
		{{X: x, Y: "latency, ms", Lines: []chart.Line{p50, p99}, Marks: marks}},
	})
}
