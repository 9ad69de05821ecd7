package route

import (
	"slices"
	"time"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/balance"
	"github.com/spillway/spillway/internal/breaker"
	"github.com/spillway/spillway/internal/engine/callkey"
	"github.com/spillway/spillway/internal/engine/ratelimit"
	"github.com/spillway/spillway/internal/match"
)

// Policy is a policy in the form that calls read. It never changes.
type Policy struct {
	config.Config // resolved
	Written       config.Config
	In, Out       Section
	// Active indexes the overrides in force.
	Active []int
	// KeepsAnswers is set if any rule keeps or shares answers, so that writes
	// must be watched.
	KeepsAnswers bool

	// shown holds ShowKeys.
	shown []callkey.Key
	// generation counts the policies before it.
	generation uint64
	// limitsOf holds each owner's limits, for the next policy to take over.
	limitsOf map[string][]ratelimit.Limit
	// forced is handed on to the next policy, whose rules take their Forced from it.
	forced map[ruleID]*contract.Rejection
}

type ruleID struct {
	direction config.Direction
	name      string
}

// Force sets a rule's Forced in the policies that follow. It must not run beside Publish.
func (p *Policy) Force(direction config.Direction, rule string, rejection *contract.Rejection) {
	if p.forced == nil {
		p.forced = map[ruleID]*contract.Rejection{}
	}
	p.forced[ruleID{direction, rule}] = rejection
}

// Section holds the rules of one direction.
type Section struct {
	Defaults Rule
	patterns *match.Table
	rules    []Rule
	limits   []ratelimit.Limit
}

// Rule is a resolved rule, with its mechanisms' settings.
type Rule struct {
	*config.Rule
	Shadow, SwitchedOff bool
	// Forced, if set, is what a user's test has the rule answer every call with.
	Forced          *contract.Rejection
	BreakerSettings breaker.Settings
	Balance         balance.Settings
	limits          []ratelimit.Limit
}

// compiler makes a Policy that takes over from the last one, which may be nil.
type compiler struct {
	next, last *Policy
	meters     *ratelimit.Meters
}

func (t *Table) compile(written, resolved config.Config, now time.Time) *Policy {
	p := &Policy{Config: resolved, Written: written, shown: compileKeys(resolved.ShowKeys), limitsOf: map[string][]ratelimit.Limit{}}
	c := compiler{next: p, last: t.Policy(), meters: t.meters}
	if c.last != nil {
		p.generation, p.forced = c.last.generation+1, c.last.forced
	}
	p.Active = p.ActiveOverrides(now)
	p.In, p.Out = c.section(&p.Inbound, config.Inbound), c.section(&p.Outbound, config.Outbound)
	return p
}

func (c *compiler) section(from *config.Section, direction config.Direction) Section {
	s := Section{patterns: Index(from), Defaults: c.rule(&from.Defaults, direction), rules: make([]Rule, len(from.Rules))}
	s.limits = c.limits(from.Limits, string(direction)+":", "", s.Defaults.Shadow)
	for i := range from.Rules {
		s.rules[i] = c.rule(&from.Rules[i], direction)
	}
	return s
}

// Index returns the patterns of a valid section. Pattern.Rule indexes its rules.
func Index(s *config.Section) *match.Table {
	table := new(match.Table)
	for i := range s.Rules {
		// The policy is valid, so nothing is refused.
		for _, pattern := range s.Rules[i].HTTP {
			_ = table.AddHTTP(pattern, i)
		}
		for _, pattern := range s.Rules[i].GRPC {
			_ = table.AddGRPC(pattern, i)
		}
		for _, pattern := range s.Rules[i].Func {
			_ = table.AddFunc(pattern, i)
		}
	}
	return table
}

func (c *compiler) rule(r *config.Rule, direction config.Direction) Rule {
	if r.Collapse == config.On || r.Fallback != nil && r.Fallback.Stale > 0 {
		c.next.KeepsAnswers = true
	}
	shadow := r.Mode == config.Shadow
	return Rule{
		Rule:            r,
		Shadow:          shadow,
		SwitchedOff:     r.Switch != "" && !c.next.Switches[r.Switch],
		Forced:          c.next.forced[ruleID{direction, r.Name}],
		BreakerSettings: breakerSettings(r.Breaker),
		Balance:         balanceSettings(r),
		limits:          c.limits(r.Limits, string(direction)+" "+r.Name+":", r.Name, shadow),
	}
}

func balanceSettings(r *config.Rule) balance.Settings {
	if slices.Contains(r.Replicas, config.ReplicasDNS) {
		return balance.Settings{Rule: r.Name, DNS: true, Failover: r.Failover}
	}
	return balance.Settings{Rule: r.Name, Replicas: r.Replicas, Failover: r.Failover}
}

// limits compiles those of a rule or, if rule is "", of a section.
func (c *compiler) limits(limits []config.Limit, name, rule string, shadow bool) []ratelimit.Limit {
	if len(limits) == 0 {
		return nil
	}
	owner := ratelimit.Owner{
		Name: name, Scale: c.next.scale(rule), Shadow: shadow, Cluster: c.next.Cluster,
		Shown: c.next.shown, Generation: c.next.generation,
	}
	if c.last != nil {
		owner.Before = c.last.limitsOf[name]
	}
	c.next.limitsOf[name] = c.meters.Compile(limits, owner)
	return c.next.limitsOf[name]
}

func (p *Policy) section(direction config.Direction) *Section {
	if direction == config.Inbound {
		return &p.In
	}
	return &p.Out
}

// ActiveOverrides indexes the overrides in force at a time.
func (p *Policy) ActiveOverrides(now time.Time) (active []int) {
	for i, o := range p.Overrides {
		if !now.Before(o.From) && now.Before(o.Until) {
			active = append(active, i)
		}
	}
	return active
}

// OverrideNames names the overrides in force.
func (p *Policy) OverrideNames() []string {
	names := make([]string, len(p.Active))
	for i, index := range p.Active {
		names[i] = p.Overrides[index].Name
	}
	return names
}

// scale is what overrides multiply a rule's limits by; "" is a section's own.
func (p *Policy) scale(rule string) float64 {
	scale := 1.0
	for _, i := range p.Active {
		if o := p.Overrides[i]; len(o.Rules) == 0 || slices.Contains(o.Rules, rule) {
			scale *= float64(o.ScaleLimits)
		}
	}
	return scale
}
