package check

import (
	"time"

	"github.com/spillway/spillway/policy"
)

// timeout is the time that the rule gives a whole call, or 0.
func (r *rule) timeout() time.Duration {
	if r.exempt() {
		return 0
	}
	return max(r.Timeout, 0)
}

// allows is the time that the rule gives whatever it calls, or 0.
func (r *rule) allows() time.Duration {
	if total := r.timeout(); r.exempt() || r.AttemptTimeout == 0 || total > 0 && total <= r.AttemptTimeout {
		return total
	}
	return r.AttemptTimeout
}

func (r *rule) timeoutPlace() policy.Place {
	return r.place("timeout", func(w *policy.Rule) bool { return w.Timeout != 0 })
}

func (r *rule) attemptTimeoutPlace() policy.Place {
	return r.place("attempt_timeout", func(w *policy.Rule) bool { return w.AttemptTimeout != 0 })
}

func (r *rule) allowsPlace() policy.Place {
	if r.allows() == r.timeout() {
		return r.timeoutPlace()
	}
	return r.attemptTimeoutPlace()
}

// timeouts carries each timeout downstream, through rules that have none. It
// takes the shortest first, so that each rule is visited once.
func (c *checker) timeouts(rules []*rule) {
	var carry func(from, caller *rule)
	carry = func(from, caller *rule) {
		for _, r := range from.next {
			if r.caller == nil {
				if r.caller = caller; r.allows() == 0 {
					carry(r, caller)
				}
			}
		}
	}
	for _, r := range sortedBy(rules, (*rule).allows) {
		carry(r, r)
	}
	for _, r := range rules {
		if r.caller == nil || r.timeout() <= r.caller.allows() {
			continue
		}
		advice := "shorten this one, or lengthen that"
		if r.caller.direction == policy.Inbound && r.caller.Calls == nil {
			advice += ", or list in its `calls` only the rules that it uses"
		}
		c.find(Timeout, r.timeoutPlace(), "%v for %v is longer than the %v of its caller, %v (%s); %s",
			r.Timeout, r, r.caller.allows(), r.caller, cite(r.caller.allowsPlace()), advice)
	}
}

// attempts checks that a rule's attempts fit in the time that a call has.
func (c *checker) attempts(r *rule) {
	total, whose := r.timeout(), "its timeout"
	if total == 0 && r.caller != nil {
		total, whose = r.caller.allows(), "its caller's timeout"
	}
	each, n := r.AttemptTimeout, r.attempts()
	if each == 0 || total == 0 || each <= total/time.Duration(n) {
		return
	}
	place, left := r.attemptTimeoutPlace(), total-time.Duration(n-1)*each
	switch asked := r.own.Retry != nil && r.own.Retry.Attempts != 0; {
	case each > total:
		c.find(Attempts, place, "%v for one attempt of %v is longer than %s, %v; write at most %v",
			each, r, whose, total, (total / time.Duration(n)).Truncate(time.Millisecond))
	case left <= 0 || asked:
		c.find(Attempts, place, "%d attempts of %v do not fit in %v, %s, for %v; write `attempts: %d`, or an attempt_timeout of at most %v",
			n, each, total, whose, r, total/each, (total / time.Duration(n)).Truncate(time.Millisecond))
	default:
		c.note(Attempts, place, "the last of %d inherited attempts has at most %v left of %v, %s", n, left, total, whose)
	}
}

func (c *checker) breaker(r *rule) {
	b := r.Breaker
	if b == nil || b.Force != "" {
		return
	}
	bound := r
	if r.allows() == 0 && r.caller != nil {
		bound = r.caller
	}
	if limit := bound.allows(); limit > 0 && b.SlowCall >= limit {
		place := r.place("breaker.slow_call", func(w *policy.Rule) bool { return w.Breaker != nil && w.Breaker.SlowCall != 0 })
		c.find(Breaker, place, "the breaker of %v can never open for slow calls: they time out at %v (%s), before they count as slow at %v; lower slow_call",
			r, limit, cite(bound.allowsPlace()), b.SlowCall)
	}
	if b.FailureRatio == 0 && b.FailureCount == 0 && b.ConsecutiveFailures == 0 && b.SlowCall == 0 {
		place := r.place("breaker", func(w *policy.Rule) bool { return w.Breaker != nil })
		c.find(Breaker, place, "the breaker can never open, as each of its conditions is off; turn one on, or write `breaker: off`")
	}
}
