package admin

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/spillway/spillway/policy"
)

// settings is what the page reads from a policy, whether or not any call has met it.
type settings struct {
	rules       map[ruleKey]ruleSettings
	alterations []alteration
	// text is the policy as a file would have it, and digest a version for one that has none.
	text, digest string
}

type ruleKey struct {
	direction policy.Direction
	name      string
}

type ruleSettings struct {
	// shadow says that the rule, or its section's own limits, only report.
	shadow, switchedOff bool
	faultUntil          time.Time
}

// alteration is a setting that weakens, forces or tests the protection. A zero
// time sets no bound.
type alteration struct {
	finding
	from, until time.Time
}

func newSettings(written policy.Config) *settings {
	cfg := written.Resolved()
	s := &settings{rules: map[ruleKey]ruleSettings{}, text: policyText(written)}
	s.digest = fmt.Sprintf("%.6x", sha256.Sum256([]byte(s.text)))
	for i, o := range cfg.Overrides {
		limits := "every limit"
		if len(o.Rules) > 0 {
			limits = "the limits of " + listOf(o.Rules)
		}
		title := fmt.Sprintf("Override %s scales %s to %v", cmp.Or(o.Name, fmt.Sprint("number ", i+1)), limits, o.ScaleLimits)
		s.alter(title, alteration{finding{Severity: notice}, o.From, o.Until})
	}
	s.addSection(&cfg, policy.Outbound, cfg.Outbound)
	s.addSection(&cfg, policy.Inbound, cfg.Inbound)
	// What ends by itself is the news, so it goes before what may stand for months.
	slices.SortStableFunc(s.alterations, func(a, b alteration) int { return trueFirst(!a.until.IsZero(), !b.until.IsZero()) })
	return s
}

func (s *settings) alter(title string, a alteration) {
	a.Key, a.Title = title, title
	if !a.until.IsZero() {
		a.Detail = "until " + a.until.UTC().Format("2006-01-02 15:04:05 UTC")
	}
	s.alterations = append(s.alterations, a)
}

func (s *settings) addSection(cfg *policy.Config, direction policy.Direction, section policy.Section) {
	section.Defaults.Name = policy.DefaultRule
	inherited := alterationsOf(&section.Defaults)
	for i, rule := range slices.Concat([]policy.Rule{section.Defaults}, section.Rules) {
		own := ruleSettings{
			shadow:      rule.Mode == policy.Shadow || section.Defaults.Mode == policy.Shadow,
			switchedOff: rule.Switch != "" && !cfg.Switches[rule.Switch],
		}
		if rule.Fault != nil {
			own.faultUntil = rule.Fault.Until
		}
		s.rules[ruleKey{direction, rule.Name}] = own

		for _, a := range alterationsOf(&rule) {
			switch {
			case i == 0:
				s.alter(fmt.Sprintf("By default, an %s rule %s", direction, a.Title), a)
			case slices.Contains(inherited, a):
			case direction == policy.Inbound:
				s.alter("Inbound "+rule.Name+" "+a.Title, a)
			default:
				s.alter(rule.Name+" "+a.Title, a)
			}
		}
	}
}

// alterationsOf gives titles that lack their subject.
func alterationsOf(rule *policy.Rule) (all []alteration) {
	add := func(title string, until time.Time) {
		all = append(all, alteration{Severity: notice, Title: title, until: until})
	}
	if rule.Exempt == policy.On {
		add("is exempt", time.Time{})
		return all
	}
	if rule.Fault != nil {
		add(describeFault(rule.Fault), rule.Fault.Until)
	}
	if rule.Breaker != nil && rule.Breaker.Force != "" {
		add(fmt.Sprintf("has its breaker pinned %s", rule.Breaker.Force), time.Time{})
	}
	if rule.Mode == policy.Shadow {
		add("is in shadow mode", time.Time{})
	}
	return all
}

func describeFault(f *policy.Fault) string {
	var effects []string
	if f.Delay > 0 {
		effects = append(effects, fmt.Sprint("a delay of ", f.Delay))
	}
	if f.Drop {
		effects = append(effects, "a dropped connection")
	}
	if f.Status != (policy.Fault{}).Status {
		effects = append(effects, fmt.Sprint("status ", f.Status))
	}
	return fmt.Sprintf("gets %s injected into %v of calls", listOf(effects), f.Ratio)
}

func (s *settings) inForce(now time.Time) []finding {
	all := []finding{}
	for _, a := range s.alterations {
		if !now.Before(a.from) && (a.until.IsZero() || now.Before(a.until)) {
			all = append(all, a.finding)
		}
	}
	return all
}
