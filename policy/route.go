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
	"github.com/spillway/spillway/internal/match"
	"github.com/spillway/spillway/internal/shed"
	"github.com/spillway/spillway/internal/stats"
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
	latency stats.Latency
	// downloads is the time to the end of a body, where latency stops at the headers.
	downloads stats.Average
	// unshared is set while its answers cannot be shared, so that reads do not
	// wait for each other in vain.
	unshared atomic.Bool
	// swept is the count of calls at the last sweep.
	swept atomic.Uint64
	// nextWarning keeps warnings about this route from flooding the log.
	nextWarning atomic.Int64
}

type routeKey struct {
	target, method string
	// pattern is the shape of a rule's HTTP pattern, or a mux's as written. A key
	// for a full table holds the rule's name here.
	pattern string
}

// overflow is the target of a key for a full table. No real one can hold it.
const overflow = "\x00"

var routeKinds = [...]struct {
	direction Direction
	protocol  Protocol
}{{Inbound, HTTP}, {Inbound, GRPC}, {Outbound, HTTP}, {Outbound, GRPC}, {Outbound, Func}}

type routeTable struct {
	*xsync.Map[routeKey, *route]
	nextSweep atomic.Int64
	// shortcuts save hashing a key. Each is held by the first route to want it,
	// so that calls only read them.
	shortcuts [256]atomic.Pointer[plan]
}

func (k *routeKey) slot() (slot uint8) {
	for _, part := range [...]string{k.target, k.method, k.pattern} {
		if n := len(part); n > 0 {
			slot = slot*31 + uint8(n) + part[n/2]*7 + part[n-1]*13
		}
	}
	return slot
}

func (t *routeTable) drop(r *route) {
	t.Delete(r.key)
	t.shortcuts[r.key.slot()].Store(nil)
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
		if pattern = c.section(direction).table.HTTP(call.Method, call.Target, call.Path, call.ImpliedPort); pattern != nil {
			key.pattern = pattern.Shape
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

	table := &e.routes[kind]
	shortcut := &table.shortcuts[key.slot()]
	first := shortcut.Load()
	if first != nil && first.policy == c && first.key == key {
		return first, pattern
	}
	r, ok := table.Load(key)
	if !ok {
		r = e.addRoute(c, kind, key, call.Message)
	}
	if p = r.plan.Load(); p.policy != c {
		p = e.bind(c, kind, r)
	}
	if first == nil || first.policy != c {
		shortcut.Store(p)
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

func (e *Engine) rebind(c *compiled, kind int) {
	table := &e.routes[kind]
	for key, r := range table.All() {
		if _, ok := c.ruleFor(kind, key); ok {
			e.bind(c, kind, r)
			table.shortcuts[key.slot()].Store(nil)
		} else {
			for _, l := range r.plan.Load().limits {
				e.orphans[l.state] = true
			}
			table.drop(r)
		}
	}
}

// sweep drops the routes that have had no call since the last sweep, and have
// nothing to remember.
func (t *routeTable) sweep(now time.Duration) {
	if next := t.nextSweep.Load(); int64(now) < next || !t.nextSweep.CompareAndSwap(next, int64(now+sweepEvery)) {
		return
	}
	for _, r := range t.All() {
		calls := r.counts.total()
		spent := func(l boundLimit) bool { return l.perMethod && !l.state.Idle(now) }
		if r.swept.Swap(calls) == calls && r.counts.inFlight.Load() == 0 && r.breaker.Forgettable(now) &&
			!slices.ContainsFunc(r.plan.Load().limits, spent) {
			t.drop(r)
		}
	}
}
