package policy

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/breaker"
	"github.com/spillway/spillway/internal/bulkhead"
	"github.com/spillway/spillway/internal/latency"
	"github.com/spillway/spillway/internal/match"
	"github.com/spillway/spillway/internal/retry"
	"github.com/spillway/spillway/internal/shed"
	"github.com/spillway/spillway/internal/throttle"
)

const (
	// maxRoutes caps each direction and protocol. Past it, new methods and
	// hosts share one route per rule until idle routes make room.
	maxRoutes  = 1 << 14
	sweepEvery = 10 * time.Second
	other      = "_OTHER"
)

// route is the state of one method on one target.
type route struct {
	key    routeKey
	safety classify.Safety
	plan   atomic.Pointer[plan]

	counts  counts
	breaker breaker.Breaker
	class   shed.Class
	latency latency.Tracker
	// swept is the count of calls at the last sweep.
	swept atomic.Uint64
	// warned keeps a warning about this route to one line.
	warned atomic.Bool
}

type routeKey struct {
	target, method string
	// pattern is the HTTP pattern as written. A key for a full table holds the
	// rule's name here.
	pattern string
}

// overflow is the target of a key for a full table. No real one can hold it.
const overflow = "\x00"

// plan joins a route to the settings of one policy, and to the state that it
// shares with other routes. Holding a plan keeps that state alive.
type plan struct {
	*route
	policy   *compiled
	rule     *rule
	info     *Route
	exempt   bool
	limits   []boundLimit
	bulkhead *bulkhead.Bulkhead
	target   *target
	// breaks is set if the route's breaker is consulted.
	breaks bool
}

// target is the state of one dependency, across its methods.
type target struct {
	budget   retry.Budget
	throttle throttle.Throttle
}

var routeKinds = [...]struct {
	direction Direction
	protocol  Protocol
}{{Inbound, HTTP}, {Inbound, GRPC}, {Outbound, HTTP}, {Outbound, GRPC}, {Outbound, Func}}

type routeTable struct {
	*xsync.Map[routeKey, *route]
	nextSweep atomic.Int64
}

func (t *routeTable) init() { t.Map = xsync.NewMap[routeKey, *route]() }

// planFor finds a call's route. For gRPC and functions that is one lookup: the
// rule was matched when the route was made. pattern is set for HTTP only.
func (e *Engine) planFor(direction Direction, call *Call) (p *plan, pattern *match.Pattern) {
	c := e.current.Load()
	kind, key := 0, routeKey{method: call.Method}
	if direction == Outbound {
		kind, key.target = 2, call.Target
	}
	switch call.Protocol {
	case HTTP:
		if pattern = c.section(direction).table.HTTP(call.Method, call.Target, call.Path); pattern != nil {
			key.pattern = pattern.Text
		} else if call.Pattern != nil {
			// The space keeps it from being taken for a rule's pattern.
			key.target, key.pattern = " ", call.Pattern(call.Message)
		}
		if !knownVerb(key.method) {
			key.method = other
		}
	case GRPC:
		kind++
	default:
		kind = len(routeKinds) - 1
	}

	r, ok := e.routes[kind].Load(key)
	if !ok {
		r = e.addRoute(c, kind, key, call.Message)
	}
	if p = r.plan.Load(); p.policy != c {
		p = e.bind(c, kind, r)
	}
	return p, pattern
}

func knownVerb(verb string) bool {
	switch verb {
	case http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete, http.MethodPatch, http.MethodHead,
		http.MethodOptions, http.MethodConnect, http.MethodTrace, "QUERY":
		return true
	}
	return false
}

func (e *Engine) addRoute(c *compiled, kind int, key routeKey, message Message) *route {
	const maxName = 512
	table := &e.routes[kind]
	if table.Size() >= maxRoutes {
		table.sweep(e.now())
	}
	r := new(route)
	if message != nil {
		r.safety = message.Safety(key.method)
	}
	rule, _ := c.ruleFor(kind, key)
	health := routeKinds[kind].protocol == GRPC && match.Exempt(key.method)
	if table.Size() >= maxRoutes || len(key.method) > maxName || len(key.target) > maxName {
		// Methods that differ in safety must not share a route.
		key = routeKey{overflow, strconv.Itoa(int(r.safety)), rule.Name}
		if health {
			key.method = "grpc.health.v1.Health/Check"
		}
		if shared, ok := table.Load(key); ok {
			return shared
		}
	}
	r.key = routeKey{strings.Clone(key.target), strings.Clone(key.method), key.pattern}
	e.bind(c, kind, r)
	r, _ = table.LoadOrStore(r.key, r)
	return r
}

// ruleFor reports false if the key stands for a rule that this policy lacks.
func (c *compiled) ruleFor(kind int, key routeKey) (*rule, bool) {
	s := c.section(routeKinds[kind].direction)
	var pattern *match.Pattern
	switch protocol := routeKinds[kind].protocol; {
	case key.target == overflow:
		if i := slices.IndexFunc(s.rules, func(r rule) bool { return r.Name == key.pattern }); i >= 0 {
			return &s.rules[i], true
		}
		return &s.fallback, key.pattern == s.fallback.Name
	case protocol == GRPC:
		pattern = s.table.GRPC(key.method)
	case protocol == Func:
		pattern = s.table.Func(key.method)
	case key.pattern != "" && key.target != " ":
		if r := s.byPattern[key.pattern]; r != nil {
			return r, true
		}
		return &s.fallback, false
	}
	if pattern != nil {
		return &s.rules[pattern.Rule], true
	}
	return &s.fallback, true
}

// bind gives a route its plan under c.
func (e *Engine) bind(c *compiled, kind int, r *route) *plan {
	direction, protocol := routeKinds[kind].direction, routeKinds[kind].protocol
	rule, _ := c.ruleFor(kind, r.key)
	info := &Route{
		Service: c.Service, Direction: direction, Protocol: protocol, Rule: rule.Name,
		Target: printable(strings.TrimSpace(r.key.target)), Method: printable(r.key.method),
	}
	if r.key.target == overflow {
		info.Target, info.Method = other, other
	} else if i := strings.IndexByte(r.key.pattern, '/'); i >= 0 {
		info.Pattern = r.key.pattern[i:]
	}
	old := r.plan.Load()
	if old != nil && *old.info == *info {
		info = old.info
	}

	p := &plan{
		route: r, policy: c, rule: rule, info: info,
		exempt: rule.Exempt == On || protocol == GRPC && match.Exempt(r.key.method),
		// Hosts that share a route must not share a breaker.
		breaks: rule.Breaker != nil && rule.Breaker.Force != ForceClosed && r.key.target != overflow,
		limits: e.bindLimits(info, rule.limits, c.section(direction).limits),
	}
	if b := rule.Bulkhead; b != nil {
		name := join(string(direction), "rule", rule.Name, info.Target)
		if b.Pool != "" {
			// Calls that are only watched must not take an enforced pool's room.
			name = join(string(direction), "pool", b.Pool, strconv.FormatBool(rule.shadow))
		}
		p.bulkhead = e.bulkheads.Get(name)
	}
	if direction == Outbound {
		name := info.Target
		if protocol == Func {
			name, _, _ = strings.Cut(info.Method, ".")
		}
		p.target = e.targets.Get(join(string(protocol), name))
	}
	r.plan.CompareAndSwap(old, p)
	return p
}

func join(parts ...string) string { return strings.Join(parts, "\x00") }

// printable keeps a name from the wire from breaking a telemetry exporter.
func printable(name string) string { return strings.ToValidUTF8(name, "?") }

func (e *Engine) rebind(c *compiled, kind int) {
	table := &e.routes[kind]
	for key, r := range table.All() {
		if _, ok := c.ruleFor(kind, key); ok {
			e.bind(c, kind, r)
		} else {
			table.Delete(key)
		}
	}
}

// sweep drops the routes that have had no call since the last sweep, and have
// nothing to remember.
func (t *routeTable) sweep(now time.Duration) {
	if next := t.nextSweep.Load(); int64(now) < next || !t.nextSweep.CompareAndSwap(next, int64(now+sweepEvery)) {
		return
	}
	for key, r := range t.All() {
		calls := r.counts.total()
		spent := func(l boundLimit) bool { return l.perMethod && !l.state.Idle(now) }
		if r.swept.Swap(calls) == calls && r.counts.inFlight.Load() == 0 && r.breaker.Forgettable(now) &&
			!slices.ContainsFunc(r.plan.Load().limits, spent) {
			t.Delete(key)
		}
	}
}

// reads reports whether the route's calls have no side effects.
func (p *plan) reads() bool {
	return p.rule.Reads == On || p.rule.Reads == 0 && p.safety == classify.Reads
}
