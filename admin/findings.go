package admin

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway/policy"
)

type severity uint8

const (
	healthy severity = iota
	// notice is for what someone chose, and for what is mending by itself.
	notice
	warning
	critical
)

func (s severity) MarshalText() ([]byte, error) {
	return []byte([...]string{"ok", "notice", "warning", "critical"}[s]), nil
}

// trouble is what is wrong with a method. The later ones explain more.
type trouble uint8

const (
	noTrouble trouble = iota
	shadowing
	recovering
	pinned
	declined
	refusing
	slow
	stalled
	failing
	tripped
)

// finding is one thing that an operator should know, in plain words.
type finding struct {
	Severity severity `json:"severity"`
	Title    string   `json:"title"`
	Detail   string   `json:"detail"`
	// Group is nil for a finding about the whole engine.
	Group *groupKey `json:"group,omitempty"`
}

// judge weighs each method by itself, or a busy healthy one would hide a quiet
// one that is dead.
func judge(m *method, now time.Time) (trouble, severity) {
	t := &m.recent
	level := levelOf(m.Breaker)
	errors := gravity(t[errorCalls], t.sent())
	rejects := gravity(t[rejectedCalls], t.calls())
	switch reason := t.mainReason(); {
	case m.Forced && level == open && t[shadowRejects] > 0:
		return shadowing, notice
	case m.Forced && level == open:
		return pinned, warning
	case level >= halfOpen && t.calls() == 0:
		// With no calls there are no probes, so it may well have recovered.
		return tripped, warning
	case level >= halfOpen:
		return tripped, critical
	case level == ramping:
		return recovering, notice
	case errors != healthy && errors >= rejects:
		return failing, errors
	case rejects != healthy && (reason == policy.Overloaded || reason == policy.BulkheadFull || reason == policy.Throttled):
		return refusing, rejects
	case errors != healthy:
		return failing, errors
	case m.Direction == policy.Outbound && m.mark.stalled(now, m.InFlight):
		return stalled, warning
	case t.sent() >= minCalls && isSlow(m.mark.usual, m.P50):
		return slow, warning
	case m.Direction == policy.Outbound && gravity(t[ignoredCalls], t.sent()) == critical:
		return declined, warning
	case rejects != healthy && reason == policy.BreakerOpen:
		return recovering, notice
	case rejects != healthy && (reason == policy.SwitchedOff || reason == policy.ReadOnly):
		return refusing, notice
	case rejects != healthy:
		return refusing, warning
	case m.Direction == policy.Outbound && t[clientErrors] >= minCalls && t[okCalls] == 0:
		return declined, notice
	case t[shadowRejects] > 0:
		return shadowing, notice
	}
	return noTrouble, healthy
}

// minCalls keeps one unlucky call from raising a finding.
const minCalls = 3

func gravity(bad, all uint32) severity {
	switch share := float64(bad) / float64(all); {
	case bad < minCalls || share < 0.05:
		return healthy
	case share < 0.5:
		return warning
	}
	return critical
}

// findings puts the gravest first. The groups are in that order already.
func findings(v *view, groups []*group) []finding {
	all := []finding{}
	for _, g := range groups {
		if g.Severity != healthy {
			all = append(all, groupFinding(v, g))
		}
	}
	all = append(all, engineFindings(&v.status)...)
	slices.SortStableFunc(all, func(a, b finding) int { return cmp.Compare(b.Severity, a.Severity) })
	return all
}

func engineFindings(s *policy.Status) (all []finding) {
	if s.Policy.Error != "" {
		all = append(all, finding{Severity: warning, Title: "The latest policy was refused",
			Detail: "The last good one is still in force. " + s.Policy.Error})
	}
	if s.Store != nil && s.Store.Error != "" {
		all = append(all, finding{Severity: warning, Title: "Cluster limits have lost their store",
			Detail: "This instance is deciding by itself until the store returns. " + s.Store.Error})
	}
	if s.ReadOnly {
		all = append(all, finding{Severity: notice, Title: "The service is read-only", Detail: "Inbound calls that write are refused."})
	}
	for _, name := range slices.Sorted(maps.Keys(s.Switches)) {
		if !s.Switches[name] {
			all = append(all, finding{Severity: notice, Title: "The switch " + name + " is off", Detail: "Rules that name it refuse calls, or fall back."})
		}
	}
	return all
}

// groupFinding describes the methods that share the group's worst trouble.
func groupFinding(v *view, g *group) finding {
	worst := g.Methods[0]
	var t tally
	affected := 0
	for _, m := range g.Methods {
		if m.trouble == worst.trouble {
			t.add(&m.recent)
			affected++
		}
	}
	state, cause := describe(v, worst, &t)
	sentences := []string{scopeOf(g, affected) + ": " + cause + "."}
	if t[rejectedCalls] > 0 && worst.trouble != refusing {
		sentences = append(sentences, fmt.Sprintf("In the last 10 seconds %s of calls were refused.", percent(t[rejectedCalls], t.calls())))
	}
	if t[fallbacks] > 0 {
		sentences = append(sentences, fmt.Sprintf("A fallback answered %s of those that failed or were refused.", percent(t[fallbacks], t.harmed())))
	}
	if t[faults] > 0 {
		sentences = append(sentences, "The policy is injecting faults here.")
	}
	subject := g.Name
	if g.Direction == policy.Inbound && g.Rule != policy.DefaultRule {
		subject = "Inbound " + subject
	}
	return finding{Severity: g.Severity, Title: subject + " " + state, Detail: strings.Join(sentences, " "), Group: &g.groupKey}
}

func scopeOf(g *group, affected int) string {
	scope := g.Methods[0].Name
	if affected == 2 {
		scope += " and " + g.Methods[1].Name
	} else if affected > 2 {
		scope += fmt.Sprintf(" and %d other methods", affected-1)
	}
	if g.Target != "" {
		scope += " at " + g.Target
	}
	return scope
}

// describe returns the end of a title, and the evidence for it.
func describe(v *view, m *method, t *tally) (state, cause string) {
	switch m.trouble {
	case tripped:
		return "is failing, and its breaker is " + strings.ReplaceAll(string(m.Breaker), "_", " "), tripCause(&v.status, m.Route)
	case pinned:
		return "is cut off by the policy", "force: open pins the breaker"
	case recovering:
		return "is recovering", "probes have passed, and traffic is returning"
	case failing:
		return "is failing " + percent(t[errorCalls], t.sent()) + " of calls",
			fmt.Sprintf("%d of the last %d calls ended in an error or a timeout", t[errorCalls], t.sent())
	case declined:
		return "is not serving " + percent(t[ignoredCalls]+t[clientErrors], t.sent()) + " of calls",
			fmt.Sprintf("of the last %d calls, %d were turned away, as with 429, and %d got another 4xx", t.sent(), t[ignoredCalls], t[clientErrors])
	case stalled:
		return "has calls piling up", fmt.Sprintf("%d calls are in flight, and none has ended for %v", m.InFlight, v.status.At.Sub(m.mark.ended).Round(time.Second))
	case slow:
		return "has slowed down", fmt.Sprintf("the median call takes %v, up from %v", m.P50.Round(time.Millisecond), m.mark.usual.Round(100*time.Microsecond))
	case refusing:
		return refusalState(t.mainReason()), percent(t[rejectedCalls], t.calls()) + " of calls were refused as " + string(t.mainReason())
	}
	return "would refuse calls if it were enforced", "only shadow mode kept " + percent(t[shadowRejects], t.calls()) + " of calls from being refused"
}

func refusalState(reason policy.Reason) string {
	switch reason {
	case policy.RateLimited:
		return "is over its rate limit"
	case policy.Overloaded:
		return "is shedding load"
	case policy.BulkheadFull:
		return "has filled its bulkhead"
	case policy.Throttled:
		return "says that it is overloaded"
	case policy.DeadlineTooShort:
		return "gets calls with no time left"
	case policy.SwitchedOff:
		return "is switched off"
	}
	return "is refusing calls"
}

func tripCause(s *policy.Status, route policy.Route) string {
	i := slices.IndexFunc(s.Trips, func(t policy.Trip) bool { return t.Route == route })
	if i < 0 {
		return "calls are held back until a probe succeeds"
	}
	trip := s.Trips[i]
	why := fmt.Sprintf("%d of %d calls failed", trip.Failures, trip.Calls)
	switch trip.Cause {
	case "probe_failed":
		why = "a probe failed"
	case "consecutive_failures":
		why = fmt.Sprintf("%d calls in a row failed", trip.Consecutive)
	case "slow_ratio", "slow_call":
		why = fmt.Sprintf("%d of %d calls were slow", trip.Slow, trip.Calls)
	}
	return fmt.Sprintf("the breaker opened %v ago, when %s", s.At.Sub(trip.At).Round(time.Second), why)
}

func percent(part, whole uint32) string {
	share := 100 * min(1, float64(part)/float64(max(1, whole)))
	switch {
	case share < 1:
		return "under 1%"
	case share > 99 && share < 100:
		return "over 99%"
	}
	return fmt.Sprintf("%.0f%%", share)
}
