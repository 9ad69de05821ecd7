package policy

import (
	"cmp"
	"maps"
	"slices"
	"sync/atomic"
	"time"
)

// Status returns a snapshot of the engine. It takes no lock for longer than a
// moment, and its cost grows with the number of routes.
func (e *Engine) Status() Status {
	c, now := e.current.Load(), e.now()
	s := Status{
		At: e.wall(now), Service: c.Service, Switches: maps.Clone(c.Switches), ReadOnly: c.ReadOnly,
		Overrides: c.overrideNames(c.active),
	}
	s.Shedder.Level, s.Shedder.Limit = e.shedder.State(now)
	e.historyMu.Lock()
	s.Policy, s.Trips = e.policy, slices.Clone(e.trips)
	e.historyMu.Unlock()

	if e.store != nil {
		health := e.store.Health()
		s.Store = &StoreStatus{Instances: health.Instances}
		if health.Err != nil {
			s.Store.Error = health.Err.Error()
		}
	}
	for kind := range e.routes {
		for _, r := range e.routes[kind].All() {
			if p := r.plan.Load(); !p.exempt {
				s.Routes = append(s.Routes, p.status(now))
			}
		}
	}
	slices.SortFunc(s.Routes, func(a, b RouteStatus) int {
		return cmp.Or(cmp.Compare(a.Direction, b.Direction), cmp.Compare(a.Rule, b.Rule),
			cmp.Compare(a.Target, b.Target), cmp.Compare(a.Pattern, b.Pattern), cmp.Compare(a.Method, b.Method))
	})
	return s
}

func (p *plan) status(now time.Duration) RouteStatus {
	c := &p.counts
	s := RouteStatus{
		Route:     *p.info,
		Calls:     tally(outcomes[:], c.calls[:]),
		Rejects:   tally(reasons[:], c.rejects[:]),
		Shadowed:  tally(reasons[:], c.shadowed[:]),
		Fallbacks: tally(fallbackKinds[:], c.fallbacks[:]),
		Retries:   c.retries.Load(), Hedges: c.hedges.Load(), Faults: c.faults.Load(),
		InFlight: int(c.inFlight.Load()), Waiting: int(c.waiting.Load()),
	}
	for _, n := range s.Rejects {
		s.Calls[OutcomeRejected] += n
	}
	s.P50, _ = p.latency.Quantile(0.5, now)
	s.P99, _ = p.latency.Quantile(0.99, now)

	switch b := p.rule.Breaker; {
	case b != nil && b.Force == ForceOpen:
		s.Breaker, s.Forced = StateOpen, true
	case b != nil && b.Force == ForceClosed:
		s.Breaker, s.Forced = StateClosed, true
	case p.breaks:
		s.Breaker = breakerStates[p.breaker.State()]
	}
	if b := p.rule.Bulkhead; b != nil {
		s.Bulkhead = &BulkheadStatus{Pool: b.Pool, Max: b.Max, InUse: p.bulkhead.InUse()}
	}
	for _, l := range p.limits {
		status := LimitStatus{Name: l.name, PerSecond: l.spec.PerSecond, Keyed: len(l.keys) > 0, Scope: Local, Spent: l.state.spent.Load()}
		if l.cluster {
			status.Scope = ClusterWide
		}
		s.Limits = append(s.Limits, status)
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
