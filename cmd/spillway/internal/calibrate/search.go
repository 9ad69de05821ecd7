// Package calibrate finds the knee of an endpoint: the highest rate that it
// answers without errors or a growing queue.
package calibrate

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/spillway/spillway/cmd/spillway/internal/load"
)

const (
	// growth is the factor between the steps of the climb.
	growth = 1.5
	// precision is the ratio at which the search stops narrowing.
	precision = 1.04
	// holdSteps is the length of a step near the knee, in steps of the climb. A
	// slight overload needs that long to fill a queue or empty a token bucket.
	holdSteps = 12
	// restSteps is how many gentle steps a target gets to recover in.
	restSteps = 3
)

// Options bound a search.
type Options struct {
	// Start and Max are the first and the highest rate, in calls a second.
	Start, Max float64
	// Step is how long each rate of the climb lasts.
	Step time.Duration
	// Progress is told of each step as it begins.
	Progress func(phase string, rate float64)
}

// Ending says why a search ended.
type Ending string

// The endings. Only FoundKnee comes with advice.
const (
	FoundKnee      Ending = "knee"
	NoKnee         Ending = "no_knee"
	GeneratorBound Ending = "generator_bound"
	NotRecovered   Ending = "not_recovered"
	Unsteady       Ending = "unsteady"
	Interrupted    Ending = "interrupted"
)

// Result is what a search found.
type Result struct {
	Ending Ending `json:"ending"`
	// Knee is in calls a second.
	Knee   float64 `json:"knee,omitempty"`
	Advice *Advice `json:"advice,omitempty"`
	// Steps are in the order that they ran.
	Steps []Step `json:"steps"`
}

// Run climbs until the target suffers, then narrows down below that rate. It
// returns an error if the target is unwell from the start.
func Run(ctx context.Context, target *load.Generator, opts Options) (Result, error) {
	meter, err := newMeter(ctx, target)
	if ctx.Err() != nil {
		return Result{Ending: Interrupted}, nil
	}
	if err != nil {
		return Result{}, err
	}
	// A step must outlast several calls, or no queue could show in it.
	opts.Step = max(opts.Step, 4*meter.median)
	return (&search{Options: opts, measure: meter.measure}).run(ctx)
}

type search struct {
	Options
	Result
	measure func(ctx context.Context, rate float64, length time.Duration) Step
}

func (s *search) run(ctx context.Context) (Result, error) {
	if first := s.step(ctx, "climbing", s.Start, 1); first.Verdict == Suffered {
		return Result{}, fmt.Errorf("the target suffers at the first rate, %g/s (%s); start lower", s.Start, first.Why)
	}
	for rate := s.Start; s.Ending == ""; {
		rate = s.climb(ctx, rate)
		if knee := s.narrow(ctx, rate); knee > 0 {
			s.advise(ctx, knee)
		}
	}
	return s.Result, nil
}

// climb returns the first rate above healthy at which the target suffers.
func (s *search) climb(ctx context.Context, healthy float64) float64 {
	for rate := healthy; s.Ending == "" && rate < s.Max; {
		rate = min(rate*growth, s.Max)
		if s.step(ctx, "climbing", rate, 1).Verdict == Suffered {
			return rate
		}
	}
	s.end(NoKnee)
	return 0
}

// narrow returns the knee below a rate at which the target suffered. It
// returns 0 if the search has ended, or if that suffering was a passing hiccup.
func (s *search) narrow(ctx context.Context, suffered float64) float64 {
	// The last short steps may have passed on a queue's or a bucket's slack.
	floor := max(suffered/(growth*growth*growth), s.Start)
	low, high := floor, suffered
	for s.Ending == "" && high/low > precision {
		if rate := math.Sqrt(low * high); s.holds(ctx, rate) {
			low = rate
		} else {
			high = rate
		}
	}
	if high == suffered && s.holds(ctx, suffered) {
		return 0
	}
	if low == floor && !s.holds(ctx, floor) {
		s.end(Unsteady)
	}
	if s.Ending != "" {
		return 0
	}
	return low
}

func (s *search) holds(ctx context.Context, rate float64) bool {
	s.rest(ctx)
	return s.step(ctx, "narrowing", rate, holdSteps).Verdict == Healthy
}

// rest lets a target that has just suffered recover, or ends the search.
func (s *search) rest(ctx context.Context) {
	for tries := 0; s.Ending == "" && s.Steps[len(s.Steps)-1].Verdict == Suffered; tries++ {
		if tries == restSteps {
			s.end(NotRecovered)
		}
		s.step(ctx, "resting", s.Start, 1)
	}
}

func (s *search) advise(ctx context.Context, knee float64) {
	s.rest(ctx)
	atLimit := s.step(ctx, "checking the limit", limitFor(knee), holdSteps/2)
	if atLimit.Verdict == Suffered {
		s.end(Unsteady)
	}
	if s.Ending == "" {
		s.Ending, s.Knee, s.Advice = FoundKnee, math.Round(knee*10)/10, newAdvice(knee, atLimit.P99)
	}
}

// step measures one rate, unless the search has ended.
func (s *search) step(ctx context.Context, phase string, rate float64, steps time.Duration) Step {
	if s.Ending != "" {
		return Step{}
	}
	s.Progress(phase, rate)
	step := s.measure(ctx, rate, steps*s.Step)
	if step.Verdict == Lagged {
		// One stall of this machine does not make it the bottleneck.
		step = s.measure(ctx, rate, steps*s.Step)
	}
	if ctx.Err() != nil {
		s.end(Interrupted)
		return Step{}
	}
	s.Steps = append(s.Steps, step)
	if step.Verdict == Lagged {
		s.end(GeneratorBound)
	}
	return step
}

// end keeps the first reason given.
func (s *search) end(why Ending) {
	if s.Ending == "" {
		s.Ending = why
	}
}
