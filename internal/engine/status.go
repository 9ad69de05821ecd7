package engine

import (
	"cmp"
	"maps"
	"slices"

	"github.com/spillway/spillway/observe"
)

// Status returns a snapshot of the engine.
func (e *Engine) Status() observe.Status {
	policy, now := e.Policy(), e.clock.Now()
	s := observe.Status{
		At: e.clock.Wall(now), Service: policy.Service, Switches: maps.Clone(policy.Switches), ReadOnly: policy.ReadOnly,
		Overrides: policy.OverrideNames(), Queues: e.queues.Status(),
	}
	s.Shedder = e.shedderStatus(now)
	s.Replicas = e.replicas.Status(s.At)
	e.historyMu.Lock()
	s.Policy, s.Trips = e.loaded, slices.Clone(e.trips)
	e.historyMu.Unlock()

	if e.options.Store != nil {
		health := e.options.Store.Health()
		s.Store = &observe.StoreStatus{Instances: health.Instances}
		if health.Err != nil {
			s.Store.Error = health.Err.Error()
		}
	}
	s.Unmatched = e.unmatched.Found()
	limits := e.meters.Read(now)
	for plan := range e.routes.All() {
		if !plan.Exempt {
			s.Routes = append(s.Routes, plan.Status(now, limits))
		}
	}
	slices.SortFunc(s.Routes, func(a, b observe.RouteStatus) int {
		return cmp.Or(cmp.Compare(a.Direction, b.Direction), cmp.Compare(a.Rule, b.Rule),
			cmp.Compare(a.Target, b.Target), cmp.Compare(a.Pattern, b.Pattern), cmp.Compare(a.Method, b.Method))
	})
	return s
}
