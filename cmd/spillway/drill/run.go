package drill

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/spillway/spillway/cmd/spillway/internal/load"
)

const (
	// pollEvery is how often a drill looks at its loads and the status page.
	pollEvery = 200 * time.Millisecond
	// A load is well while all but wellErrors of its calls are good, and it is
	// answered at wellPace of its rate.
	wellErrors = 0.01
	wellPace   = 0.8
)

// stream is one load, during one drill.
type stream struct {
	name      string
	rate      float64
	generator *load.Generator
	flow      *load.Flow
	burst     *load.Flow
	// slow is the latency from which a call is not as it was before the fault.
	slow time.Duration
	// samples is set once the drill is over.
	samples load.Samples
}

// rehearsal is one run of one drill.
type rehearsal struct {
	Drill
	plan       *Plan
	dependency Dependency
	client     *http.Client
	streams    []*stream
	readings   readings
	// trouble is why the latest wait for calm was in vain.
	trouble string
	// The moments of the drill. One that never came is zero.
	calm, faultStart, faultEnd, recovered, end time.Time
}

// Run rehearses one of a plan's drills. It starts the load, waits for the
// service to be well, brings the fault through faults (nil for a burst), ends
// it, and watches the recovery. The fault is over when Run returns.
//
// A drill that fails is not an error: see Result.Passed.
func (p *Plan) Run(ctx context.Context, d Drill, faults Injector) (Result, error) {
	r := &rehearsal{
		Drill: d, plan: p, dependency: p.Dependencies[d.Dependency()],
		client: &http.Client{Transport: &http.Transport{}, Timeout: p.Timeout},
	}
	defer r.client.CloseIdleConnections()
	ctx, abandon := context.WithCancel(ctx)
	defer abandon()

	err := r.startLoad(ctx)
	if err == nil {
		err = r.act(ctx, faults)
	}
	if err != nil {
		abandon()
	}
	r.stopLoad()
	if err == nil {
		err = ctx.Err()
	}
	if err != nil {
		return Result{}, fmt.Errorf("drill %q: %w", d.Name, err)
	}
	return r.result(), nil
}

func (r *rehearsal) act(ctx context.Context, faults Injector) (err error) {
	r.calm, err = r.awaitCalm(ctx, r.plan.Settle)
	if err != nil || r.calm.IsZero() {
		return err
	}
	for _, s := range r.streams {
		s.slow = 2*s.flow.Samples().EndedSince(r.calm).Latency(0.99) + 250*time.Millisecond
	}
	if err := r.suffer(ctx, faults); err != nil {
		return err
	}
	r.recovered, err = r.awaitCalm(ctx, r.Expect.Recovers)
	return err
}

// suffer brings the fault for its time, and ends it whatever happens.
func (r *rehearsal) suffer(ctx context.Context, faults Injector) error {
	r.faultStart = time.Now()
	until := r.faultStart.Add(r.For)
	end, err := r.inject(ctx, faults, until)
	if err != nil {
		return err
	}
	for err == nil && time.Now().Before(until) {
		err = r.poll(ctx, min(pollEvery, time.Until(until)))
	}
	r.faultEnd = time.Now()
	return errors.Join(err, end())
}

func (r *rehearsal) inject(ctx context.Context, faults Injector, until time.Time) (end func() error, err error) {
	if r.Burst == "" {
		return faults.Inject(Fault{Delay: r.Delay, Until: until})
	}
	s := r.stream(r.Burst)
	s.burst = s.generator.Start(ctx, s.rate*(r.Times-1))
	return func() error { s.burst.Stop(); return nil }, nil
}

// awaitCalm returns when a spell of calm began, or zero if none began in time.
func (r *rehearsal) awaitCalm(ctx context.Context, within time.Duration) (time.Time, error) {
	began := time.Now()
	for {
		if err := r.poll(ctx, pollEvery); err != nil {
			return time.Time{}, err
		}
		since := time.Now().Add(-r.plan.Calm)
		if since.Before(began) {
			continue
		}
		r.trouble = r.unwell(since)
		if r.trouble == "" {
			return since, nil
		}
		if since.Sub(began) >= within {
			return time.Time{}, nil
		}
	}
}

// unwell says what has been wrong since a moment, if anything.
func (r *rehearsal) unwell(since time.Time) string {
	for _, s := range r.streams {
		recent := s.flow.Samples().EndedSince(since)
		bad := slices.DeleteFunc(slices.Clone(recent), func(x load.Sample) bool {
			return x.Outcome == load.Good && x.Latency <= s.slow
		})
		if float64(len(bad)) > wellErrors*float64(len(recent)) {
			return fmt.Sprintf("%d of the last %d %s got %s", len(bad), len(recent), s.name, describe(bad[0]))
		}
		if len(recent) < max(int(wellPace*s.rate*r.plan.Calm.Seconds()), 1) {
			return fmt.Sprintf("only %d %s were answered in the last %v", len(recent), s.name, r.plan.Calm)
		}
	}
	for _, reading := range r.readings.between(since, time.Now()) {
		if !reading.closed() {
			return "the breaker is " + string(reading.breaker)
		}
	}
	return ""
}

func describe(bad load.Sample) string {
	switch bad.Outcome {
	case load.Good:
		return "a slow answer"
	case load.Fallback:
		return "a fallback"
	}
	return bad.Problem
}

// poll waits, then reads the status page if there is one.
func (r *rehearsal) poll(ctx context.Context, wait time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(wait):
	}
	if r.dependency.Status == "" {
		return nil
	}
	reading, err := readStatus(ctx, r.client, r.dependency)
	if err == nil {
		r.readings = append(r.readings, reading)
	} else if len(r.readings) == 0 {
		// Later gaps may be the fault's doing, but this one is a mistake.
		return fmt.Errorf("the status page of %s: %w", r.Dependency(), err)
	}
	return nil
}

func (r *rehearsal) startLoad(ctx context.Context) error {
	for _, name := range names(r.plan.Load) {
		generator, err := load.Dial(ctx, r.plan.Load[name].target(r.plan.Timeout))
		if err != nil {
			return fmt.Errorf("load.%s: %w", name, err)
		}
		rate := r.plan.rate(r.Drill, name)
		r.streams = append(r.streams, &stream{
			name: name, rate: rate, generator: generator, flow: generator.Start(ctx, rate), slow: r.plan.Timeout,
		})
	}
	return nil
}

func (r *rehearsal) stopLoad() {
	r.end = time.Now()
	for _, s := range r.streams {
		s.flow.Stop()
	}
	for _, s := range r.streams {
		s.samples = s.flow.Wait()
		if s.burst != nil {
			s.samples = append(s.samples, s.burst.Wait()...)
		}
		s.generator.Close()
	}
}

func (r *rehearsal) stream(name string) *stream {
	return r.streams[slices.IndexFunc(r.streams, func(s *stream) bool { return s.name == name })]
}
