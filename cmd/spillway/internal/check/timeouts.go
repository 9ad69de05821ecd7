package check

import (
	"slices"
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

// allows is the time that the rule gives one attempt to answer, or 0.
func (r *rule) allows() time.Duration {
	total := r.timeout()
	if r.exempt() || r.AttemptTimeout == 0 || total > 0 && total <= r.AttemptTimeout {
		return total
	}
	return r.AttemptTimeout
}

// gives is the deadline that the rule passes to whatever it calls, or 0. Over HTTP
// an attempt_timeout is not passed on, and does not cut a body.
func (r *rule) gives() time.Duration {
	if len(r.HTTP) > 0 {
		return r.timeout()
	}
	return r.allows()
}

func (r *rule) timeoutPlace() policy.Place {
	return r.place("timeout", func(w *policy.Rule) bool { return w.Timeout != 0 })
}

func (r *rule) attemptTimeoutPlace() policy.Place {
	return r.place("attempt_timeout", func(w *policy.Rule) bool { return w.AttemptTimeout != 0 })
}

// placeOf locates a limit, which is the rule's timeout or else its attempt_timeout.
func (r *rule) placeOf(limit time.Duration) policy.Place {
	if limit == r.timeout() {
		return r.timeoutPlace()
	}
	return r.attemptTimeoutPlace()
}

// findCallers sets each rule's caller. It carries deadlines downstream through rules
// that have none, the longest first, so that each rule is visited once.
func findCallers(rules []*rule) {
	called, reached := map[*rule]bool{}, map[*rule]bool{}
	var carry func(from, caller *rule)
	carry = func(from, caller *rule) {
		for _, r := range from.next {
			if reached[r] {
				continue
			}
			reached[r], r.caller = true, caller
			if r.gives() == 0 {
				carry(r, caller)
			}
		}
	}
	for _, r := range rules {
		for _, next := range r.next {
			called[next] = true
		}
	}
	for _, r := range rules {
		if !called[r] && r.gives() == 0 && r != r.service.anyCall {
			carry(r, nil) // Its calls may have all the time that there is.
		}
	}
	for _, r := range slices.Backward(sortedBy(rules, (*rule).gives)) {
		carry(r, r)
	}
}

// timeouts finds those that no caller can use.
func (c *checker) timeouts(rules []*rule) {
	for _, r := range rules {
		if r.caller == nil || r.timeout() <= r.caller.gives() {
			continue
		}
		c.find(Timeout, r.timeoutPlace(), "%v for %v is longer than the %v of its most patient caller, %v (%s); shorten this one, or lengthen that",
			r.Timeout, r, r.caller.gives(), r.caller, cite(r.caller.placeOf(r.caller.gives())))
	}
}

// attempts checks that a rule's attempts fit in the time that a call has.
func (c *checker) attempts(r *rule) {
	total, whose := r.timeout(), "its timeout"
	if total == 0 && r.caller != nil {
		total, whose = r.caller.gives(), "its caller's timeout"
	}
	each, n := r.AttemptTimeout, r.attempts()
	if each == 0 || total == 0 || each <= total/time.Duration(n) {
		return
	}
	place, left := r.attemptTimeoutPlace(), total-time.Duration(n-1)*each
	asked := r.own.Retry != nil && r.own.Retry.Attempts != 0
	switch {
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
	bound, limit := r, r.allows()
	if limit == 0 && r.caller != nil {
		bound, limit = r.caller, r.caller.gives()
	}
	if limit > 0 && b.SlowCall >= limit {
		place := r.place("breaker.slow_call", func(w *policy.Rule) bool { return w.Breaker != nil && w.Breaker.SlowCall != 0 })
		c.find(Breaker, place, "the breaker of %v can never open for slow calls: they time out at %v (%s), before they count as slow at %v; lower slow_call",
			r, limit, cite(bound.placeOf(limit)), b.SlowCall)
	}
	if b.FailureRatio == 0 && b.FailureCount == 0 && b.ConsecutiveFailures == 0 && b.SlowCall == 0 {
		place := r.place("breaker", func(w *policy.Rule) bool { return w.Breaker != nil })
		c.find(Breaker, place, "the breaker can never open, as each of its conditions is off; turn one on, or write `breaker: off`")
	}
}
