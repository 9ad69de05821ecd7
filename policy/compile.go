package policy

import (
	"slices"
	"time"

	"github.com/spillway/spillway/internal/breaker"
	"github.com/spillway/spillway/internal/match"
)

// compiled is a policy in the form that calls read. It never changes.
type compiled struct {
	Config  // resolved
	written Config
	in, out section
	// generation counts the policies before it.
	generation uint64
	// active indexes the overrides in force.
	active []int
	// keepsAnswers is set if any rule keeps or shares answers, so that writes
	// must be watched.
	keepsAnswers bool
	// limitsOf holds each owner's limits, for the next policy to take over.
	limitsOf map[string][]rateLimit
}

type section struct {
	table    *match.Table
	rules    []rule
	fallback rule
	limits   []rateLimit
}

type rule struct {
	*Rule
	shadow, switchedOff bool
	limits              []rateLimit
	breaker             breaker.Settings
}

func (e *Engine) compile(written, resolved Config, now time.Time) *compiled {
	c := &compiled{Config: resolved, written: written, limitsOf: map[string][]rateLimit{}}
	if last := e.current.Load(); last != nil {
		c.generation = last.generation + 1
	}
	c.active = c.activeOverrides(now)
	e.compileSection(c, &c.in, &c.Inbound, Inbound)
	e.compileSection(c, &c.out, &c.Outbound, Outbound)
	return c
}

func (e *Engine) compileSection(c *compiled, s *section, from *Section, direction Direction) {
	compileRule := func(r *Rule) rule {
		c.keepsAnswers = c.keepsAnswers || r.Collapse == On || r.Fallback != nil && r.Fallback.Stale > 0
		shadow := r.Mode == Shadow
		return rule{
			Rule:        r,
			shadow:      shadow,
			switchedOff: r.Switch != "" && !c.Switches[r.Switch],
			limits:      e.compileLimits(c, r.Limits, string(direction)+" "+r.Name+":", c.scale(r.Name), shadow),
			breaker:     breakerSettings(r.Breaker),
		}
	}
	s.table = from.table()
	s.fallback = compileRule(&from.Defaults)
	s.limits = e.compileLimits(c, from.Limits, string(direction)+":", c.scale(""), s.fallback.shadow)
	s.rules = make([]rule, len(from.Rules))
	for i := range from.Rules {
		s.rules[i] = compileRule(&from.Rules[i])
	}
}

func breakerSettings(b *Breaker) breaker.Settings {
	if b == nil {
		return breaker.Settings{}
	}
	return breaker.Settings{
		Window: b.Window, MinCalls: b.MinCalls,
		FailureRatio: float64(b.FailureRatio), FailureCount: b.FailureCount, Consecutive: b.ConsecutiveFailures,
		SlowCall: b.SlowCall, SlowRatio: float64(b.SlowRatio),
		OpenFor: b.OpenFor, MaxOpenFor: b.MaxOpenFor, Probes: b.Probes, RampUp: b.RampUp,
	}
}

func (c *compiled) section(direction Direction) *section {
	if direction == Inbound {
		return &c.in
	}
	return &c.out
}

func (c *compiled) activeOverrides(now time.Time) (active []int) {
	for i, o := range c.Overrides {
		if !now.Before(o.From) && now.Before(o.Until) {
			active = append(active, i)
		}
	}
	return active
}

func (c *compiled) overrideNames(indexes []int) []string {
	names := make([]string, len(indexes))
	for i, index := range indexes {
		names[i] = c.Overrides[index].Name
	}
	return names
}

// scale is what overrides multiply a rule's limits by; "" is a section's own.
func (c *compiled) scale(rule string) float64 {
	scale := 1.0
	for _, i := range c.active {
		if o := c.Overrides[i]; len(o.Rules) == 0 || slices.Contains(o.Rules, rule) {
			scale *= float64(o.ScaleLimits)
		}
	}
	return scale
}
