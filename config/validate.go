package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/spillway/spillway/internal/match"
	"github.com/spillway/spillway/internal/yamlfile/decode"
	"github.com/spillway/spillway/internal/yamlfile/keys"
	"github.com/spillway/spillway/internal/yamlfile/notation"
)

const tooManyRules = "the policy has %d rules, and the limit is 10,000; one rule can hold a list of patterns"

// Validate returns a *Error that lists every fault in c, or nil. Parse,
// New and Apply all call it.
func (c Config) Validate() error { return c.ValidateFor(ampleEnvironment()) }

// Environment is what a program has given its engine.
type Environment struct {
	HasStore, HasSpool bool
	HasKey, HasQuota   func(name string) bool
}

// ampleEnvironment has all that a policy can ask for.
func ampleEnvironment() Environment {
	all := func(string) bool { return true }
	return Environment{HasStore: true, HasSpool: true, HasKey: all, HasQuota: all}
}

// ValidateFor is Validate, and also refuses what env cannot serve.
func (c Config) ValidateFor(env Environment) error {
	var problems decode.Faults
	c.findProblems(env, &problems)
	return configError(c.file(), &problems)
}

// policyValidator checks how a policy's keys fit together.
type policyValidator struct {
	cfg       *Config
	env       Environment
	problems  *decode.Faults
	known     keys.Cache
	ruleNames map[Direction]map[string]int
}

// refuse reports the first fault of each key.
func (v *policyValidator) refuse(key, format string, args ...any) {
	switch {
	case v.problems.Echoes(key):
	case v.problems.Full(): // It is only counted, so it needs no line or words.
		v.problems.More++
	default:
		v.problems.Add(decode.Fault{Line: v.cfg.Locate(key).Line, Key: key, Message: fmt.Sprintf(format, args...)})
	}
}

// cite names another key in a message.
func (v *policyValidator) cite(key string) string {
	if line := v.cfg.Locate(key).Line; line > 0 {
		return fmt.Sprintf("%s, line %d", key, line)
	}
	return key
}

func (c Config) findProblems(env Environment, problems *decode.Faults) {
	v := &policyValidator{cfg: &c, env: env, problems: problems, known: keys.Cache{}, ruleNames: map[Direction]map[string]int{}}
	if n := len(c.Inbound.Rules) + len(c.Outbound.Rules); n > MaxRules {
		v.refuse("", tooManyRules, n)
		return
	}
	if !v.inheritance(Inbound, &c.Inbound) || !v.inheritance(Outbound, &c.Outbound) {
		return
	}
	if c.Version != 0 && c.Version != 1 {
		v.refuse("version", "this release reads version 1, not %d", c.Version)
	}
	v.ranges()
	v.label("service", c.Service)
	if h := c.Trust.Header; h != "" && !headerNameSyntax.MatchString(h) {
		v.refuse("trust.header", "%q is not a header's name; write one such as X-Real-IP", h)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Switches)) {
		if key := keys.Child("switches", name); name == "" || notation.IsOff(name) {
			v.refuse(key, "%q cannot name a switch; choose another name", name)
		} else {
			v.label(key, name)
		}
	}
	v.names(Inbound, &c.Inbound)
	v.names(Outbound, &c.Outbound)
	v.section(Inbound, &c.Inbound)
	v.section(Outbound, &c.Outbound)
	for i, o := range c.Overrides {
		v.override(keys.Item("overrides", i), o)
	}
	v.shownKeys(c.ShowKeys)
	for i, a := range c.Accept {
		v.accept(keys.Item("accept", i), a)
	}
}

// inheritance bounds what the rules copy from the defaults. Like an alias, it
// lets a small file stand for a vast one.
func (v *policyValidator) inheritance(direction Direction, s *Section) (ok bool) {
	const most = 1_000_000
	d := &s.Defaults
	limits, lists := 0, len(d.Calls)
	for _, l := range d.Limits {
		limits += 1 + len(l.Per) + len(l.Tiers)
	}
	if r := d.Results; r != nil {
		lists += len(r.Success) + len(r.Failure) + len(r.Ignore) + len(r.Retry) + len(r.NoRetry)
	}
	if f := d.Fallback; f != nil && f.Queue != nil {
		lists += len(f.Queue.Keep) + len(f.Queue.Drop)
	}
	copied := 0
	for i := range s.Rules {
		copied += lists
		if s.Rules[i].Limits == nil {
			copied += limits
		}
		if copied > most {
			v.refuse(string(direction)+".defaults", "its rules would inherit over 1,000,000 tiers and list items in all; move long tiers to %s.limits, and long lists to the rules that need them", direction)
			return false
		}
	}
	return true
}

// label checks a name that goes into headers, logs and telemetry.
func (v *policyValidator) label(key, name string) {
	if len(name) > 256 || strings.ContainsFunc(name, unicode.IsControl) || name != strings.TrimSpace(name) || name != strings.ToValidUTF8(name, "") {
		v.refuse(key, "%q cannot be a name; write one line of at most 256 bytes, with no space at either end", name)
	}
}

func ruleKey(direction Direction, i int) string { return keys.Item(string(direction)+".rules", i) }

func (v *policyValidator) names(direction Direction, s *Section) {
	taken := map[string]int{DefaultRule: -1}
	v.ruleNames[direction] = taken
	for i := range s.Rules {
		r, key := &s.Rules[i], ruleKey(direction, i)+".name"
		v.label(key, r.Name)
		name := r.nameInForce()
		switch first, repeated := taken[name]; {
		case name == "":
		case !repeated:
			taken[name] = i
		case first < 0:
			v.refuse(key, "%q is the name of the section's defaults; give this rule another", name)
		case r.Name != "" || s.Rules[first].Name != "": // if neither is named, their patterns clash
			v.refuse(key, "%q already names a rule (%s); give each its own name", name, v.cite(ruleKey(direction, first)))
		}
	}
}

func (v *policyValidator) section(direction Direction, s *Section) {
	v.patterns(direction, s)
	whole := ruleValidator{policyValidator: v, direction: direction, section: s, pools: s.poolSizes(), sectionTier: smallestTier(s.Limits, Tier{})}
	whole.key, whole.own = string(direction), &Rule{}
	whole.limits(s.Limits)
	if direction == Inbound {
		whole.callKeys("inbound.fair_by", s.FairBy)
	} else if len(s.FairBy) > 0 {
		v.refuse("outbound.fair_by", "only inbound calls are shared among tenants; move it to inbound, or write `per` on a bulkhead")
	}

	defaults := string(direction) + ".defaults"
	if s.Defaults.Name != "" {
		v.refuse(defaults+".name", "defaults have no name; remove it, or move this under rules")
	}
	if protocol, _ := s.Defaults.patterns(); protocol != "" {
		v.refuse(defaults+"."+string(protocol), "defaults govern every call that matches no rule; remove the pattern, or move this under rules")
	}
	whole.check(defaults, &s.Defaults, Rule{})
	for i := range s.Rules {
		v.kinds(ruleKey(direction, i), &s.Rules[i])
		whole.check(ruleKey(direction, i), &s.Rules[i], s.Defaults)
	}
}

// patterns checks that each pattern is sound, and clashes with no other.
func (v *policyValidator) patterns(direction Direction, s *Section) {
	var table match.Table
	add := map[Protocol]func(string, int) error{HTTP: table.AddHTTP, GRPC: table.AddGRPC, Func: table.AddFunc}
	for i := range s.Rules {
		protocol, patterns := s.Rules[i].patterns()
		for j, pattern := range patterns {
			err := add[protocol](pattern, i)
			if err == nil {
				continue
			}
			key := keys.Item(ruleKey(direction, i)+"."+string(protocol), j)
			if clash, ok := errors.AsType[*match.ClashError](err); ok {
				v.refuse(key, "%v (%s); remove one, or make one narrower than the other", err, v.cite(ruleKey(direction, clash.Other.Rule)))
			} else {
				v.refuse(key, "%v", err)
			}
		}
	}
}

// kinds checks that a rule has patterns of exactly one kind.
func (v *policyValidator) kinds(key string, r *Rule) {
	switch protocol, patterns := r.patterns(); {
	case protocol == "" && !v.anyUnread(key, "http", "grpc", "func"):
		v.refuse(key+".http", "the rule matches nothing; give it http, grpc or func, as in `http: GET /products/{id}`")
	case len(patterns) < len(r.HTTP)+len(r.GRPC)+len(r.Func):
		v.refuse(key+"."+string(protocol), "a rule matches with only one of http, grpc and func; write a rule for each")
	}
}

// anyUnread reports whether one of a mapping's keys was refused already.
func (v *policyValidator) anyUnread(parent string, names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return v.problems.Marked(parent + "." + name) })
}

func (v *policyValidator) override(key string, o Override) {
	v.label(key+".name", o.Name)
	if o.Until.IsZero() {
		v.refuse(key+".until", "is required, so that the override ends by itself; write a time such as 2030-03-01T10:00:00Z")
	} else if !o.Until.After(o.From) {
		v.refuse(key+".until", "must be later than from")
	}
	if o.ScaleLimits == 0 {
		v.refuse(key+".scale_limits", "is required; 150%% adds half to the limits, and 50%% halves them")
	}
	v.namedRules(key+".rules", o.Rules, "rule", Inbound, Outbound)
}

func (v *policyValidator) namedRules(key string, names []string, kind string, directions ...Direction) {
	for i, name := range names {
		if slices.ContainsFunc(directions, func(d Direction) bool { _, ok := v.ruleNames[d][name]; return ok }) {
			continue
		}
		var known []string
		for _, d := range directions {
			if !v.problems.Full() {
				known = slices.AppendSeq(known, maps.Keys(v.ruleNames[d]))
			}
		}
		slices.Sort(known)
		v.refuse(keys.Item(key, i), "no %s is named %q; %s", kind, name, decode.Advise(name, slices.Compact(known)))
	}
}
