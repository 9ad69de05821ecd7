package route

import (
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/breaker"
	"github.com/spillway/spillway/internal/engine/ratelimit"
	"github.com/spillway/spillway/observe"
)

// Outcomes names each classify.Class.
var Outcomes = [...]observe.Outcome{
	classify.Success: observe.OutcomeSuccess, classify.ClientError: observe.OutcomeClientError,
	classify.Failure: observe.OutcomeFailure, classify.Timeout: observe.OutcomeTimeout,
	classify.Cancelled: observe.OutcomeCanceled, classify.Ignored: observe.OutcomeIgnored,
}

// BreakerStates names each breaker.State.
var BreakerStates = [...]observe.BreakerState{
	breaker.Closed: observe.StateClosed, breaker.Open: observe.StateOpen,
	breaker.HalfOpen: observe.StateHalfOpen, breaker.Ramping: observe.StateRamping,
}

// Status returns the route's counts and state.
func (p *Plan) Status(now time.Duration, limits ratelimit.Reading) observe.RouteStatus {
	const median, tail, farTail = 0.5, 0.99, 0.999
	c := &p.State.Counts
	s := observe.RouteStatus{
		ID:        p.State.id,
		Route:     *p.Info,
		Calls:     tally(Outcomes[:], c.Calls[:]),
		Rejects:   tally(observe.Reasons[:], c.Rejects[:]),
		Shadowed:  tally(observe.Reasons[:], c.Shadowed[:]),
		Fallbacks: tally(observe.FallbackKinds[:], c.Fallbacks[:]),
		Retries:   c.Retries.Load(), Hedges: c.Hedges.Load(), Faults: c.Faults.Load(),
		InFlight: int(c.InFlight.Load()), Waiting: int(c.Waiting.Load()),
	}
	for _, n := range s.Rejects {
		s.Calls[observe.OutcomeRejected] += n
	}
	if last := p.State.NotQueued.Load(); last != nil {
		s.NotQueued = *last
	}
	s.P50, _ = p.State.Latency.Quantile(median, now)
	s.P99, _ = p.State.Latency.Quantile(tail, now)
	s.P999, _ = p.State.Latency.Quantile(farTail, now)

	switch b := p.Rule.Breaker; {
	case b != nil && b.Force == config.ForceOpen:
		s.Breaker, s.Forced = observe.StateOpen, true
	case b != nil && b.Force == config.ForceClosed:
		s.Breaker, s.Forced = observe.StateClosed, true
	case p.Breaks:
		s.Breaker = BreakerStates[p.breakerState(now)]
	}
	if b := p.Rule.Bulkhead; b != nil {
		s.Bulkhead = &observe.BulkheadStatus{Pool: b.Pool, Max: b.Max, InUse: p.Bulkhead.InUse()}
	}
	s.Concurrency = p.loadStatus(now)
	for _, l := range p.Limits {
		s.Limits = append(s.Limits, limits.Status(l))
	}
	return s
}

func tally[K comparable](names []K, counters []atomic.Uint64) map[K]uint64 {
	counts := map[K]uint64{}
	for i := range counters {
		if n := counters[i].Load(); n > 0 {
			counts[names[i]] = n
		}
	}
	return counts
}
