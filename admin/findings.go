package admin

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway/observe"
	"github.com/spillway/spillway/policy"
)

// finding is one thing that an operator should know, in plain words.
type finding struct {
	// Key stays the same while the figures change, and from one instance to the next.
	Key      string   `json:"key"`
	Severity severity `json:"severity"`
	Title    string   `json:"title"`
	Detail   string   `json:"detail"`
	// Group is nil for a finding about the whole engine.
	Group *groupKey `json:"group,omitempty"`
}

// findings puts the gravest first. The groups are in that order already.
func findings(v *view, groups []*group, replicas []replicaGroup) []finding {
	all := []finding{}
	for _, g := range groups {
		var troubles []trouble
		alike := map[trouble][]*method{}
		for _, m := range g.Methods {
			if m.Severity == healthy {
				break
			}
			if alike[m.trouble] == nil {
				troubles = append(troubles, m.trouble)
			}
			alike[m.trouble] = append(alike[m.trouble], m)
		}
		for _, t := range troubles {
			all = append(all, groupFinding(v, g, alike[t]))
		}
		all = append(all, queueFindings(v, g)...)
	}
	all = append(append(all, replicaFindings(replicas)...), engineFindings(&v.status)...)
	slices.SortStableFunc(all, func(a, b finding) int { return cmp.Compare(b.Severity, a.Severity) })
	return all
}

func engineFindings(s *policy.Status) (all []finding) {
	add := func(weight severity, title, detail string) {
		all = append(all, finding{Key: title, Severity: weight, Title: title, Detail: detail})
	}
	if s.Policy.Error != "" {
		add(warning, "The latest policy was refused", "The last good one is still in force. "+s.Policy.Error)
	}
	if s.Store != nil && s.Store.Error != "" {
		add(warning, "Cluster limits have lost their store", "This instance is deciding by itself until the store returns. "+s.Store.Error)
	}
	for _, q := range s.Queues {
		if q.Error != "" {
			add(warning, "The queue "+q.Name+" takes no calls", "Callers get the original error. "+q.Error)
		}
	}
	for _, u := range s.Unmatched {
		add(notice, fmt.Sprintf("The %s rule %s has matched nothing", u.Direction, u.Rule),
			fmt.Sprintf("Its pattern is %s, while calls to %s fall to the default. Is that a typo?", u.Pattern, u.Similar))
	}
	if s.ReadOnly {
		add(notice, "The service is read-only", "Inbound calls that write are refused.")
	}
	for _, name := range slices.Sorted(maps.Keys(s.Switches)) {
		if !s.Switches[name] {
			add(notice, "The switch "+name+" is off", "Rules that name it refuse calls, or fall back.")
		}
	}
	return all
}

// groupFinding describes the methods of a group that have the same trouble,
// the worst of them first.
func groupFinding(v *view, g *group, affected []*method) finding {
	worst := affected[0]
	var t tally
	for _, m := range affected {
		t.add(&m.recent)
	}
	state, cause := describe(v, affected, &t)
	sentences := []string{scopeOf(g, affected) + ": " + cause + "."}
	if t[rejectedCalls] > 0 && worst.trouble != refusing && worst.trouble != lifted {
		sentences = append(sentences, "In the last 10 seconds "+refusalShares(&t)+".")
	}
	if t.refused(policy.RateLimited) > 0 || worst.trouble == shadowing {
		sentences = append(sentences, limitSentences(v, worst)...)
	}
	if g.Direction == policy.Inbound && (t.refused(policy.Overloaded) > 0 || worst.Concurrency != nil) {
		sentences = append(sentences, tenantSentences(&v.status.Shedder)...)
	}
	if t[errorCalls] >= minCalls && worst.trouble < failing {
		sentences = append(sentences, fmt.Sprintf("Of the calls that were let through, %s failed.", percent(t[errorCalls], t.sent())))
	}
	if t[fallbacks] > 0 {
		sentences = append(sentences, fmt.Sprintf("A fallback answered %s of those that failed or were refused.", percent(t[fallbacks], t.harmed())))
	}
	if t[faults] > 0 && v.status.At.Before(worst.rule.faultUntil) {
		sentences = append(sentences, "The policy is injecting faults here.")
	} else if t[faults] > 0 {
		sentences = append(sentences, "The policy was injecting faults here, and has stopped.")
	}
	subject := g.Name
	if g.Direction == policy.Inbound && g.Rule != policy.DefaultRule {
		subject = "Inbound " + subject
	}
	return finding{
		Key:      g.findingKey(worst.trouble.String()),
		Severity: worst.Severity, Title: subject + " " + state, Detail: strings.Join(sentences, " "), Group: &g.groupKey,
	}
}

// queueFindings says why a group's failed writes were lately not queued, unless a
// finding about the queue itself does.
func queueFindings(v *view, g *group) []finding {
	i := slices.IndexFunc(g.Methods, func(m *method) bool { return v.isRecent(m.NotQueued.At) })
	if i < 0 {
		return nil
	}
	m := g.Methods[i]
	if slices.ContainsFunc(v.status.Queues, func(q observe.QueueStatus) bool { return q.Error == m.NotQueued.Why }) {
		return nil
	}
	return []finding{{
		Key: g.findingKey("not queued"), Severity: warning, Title: g.Name + " has failed writes that are not queued", Group: &g.groupKey,
		Detail: fmt.Sprintf("%s: the caller got the original error. The reason: %s.", scopeOf(g, []*method{m}), m.NotQueued.Why),
	}}
}

func (k groupKey) findingKey(kind string) string {
	return strings.TrimSpace(fmt.Sprintln(kind, k.Direction, k.Rule, k.Target))
}

func scopeOf(g *group, affected []*method) string {
	scope := affected[0].Name
	if len(affected) == 2 {
		scope += " and " + affected[1].Name
	} else if len(affected) > 2 {
		scope += fmt.Sprintf(" and %d other methods", len(affected)-1)
	}
	if g.Target != "" {
		scope += " at " + g.Target
	}
	return scope
}

// describe returns the end of a title, and the evidence for it.
func describe(v *view, affected []*method, t *tally) (state, cause string) {
	m := affected[0]
	switch m.trouble {
	case tripped:
		return "is failing, and its breaker is " + strings.ReplaceAll(string(m.Breaker), "_", " "), tripCause(&v.status, m.Route)
	case pinned:
		return "is cut off by the policy", "force: open pins the breaker"
	case recovering:
		return "is recovering", "probes have passed, and traffic is returning"
	case waiting:
		return "has calls waiting", waitingCause(affected)
	case lifted:
		return "was refusing calls, and has stopped", "in the last 10 seconds " + refusalShares(t)
	case failing:
		cause = fmt.Sprintf("%d of the last %d calls ended in an error or a timeout", t[errorCalls], t.sent())
		if levelOf(m.Breaker) == ramping {
			cause += ", and the breaker is letting traffic back"
		}
		return "is failing " + percent(t[errorCalls], t.sent()) + " of calls", cause
	case declined:
		return "is not serving " + percent(t[ignoredCalls]+t[clientErrors], t.sent()) + " of calls",
			fmt.Sprintf("of the last %d calls, %d were turned away, as with 429, and %d got another 4xx", t.sent(), t[ignoredCalls], t[clientErrors])
	case stalled:
		return "has calls piling up", fmt.Sprintf("%d calls are in flight, and none has ended for %v", m.InFlight, v.status.At.Sub(m.mark.ended).Round(time.Second))
	case slow:
		return "has slowed down", fmt.Sprintf("the median call takes %v, up from %v", m.P50.Round(time.Millisecond), m.mark.usual.Round(100*time.Microsecond))
	case refusing:
		return refusalStates(affected, t), refusalShares(t)
	}
	return "would refuse calls if it were enforced", "only shadow mode kept " + percent(t[shadowRejects], t.calls()) + " of calls from being refused"
}

// refusalStates tells every cause that still stands, the commonest first.
func refusalStates(affected []*method, t *tally) string {
	var states []string
	for _, reason := range t.reasons() {
		if slices.ContainsFunc(affected, func(m *method) bool { return slices.Contains(m.standing, reason) }) {
			states = append(states, refusalFor(reason).state)
		}
	}
	return listOf(slices.Compact(states))
}

// refusalShares gives each reason its own share of the calls.
func refusalShares(t *tally) string {
	var shares []string
	of := " of calls were refused as "
	for _, reason := range t.reasons() {
		shares = append(shares, percent(t.refused(reason), t.calls())+of+string(reason))
		of = " as "
	}
	return listOf(shares)
}

// listOf joins words as a sentence does.
func listOf(words []string) string {
	last := len(words) - 1
	if last < 1 {
		return strings.Join(words, "")
	}
	return strings.Join(words[:last], ", ") + " and " + words[last]
}

func tripCause(s *policy.Status, route policy.Route) string {
	i := slices.IndexFunc(s.Trips, func(t policy.Trip) bool {
		t.Service, t.Rule = route.Service, route.Rule // Either may have been renamed since.
		return t.Route == route
	})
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

func percent(part, whole uint32) string { return share(float64(part) / float64(max(1, whole))) }

func share(ratio float64) string {
	switch {
	case ratio < 0.01:
		return "under 1%"
	case ratio > 0.99 && ratio < 1:
		return "over 99%"
	}
	return fmt.Sprintf("%.0f%%", 100*min(1, ratio))
}
