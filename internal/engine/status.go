package engine

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/spillway/spillway/observe"
)

// Status returns a snapshot of the engine.
func (e *Engine) Status() observe.Status {
	policy, now := e.Policy(), e.env.Clock.Now()
	s := observe.Status{
		At: e.env.Clock.Wall(now), Service: policy.Service, Switches: maps.Clone(policy.Switches), ReadOnly: policy.ReadOnly,
		Overrides: policy.OverrideNames(), Queues: e.env.Queues.Status(),
	}
	s.Shedder, s.Trips = e.shedderStatus(now), e.env.Trips()
	s.Replicas = e.env.Replicas.Status(s.At)
	e.historyMu.Lock()
	s.Policy = e.loaded
	e.historyMu.Unlock()

	if e.options.Store != nil {
		health := e.options.Store.Health()
		s.Store = &observe.StoreStatus{Instances: health.Instances}
		if health.Err != nil {
			s.Store.Error = health.Err.Error()
		}
	}
	s.Unmatched = e.unmatched.Found()
	limits := e.env.Meters.Read(now)
	for plan := range e.env.Routes.All() {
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

// listedTenants is how many Status lists.
const listedTenants = 10

func (e *Engine) shedderStatus(now time.Duration) observe.ShedderStatus {
	server := e.env.Routes.Server.Status(now)
	s := observe.ShedderStatus{Level: server.Refused, Limit: server.Limit, Waiting: server.Waiting}
	for _, tenant := range e.env.Routes.Server.Heaviest(listedTenants) {
		s.Tenants = append(s.Tenants, observe.TenantStatus(tenant))
	}
	return s
}
