package check

import (
	"cmp"

	"github.com/spillway/spillway/policy"
)

// priorities follows each critical route down to whatever it cannot do without.
func (c *checker) priorities(rules []*rule) {
	// A visit is a rule reached at a priority, which is told to it or is not.
	type visit struct {
		rule     *rule
		priority policy.Priority
		told     bool
	}
	seen := map[visit]bool{}
	var follow func(v visit, route *rule)
	follow = func(v visit, route *rule) {
		r := v.rule
		if seen[v] || r.direction == policy.Outbound && r.coveredByFallback() {
			return
		}
		seen[v] = true
		priority := cmp.Or(r.Priority, v.priority)
		if r.direction == policy.Inbound {
			priority = cmp.Or(r.Priority, policy.Normal)
			if v.told && (v.priority < priority || len(r.service.written.Trust.Peers) > 0) {
				priority = v.priority
			}
		}
		if priority == policy.Low && r.Priority == policy.Low && !r.exempt() && !r.coveredByFallback() && (r.Shed == policy.On || r.Throttle == policy.On || r.Propagate == policy.On) {
			c.find(Priority, r.place("priority", func(w *policy.Rule) bool { return w.Priority != 0 }),
				"%v is low, so it is refused first, yet the critical %v (%s) depends on it; raise it, give the call a fallback, or leave it out of that rule's `calls`",
				r, route, cite(route.start()))
		}
		for _, next := range r.next {
			follow(visit{next, priority, r.Propagate == policy.On}, route)
		}
	}
	for _, r := range rules {
		if r.direction == policy.Inbound && r.Priority == policy.Critical {
			follow(visit{rule: r}, r)
		}
	}
}

// coveredByFallback reports whether a fallback can answer the rule's refusals.
func (r *rule) coveredByFallback() bool {
	f := r.Fallback
	least, most := r.methodSafety()
	return f != nil && (f.Static != nil || f.Stale > 0 && r.whyNoneReads(most) == "" || f.Queue != nil && !r.onlyReads(least))
}
