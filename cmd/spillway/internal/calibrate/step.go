package calibrate

import (
	"context"
	"fmt"
	"time"

	"github.com/spillway/spillway/cmd/spillway/internal/load"
)

const (
	// A step is looked at every tick, and ends once it looks bad for patience
	// ticks in a row.
	tick     = 50 * time.Millisecond
	patience = 5
	// queueSlack is the wait, beyond the idle latency, that counts as a queue.
	queueSlack = 150 * time.Millisecond
	// maxLag is how late the typical call may leave before latencies say more
	// about this process than about the target.
	maxLag = 20 * time.Millisecond
	// A step fails on this share of errors over all of it, and is cut short on
	// the larger share in its last second. Fewer than minErrors are chance.
	stepErrors   = 0.02
	recentErrors = 0.05
	minErrors    = 3
)

// Verdict is how a step went.
type Verdict string

// The verdicts.
const (
	Healthy  Verdict = "healthy"
	Suffered Verdict = "suffered"
	// Lagged means that this process could not keep the rate.
	Lagged Verdict = "lagged"
)

// Step is the measurement of one rate.
type Step struct {
	// Rate and Goodput are the calls a second offered, and answered well.
	Rate    float64       `json:"rate"`
	Goodput float64       `json:"goodput"`
	P50     time.Duration `json:"p50_ns"`
	P99     time.Duration `json:"p99_ns"`
	Calls   int           `json:"calls"`
	Verdict Verdict       `json:"verdict"`
	// Why explains any verdict but Healthy.
	Why string `json:"why,omitempty"`
}

// meter judges steps against the target's latency when it is idle.
type meter struct {
	target          *load.Generator
	median, slowest time.Duration
}

func newMeter(ctx context.Context, target *load.Generator) (*meter, error) {
	const probes = 7
	var idle load.Samples
	for range probes {
		sample, ok := target.Once(ctx)
		if !ok {
			return nil, ctx.Err()
		}
		idle = append(idle, sample)
		if why := tooManyErrors(idle, 0); why != "" {
			return nil, fmt.Errorf("the target fails with no load on it: %s", why)
		}
		// Single calls must not use up a strict rate limit.
		time.Sleep(2 * tick)
	}
	// The first call also paid for the connection.
	good := idle[1:].With(load.Good)
	return &meter{target: target, median: good.Latency(0.5), slowest: good.Latency(1)}, nil
}

// measure offers rate for length, or until it is plain that it is too much.
func (m *meter) measure(ctx context.Context, rate float64, length time.Duration) Step {
	step := Step{Rate: rate}
	began := time.Now()
	flow := m.target.Start(ctx, rate)
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for bad := 0; bad < patience && ctx.Err() == nil; {
		<-ticker.C
		elapsed := time.Since(began)
		step.Verdict, step.Why = m.look(flow, rate, elapsed)
		if step.Verdict != Healthy {
			bad++
			continue
		}
		bad = 0
		if elapsed >= length {
			break
		}
	}
	samples := flow.Wait()
	if len(samples) == 0 {
		return step
	}
	if step.Verdict == Healthy {
		step.Verdict, step.Why = m.review(samples)
	}
	// From the first call's turn to the last answer, less the last one's own
	// service: longer than the turns alone only if there was a queue.
	last := samples[len(samples)-1]
	span := (last.Sent.Sub(samples[0].Sent) + last.Latency - m.median).Seconds() + 1/rate
	good := samples.With(load.Good)
	step.Goodput = float64(len(good)) / max(span, float64(len(samples))/rate)
	step.Calls, step.P50, step.P99 = len(samples), good.Latency(0.5), good.Latency(0.99)
	return step
}

// review judges a step that ran its length, now that every call has ended.
func (m *meter) review(samples load.Samples) (Verdict, string) {
	if why := tooManyErrors(samples, stepErrors); why != "" {
		return Suffered, why
	}
	if wait := samples[len(samples)*3/4:].Latency(0.5); wait > m.queued() {
		return Suffered, fmt.Sprintf("calls queued for %v", load.Round(wait))
	}
	return Healthy, ""
}

// queued is the latency that shows a queue.
func (m *meter) queued() time.Duration { return m.median + m.slowest + queueSlack }

// look judges a flow as it is now.
func (m *meter) look(flow *load.Flow, rate float64, elapsed time.Duration) (Verdict, string) {
	ended := flow.Samples()
	sent := flow.Sent()
	latest := func(d time.Duration) load.Samples {
		return ended[max(len(ended)-int(rate*d.Seconds())-1, 0):]
	}
	unsent := rate*elapsed.Seconds() - float64(sent)
	// By Little's law, the calls in flight are the rate times their latency.
	// Counting them also sees the calls that never end.
	inFlight := sent - len(ended)
	usual := rate*m.queued().Seconds() + 2

	switch {
	case flow.Exhausted():
		return Lagged, "out of sockets or ports"
	case latest(2*tick).Lag(0.5) > maxLag || unsent > rate*queueSlack.Seconds()+2:
		return Lagged, "calls left late"
	case float64(inFlight) > usual:
		return Suffered, fmt.Sprintf("%d calls queued up", inFlight)
	}
	if why := tooManyErrors(latest(time.Second), recentErrors); why != "" {
		return Suffered, why
	}
	return Healthy, ""
}

// tooManyErrors describes the errors in samples if they pass a share. An answer
// from a fallback is one: the target did not do the work.
func tooManyErrors(samples load.Samples, share float64) string {
	bad := samples.With(load.Fallback, load.Refused, load.Failed)
	if len(bad) < minErrors || float64(len(bad)) <= share*float64(len(samples)) {
		return ""
	}
	problem := bad[0].Problem
	if bad[0].Outcome == load.Fallback {
		problem = "a fallback"
	}
	return fmt.Sprintf("%d of %d calls got %s", len(bad), len(samples), problem)
}
