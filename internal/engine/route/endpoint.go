package route

import (
	"strings"
	"time"

	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/breaker"
	"github.com/spillway/spillway/internal/concurrency"
	"github.com/spillway/spillway/internal/match"
	"github.com/spillway/spillway/internal/stats"
)

// Endpoint is the health and latency of calls that are alike. A route is one
// endpoint, unless it covers paths that nobody has named. Then its endpoints are
// learned, and never shown: they are reported under the route.
type Endpoint struct {
	Breaker breaker.Breaker
	Latency stats.Latency
	Tail    stats.Tail
	// Downloads is the time to the end of a body, where Latency stops at the headers.
	Downloads stats.Average
	Gate      concurrency.Route
	Pushback  concurrency.Pushback
}

func (e *Endpoint) remembers(now time.Duration) bool { return !e.Breaker.Forgettable(now) }

// Endpoint returns the endpoint of a call to path.
func (t *Table) Endpoint(plan *Plan, path string, now time.Duration) *Endpoint {
	if plan.learns {
		if learned := t.endpoints.Find(&plan.State.learned, path, now); learned != nil {
			return learned
		}
	}
	return &plan.State.Endpoint
}

// endpoints yields the route's own endpoint, and then those that were learned.
func (s *State) endpoints(yield func(*Endpoint) bool) {
	if yield(&s.Endpoint) {
		s.learned.All()(yield)
	}
}

func (s *State) remembers(now time.Duration) bool {
	for e := range s.endpoints {
		if e.remembers(now) {
			return true
		}
	}
	target := s.plan.Load().targetBreaker
	return target != nil && !target.Forgettable(now)
}

// Circuit returns the breakers on the way to one of the route's endpoints.
func (p *Plan) Circuit(e *Endpoint) breaker.Circuit {
	if p.Rule.Breaker.PerEndpoint == config.Off {
		return breaker.Circuit{Endpoint: &p.State.Breaker}
	}
	return breaker.Circuit{Endpoint: &e.Breaker, Target: p.targetBreaker}
}

// breakerState is the worst among the route's endpoints.
func (p *Plan) breakerState(now time.Duration) (worst breaker.State) {
	for e := range p.State.endpoints {
		// A path that nobody calls any more must not mark its host for ever.
		if e == &p.State.Endpoint || e.Breaker.State() == breaker.Closed || e.remembers(now) {
			worst = max(worst, p.Circuit(e).State())
		}
	}
	return worst
}

// bindBreakers says how a plan's calls find their breakers.
func (t *Table) bindBreakers(p *Plan, kind kind) {
	k, settings := p.key, p.Rule.Breaker
	if kind.direction == config.Inbound || k.target == overflow {
		return // Hosts that share a route must not share a breaker.
	}
	p.Breaks = settings != nil && settings.Force != config.ForceClosed
	p.learns = kind.protocol == config.HTTP && k.name == "" && coversPaths(p.Policy.Out.patterns.ByShape(k.pattern))
	// One rule's settings must not govern another's calls.
	owner, defaults := "", &p.Policy.Out.Defaults
	if settings == nil || defaults.Breaker == nil || *settings != *defaults.Breaker || p.Rule.Shadow != defaults.Shadow {
		owner = p.Rule.Name
	}
	p.targetBreaker = t.targetBreakers.Get(join(dependencyOf(kind, k), k.target, owner))
	if p.Breaks {
		return
	}
	// An old trip must not come back when the breaker does.
	for e := range p.State.endpoints {
		e.Breaker.Reset()
	}
	p.targetBreaker.Reset()
}

// dependencyOf names what a route calls. For a function that is the first word of its name.
func dependencyOf(kind kind, k key) string {
	name := k.target
	if kind.protocol == config.Func {
		name, _, _ = strings.Cut(k.method, ".")
	}
	return join(string(kind.protocol), name)
}

// coversPaths reports whether a route's pattern, which may be nil, leaves part of
// the path unsaid.
func coversPaths(pattern *match.Pattern) bool { return pattern == nil || pattern.IsPrefix() }

func breakerSettings(b *config.Breaker) breaker.Settings {
	if b == nil {
		return breaker.Settings{}
	}
	s := breaker.Settings{
		Window: b.Window, MinCalls: b.MinCalls,
		FailureRatio: float64(b.FailureRatio), FailureCount: b.FailureCount, Consecutive: b.ConsecutiveFailures,
		SlowCall: b.SlowCall, SlowRatio: float64(b.SlowRatio),
		OpenFor: b.OpenFor, MaxOpenFor: b.MaxOpenFor, Probes: b.Probes, RampUp: b.RampUp,
	}
	if b.ConsecutiveFailures == config.Auto {
		s.Consecutive = breaker.Auto
	}
	if b.OpenFor == config.Auto {
		s.OpenFor = breaker.Auto
	}
	if b.RampUp == config.Auto {
		s.RampUp = breaker.Auto
	}
	return s
}
