package route

import (
	"strings"
	"time"

	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/concurrency"
	"github.com/spillway/spillway/internal/engine/callkey"
	"github.com/spillway/spillway/observe"
)

// Load says how a route's calls meet a concurrency limiter.
type Load struct {
	// Limiter is nil if they do not.
	Limiter *concurrency.Limiter
	// Pooled is set for functions that name a target, such as a database. Its
	// methods share a pool of connections, and so one limit.
	Pooled bool
	// TenantKeys name a call's tenant, and BulkheadKeys its part of the bulkhead.
	TenantKeys, BulkheadKeys []callkey.Key

	// learns is set if an inbound route's endpoints are learned from paths.
	learns bool
}

func (t *Table) bindLoad(p *Plan, kind kind) {
	k, load := p.key, &p.Load
	if b := p.Rule.Bulkhead; b != nil {
		load.BulkheadKeys = compileKeys(b.Per)
	}
	switch {
	case p.Rule.Shed == config.On:
		load.Limiter, load.TenantKeys = t.Server, compileKeys(p.Policy.Inbound.FairBy)
		load.learns = kind.protocol == config.HTTP && k.target != overflow && p.Policy.leavesPathUnsaid(k)
	case p.Rule.Throttle == config.On && k.target != overflow: // Hosts that share a route share no limit.
		load.Limiter, load.Pooled = &p.Target.Limiter, kind.protocol == config.Func && k.target != ""
	}
}

func compileKeys(keys []config.Key) (compiled []callkey.Key) {
	for _, key := range keys {
		compiled = append(compiled, callkey.Compile(key))
	}
	return compiled
}

// leavesPathUnsaid reports whether an inbound route may cover unlike paths.
func (p *Policy) leavesPathUnsaid(k key) bool {
	if k.target != routed {
		return coversPaths(p.In.patterns.ByShape(k.pattern))
	}
	return k.pattern == "" || strings.HasSuffix(k.pattern, "/") || strings.HasSuffix(k.pattern, "...}") || strings.Contains(k.pattern, "*")
}

// Gate returns what the limiter knows of the calls that are like one to path.
// Inbound endpoints are learned apart, so that callers cannot crowd out those of
// dependencies.
func (t *Table) Gate(plan *Plan, e *Endpoint, path string, now time.Duration) *concurrency.Route {
	if plan.Load.Pooled {
		return &plan.Target.Gate
	}
	if plan.Load.learns {
		if learned := t.gates.Find(&plan.State.gates, path, now); learned != nil {
			return learned
		}
	}
	return &e.Gate
}

// loadStatus is that of the gate that refuses most, of those that hold calls back.
func (p *Plan) loadStatus(now time.Duration) (worst *observe.ConcurrencyStatus) {
	consider := func(gate *concurrency.Route) {
		s := gate.Status(now)
		if s != (concurrency.Status{}) && (worst == nil || s.Refused > worst.Refused) {
			worst = new(observe.ConcurrencyStatus(s))
		}
	}
	if p.Load.Pooled {
		consider(&p.Target.Gate)
	}
	for e := range p.State.endpoints {
		consider(&e.Gate)
	}
	for gate := range p.State.gates.All() {
		consider(gate)
	}
	return worst
}
