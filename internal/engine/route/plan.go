package route

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/breaker"
	"github.com/spillway/spillway/internal/concurrency"
	"github.com/spillway/spillway/internal/engine/callkey"
	"github.com/spillway/spillway/internal/engine/ratelimit"
	"github.com/spillway/spillway/internal/match"
	"github.com/spillway/spillway/observe"
)

// Plan joins a route to the settings of one policy, and to the state that it
// shares with other routes. Holding a plan keeps that state alive.
type Plan struct {
	State  *State
	Policy *Policy
	Rule   *Rule
	// Info names the route in telemetry.
	Info     *observe.Route
	Keys     callkey.Settings
	Limits   []ratelimit.Bound
	Bulkhead *concurrency.Bulkhead
	Load     Load
	// Target is nil for an inbound route.
	Target *Target
	Exempt bool
	// Breaks is set if the route's breaker is consulted.
	Breaks bool

	// learns is set if its endpoints are learned from paths.
	learns bool
	// targetBreaker is shared by the routes of a target.
	targetBreaker *breaker.Breaker

	// key is State's, kept here to save a load.
	key key
}

// Reads reports whether the route's calls have no side effects.
func (p *Plan) Reads() bool {
	return p.Rule.Reads == config.On || p.Rule.Reads == 0 && p.State.Safety == classify.Reads
}

// ruleFor reports false if the key stands for a rule that this policy lacks.
func (p *Policy) ruleFor(kind kind, k key) (*Rule, bool) {
	s := p.section(kind.direction)
	var pattern *match.Pattern
	switch {
	case k.target == overflow:
		if i := slices.IndexFunc(s.rules, func(r Rule) bool { return r.Name == k.pattern }); i >= 0 {
			return &s.rules[i], true
		}
		return &s.Defaults, k.pattern == s.Defaults.Name
	case kind.protocol == config.GRPC:
		pattern = s.patterns.GRPC(k.method)
	case kind.protocol == config.Func:
		pattern = s.patterns.Func(k.method)
	case k.pattern != "" && k.target != routed:
		pattern = s.patterns.ByShape(k.pattern)
		if pattern == nil {
			return &s.Defaults, false
		}
	}
	if pattern != nil {
		return &s.rules[pattern.Rule], true
	}
	return &s.Defaults, true
}

// bind gives a route its plan under a policy.
func (t *Table) bind(policy *Policy, kind kind, state *State) *Plan {
	k, old := state.key, state.plan.Load()
	rule, _ := policy.ruleFor(kind, k)
	// A program's name for a route is shown, and leaves the scope of limits alone.
	scope := policy.describe(kind, k, rule)
	info := new(*scope)
	if k.name != "" {
		info.Pattern = printable(k.name)
	}
	if old != nil && *old.Info == *info {
		info = old.Info
	}
	p := &Plan{
		State: state, Policy: policy, Rule: rule, Info: info, key: k,
		Keys: callkey.Settings{
			Trust: &policy.Trust, Funcs: t.funcs, Shown: policy.shown,
			Rule: rule.Name, Inbound: kind.direction == config.Inbound, Pattern: scope.Pattern,
		},
		Limits:   t.meters.Bind(scope, rule.limits, policy.section(kind.direction).limits),
		Bulkhead: t.bulkheadFor(kind, k, rule),
		Target:   t.targetFor(kind, k),
		Exempt:   rule.Exempt == config.On || kind.exempts(k),
	}
	if kind.protocol == config.GRPC {
		p.Keys.RPCMethod = k.method
	}
	t.bindBreakers(p, kind)
	t.bindLoad(p, kind)
	state.plan.CompareAndSwap(old, p)
	return p
}

func (p *Policy) describe(kind kind, k key, rule *Rule) *observe.Route {
	info := &observe.Route{
		Service: p.Service, Direction: kind.direction, Protocol: kind.protocol, Rule: rule.Name,
		Target: printable(withoutSecrets(strings.TrimSpace(k.target))), Method: printable(k.method),
	}
	pattern := k.pattern
	if written := p.section(kind.direction).patterns.ByShape(pattern); written != nil {
		pattern = written.Text
	}
	if k.target == overflow {
		info.Target, info.Method = other, other
	} else if i := strings.IndexByte(pattern, '/'); i >= 0 {
		info.Pattern = printable(pattern[i:])
	} else {
		info.Pattern = printable(pattern)
	}
	return info
}

func (t *Table) bulkheadFor(kind kind, k key, rule *Rule) *concurrency.Bulkhead {
	switch b := rule.Bulkhead; {
	case b == nil:
		return nil
	case b.Pool != "":
		// Calls that are only watched must not take an enforced pool's room.
		return t.bulkheads.Get(join(string(kind.direction), "pool", b.Pool, strconv.FormatBool(rule.Shadow)))
	}
	return t.bulkheads.Get(join(string(kind.direction), "rule", rule.Name, k.target))
}

func (t *Table) targetFor(kind kind, k key) *Target {
	if kind.direction == config.Inbound {
		return nil
	}
	return t.targets.Get(dependencyOf(kind, k))
}

func join(parts ...string) string { return strings.Join(parts, "\x00") }

var loginOrQuery = regexp.MustCompile(`(//)[^/?]*@|\?.*`)

// withoutSecrets drops the login and the query that a gRPC resolver may take.
func withoutSecrets(target string) string { return loginOrQuery.ReplaceAllString(target, "$1") }

// printable keeps a name from the wire from breaking a telemetry exporter.
func printable(name string) string { return strings.ToValidUTF8(name, "?") }
