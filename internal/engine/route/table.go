// Package route finds the route of a call: the unit that has its own breakers,
// latency and counts. A route's State outlives reloads, and its Plan joins that
// to the policy in force. This is the only part of the engine that tells
// protocols apart, since each is matched by its own key of a rule.
package route

import (
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/breaker"
	"github.com/spillway/spillway/internal/concurrency"
	"github.com/spillway/spillway/internal/deadline"
	"github.com/spillway/spillway/internal/engine/callkey"
	"github.com/spillway/spillway/internal/engine/ratelimit"
	"github.com/spillway/spillway/internal/engine/shared"
	"github.com/spillway/spillway/internal/match"
	"github.com/spillway/spillway/internal/match/endpoint"
	"github.com/spillway/spillway/observe"
)

const (
	// maxRoutes caps each direction and protocol. Past it, new methods and
	// hosts share one route per rule until idle routes make room.
	maxRoutes = 1 << 14
	// maxNamed leaves room for other routes, should a program put ids in its names.
	maxNamed = maxRoutes / 2
	// maxName is the longest method or target that gets a route of its own.
	maxName    = 512
	sweepEvery = 10 * time.Second
)

// Table holds the policy in force, and all routes.
type Table struct {
	// Server limits the concurrency of all inbound routes.
	Server *concurrency.Limiter

	clock  *deadline.Clock
	meters *ratelimit.Meters
	funcs  callkey.Funcs
	// added is told of each new route, and made counts them.
	added func()
	made  atomic.Uint64

	// policy holds the settings. All below it is state, which outlives them.
	policy         atomic.Pointer[Policy]
	routes         [len(kinds)]routes
	bulkheads      shared.Registry[string, concurrency.Bulkhead]
	targets        shared.Registry[string, Target]
	targetBreakers shared.Registry[string, breaker.Breaker]
	endpoints      endpoint.Learner[Endpoint]
	gates          endpoint.Learner[concurrency.Route]
	// orphans keeps what a dropped route had spent, for a pattern that takes its place.
	orphans map[*ratelimit.Meter]bool
}

// routes are those of one kind.
type routes struct {
	kind      kind
	states    *xsync.Map[key, *State]
	nextSweep atomic.Int64
	// shortcuts save hashing a key. Each is held by the first route to want it,
	// so that calls only read them.
	shortcuts [256]atomic.Pointer[Plan]
}

// NewTable returns a table with no policy yet. It calls added after each new route.
func NewTable(clock *deadline.Clock, meters *ratelimit.Meters, funcs callkey.Funcs, added func()) *Table {
	t := &Table{Server: concurrency.NewServer(), clock: clock, meters: meters, funcs: funcs, added: added, orphans: map[*ratelimit.Meter]bool{}}
	t.endpoints.Keep = (*Endpoint).remembers
	for i := range t.routes {
		t.routes[i].kind, t.routes[i].states = kinds[i], xsync.NewMap[key, *State]()
	}
	return t
}

// Policy returns the policy in force, or nil before the first.
func (t *Table) Policy() *Policy { return t.policy.Load() }

// Publish compiles a policy as it stands now, and moves every route on to it.
// Only one may run at a time.
func (t *Table) Publish(written, resolved config.Config, now time.Time) *Policy {
	policy := t.compile(written, resolved, now)
	t.policy.Store(policy)
	for i := range t.routes {
		t.rebind(policy, &t.routes[i])
	}
	maps.DeleteFunc(t.orphans, func(m *ratelimit.Meter, _ bool) bool { return m.Idle(t.clock.Now()) })
	return policy
}

// Find returns a call's plan. For gRPC and functions that is one lookup: the rule
// was matched when the route was made. matched is set for HTTP only.
func (t *Table) Find(direction config.Direction, call *contract.Call) (plan *Plan, matched *match.Pattern) {
	policy := t.Policy()
	place, k, matched := policy.keyOf(direction, call)
	routes := &t.routes[place]
	shortcut := &routes.shortcuts[k.slot()]
	first := shortcut.Load()
	if first != nil && first.Policy == policy && first.key == k {
		return first, matched
	}
	state, ok := routes.states.Load(k)
	if !ok {
		state = t.add(policy, routes, k, call.Message)
	}
	plan = state.plan.Load()
	if plan.Policy != policy {
		plan = t.bind(policy, routes.kind, state)
	}
	if plan.key.target == overflow && direction == config.Outbound {
		return t.apart(plan, routes.kind, k), matched
	}
	if first == nil || first.Policy != policy {
		shortcut.Store(plan)
	}
	return plan, matched
}

// All yields the plan of every route.
func (t *Table) All() iter.Seq[*Plan] {
	return func(yield func(*Plan) bool) {
		for i := range t.routes {
			for _, state := range t.routes[i].states.All() {
				if !yield(state.plan.Load()) {
					return
				}
			}
		}
	}
}

// Names yields the names of every route.
func (t *Table) Names(yield func(*observe.Route) bool) {
	for plan := range t.All() {
		if !yield(plan.Info) {
			return
		}
	}
}

func (t *Table) add(policy *Policy, routes *routes, k key, message contract.Message) *State {
	if routes.states.Size() >= maxRoutes {
		routes.sweep(t.clock.Now())
	}
	if k.name != "" && (routes.states.Size() >= maxNamed || len(k.name) > maxName) {
		k.name = ""
		if unnamed, ok := routes.states.Load(k); ok {
			return unnamed
		}
	}
	state := new(State)
	if k.name == viaGET && routes.kind.protocol == config.GRPC {
		state.Safety = classify.Reads
	} else if message != nil {
		state.Safety = message.Safety(k.method)
	}
	if routes.states.Size() >= maxRoutes || len(k.method) > maxName || len(k.target) > maxName {
		rule, _ := policy.ruleFor(routes.kind, k)
		// Methods that differ in safety must not share a route.
		method := strconv.Itoa(int(state.Safety))
		if routes.kind.exempts(k) {
			method = "grpc.health.v1.Health/Check"
		}
		k = key{target: overflow, method: method, pattern: rule.Name}
		if common, ok := routes.states.Load(k); ok {
			return common
		}
	}
	state.id = t.made.Add(1)
	state.key = key{strings.Clone(k.target), strings.Clone(k.method), k.pattern, strings.Clone(k.name)}
	t.bind(policy, routes.kind, state)
	state, _ = routes.states.LoadOrStore(state.key, state)
	t.added()
	return state
}

func (t *Table) rebind(policy *Policy, routes *routes) {
	for k, state := range routes.states.All() {
		if _, ok := policy.ruleFor(routes.kind, k); ok {
			t.bind(policy, routes.kind, state)
			routes.shortcuts[k.slot()].Store(nil)
			continue
		}
		for _, l := range state.plan.Load().Limits {
			t.orphans[l.Meter] = true
		}
		routes.drop(state)
	}
}

func (r *routes) drop(state *State) {
	r.states.Delete(state.key)
	r.shortcuts[state.key.slot()].Store(nil)
}

// sweep drops the routes that have had no call since the last sweep, and have
// nothing to remember.
func (r *routes) sweep(now time.Duration) {
	if next := r.nextSweep.Load(); int64(now) < next || !r.nextSweep.CompareAndSwap(next, int64(now+sweepEvery)) {
		return
	}
	owed := func(l ratelimit.Bound) bool { return l.Owed(now) }
	for _, state := range r.states.All() {
		calls := state.Counts.total()
		if state.swept.Swap(calls) == calls && state.Counts.InFlight.Load() == 0 && !state.remembers(now) &&
			!slices.ContainsFunc(state.plan.Load().Limits, owed) {
			r.drop(state)
		}
	}
}
