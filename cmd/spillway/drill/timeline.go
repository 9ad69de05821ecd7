package drill

import (
	"errors"
	"image/color"
	"time"

	"github.com/spillway/spillway/cmd/spillway/internal/chart"
	"github.com/spillway/spillway/cmd/spillway/internal/load"
	"github.com/spillway/spillway/policy"
)

// Plot writes a timeline with a row for each result, all of one plan, and a
// column for each load. The path ends in .svg, .png or .pdf.
func Plot(path string, results ...Result) error {
	if len(results) == 0 {
		return errors.New("there is no result to plot")
	}
	var rows [][]chart.Panel
	for _, result := range results {
		row := append([]chart.Panel(nil), result.timeline...)
		for i := range row {
			row[i].Title = result.Name + ": " + row[i].Title
		}
		rows = append(rows, row)
	}
	return chart.Save(path, rows)
}

const timeAxis = "seconds, by when a call was sent"

// timeline draws each load's answers, then the latency of them all.
func (r *rehearsal) timeline() (panels []chart.Panel) {
	from := r.calm
	if from.IsZero() {
		from = r.end.Add(-r.plan.Settle - r.plan.Calm)
	}
	width := max(r.end.Sub(from)/200, 500*time.Millisecond)
	marks := r.marks(from)
	latency := chart.Panel{Title: "latency", X: timeAxis, Y: "p99, ms", Marks: marks}
	palette := []color.Color{chart.Blue, chart.Red, chart.Green, chart.Orange, chart.Grey}
	for i, s := range r.streams {
		outcomes := []chart.Line{
			load.Good:     {Name: "good", Color: chart.Green},
			load.Fallback: {Name: "fallback", Color: chart.Blue},
			load.Refused:  {Name: "refused", Color: chart.Orange},
			load.Failed:   {Name: "failed", Color: chart.Red},
		}
		p99 := chart.Line{Name: s.name, Color: palette[i%len(palette)]}
		for start := from; !start.Add(width).After(r.end); start = start.Add(width) {
			calls, x := s.samples.Between(start, start.Add(width)), (start.Sub(from) + width/2).Seconds()
			for outcome := range outcomes {
				outcomes[outcome].Add(x, float64(len(calls.With(load.Outcome(outcome))))/width.Seconds())
			}
			p99.Add(x, calls.Latency(0.99).Seconds()*1000)
		}
		panels = append(panels, chart.Panel{Title: s.name, X: timeAxis, Y: "calls a second", Lines: outcomes, Marks: marks})
		latency.Lines = append(latency.Lines, p99)
	}
	return append(panels, latency)
}

func (r *rehearsal) marks(from time.Time) []chart.Mark {
	if r.faultStart.IsZero() {
		return nil
	}
	marks := []chart.Mark{
		{Name: "fault", X: r.faultStart.Sub(from).Seconds()},
		{Name: "fault ends", X: r.faultEnd.Sub(from).Seconds()},
	}
	state := policy.StateClosed
	for _, reading := range r.readings.between(from, r.end) {
		if reading.breaker != state && (reading.breaker == policy.StateOpen || reading.closed()) {
			state = reading.breaker
			marks = append(marks, chart.Mark{Name: "breaker " + string(state), X: reading.at.Sub(from).Seconds()})
		}
	}
	return marks
}
