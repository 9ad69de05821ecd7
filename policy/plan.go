package policy

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/bulkhead"
	"github.com/spillway/spillway/internal/match"
	"github.com/spillway/spillway/internal/retry"
	"github.com/spillway/spillway/internal/throttle"
)

// plan joins a route to the settings of one policy, and to the state that it
// shares with other routes. Holding a plan keeps that state alive.
type plan struct {
	*route
	engine   *Engine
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
		if pattern = s.table.ByShape(key.pattern); pattern == nil {
			return &s.fallback, false
		}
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
		Target: printable(withoutSecrets(strings.TrimSpace(r.key.target))), Method: printable(r.key.method),
	}
	pattern := r.key.pattern
	if written := c.section(direction).table.ByShape(pattern); written != nil {
		pattern = written.Text
	}
	if r.key.target == overflow {
		info.Target, info.Method = other, other
	} else if i := strings.IndexByte(pattern, '/'); i >= 0 {
		info.Pattern = pattern[i:]
	}
	old := r.plan.Load()
	if old != nil && *old.info == *info {
		info = old.info
	}

	p := &plan{
		route: r, engine: e, policy: c, rule: rule, info: info,
		exempt: rule.Exempt == On || protocol == GRPC && match.Exempt(r.key.method),
		// Hosts that share a route must not share a breaker.
		breaks: rule.Breaker != nil && rule.Breaker.Force != ForceClosed && r.key.target != overflow,
		limits: e.bindLimits(info, rule.limits, c.section(direction).limits),
	}
	if !p.breaks { // An old trip must not come back when the breaker does.
		r.breaker.Reset()
	}
	if b := rule.Bulkhead; b != nil {
		name := join(string(direction), "rule", rule.Name, r.key.target)
		if b.Pool != "" {
			// Calls that are only watched must not take an enforced pool's room.
			name = join(string(direction), "pool", b.Pool, strconv.FormatBool(rule.shadow))
		}
		p.bulkhead = e.bulkheads.Get(name)
	}
	if direction == Outbound {
		name := r.key.target
		if protocol == Func {
			name, _, _ = strings.Cut(info.Method, ".")
		}
		p.target = e.targets.Get(join(string(protocol), name))
	}
	r.plan.CompareAndSwap(old, p)
	return p
}

func join(parts ...string) string { return strings.Join(parts, "\x00") }

var loginOrQuery = regexp.MustCompile(`(//)[^/?]*@|\?.*`)

// withoutSecrets drops the login and the query that a gRPC resolver may take.
func withoutSecrets(target string) string { return loginOrQuery.ReplaceAllString(target, "$1") }

// printable keeps a name from the wire from breaking a telemetry exporter.
func printable(name string) string { return strings.ToValidUTF8(name, "?") }

// reads reports whether the route's calls have no side effects.
func (p *plan) reads() bool {
	return p.rule.Reads == On || p.rule.Reads == 0 && p.safety == classify.Reads
}
