package policy

import (
	"time"

	"github.com/spillway/spillway/internal/deadline"
)

// never is the deadline of a call that has none.
const never = time.Duration(1<<63 - 1)

// permit runs the steps that both directions share: the limits, any wait for
// them, and the bulkhead. A refusal gives back all that was taken. Otherwise
// now has moved on by the wait, and seated says that the call holds a place in
// a bulkhead.
func (r *request) permit(now *time.Duration, due time.Duration, receipts []receipt) (_ []receipt, seated bool, _ *Rejection) {
	var wait time.Duration
	if len(r.limits) > 0 {
		// Queueing must leave the call time enough to succeed.
		cost, patience := r.cost(), due-*now-deadline.Least-2*r.latency.Usual()
		for i := range r.limits {
			if r.limits[i].shadow && r.wouldRefuse {
				continue
			}
			receipts = append(receipts, receipt{})
			earlier, taken := receipts[:len(receipts)-1], &receipts[len(receipts)-1]
			r.prepare(taken, &r.limits[i], cost)
			switch verdict := r.take(taken, *now, patience); {
			case !verdict.OK && taken.limit.shadow:
				r.shadowed(RateLimited, verdict.Wait)
				receipts = r.refundShadowed(earlier, *now)
			case !verdict.OK:
				r.refund(earlier, *now)
				rejection := r.rejection(RateLimited, verdict.Wait)
				rejection.Rate = taken.allowance.rate
				r.foresee(rejection, r.limits[i+1:], cost, *now, patience)
				return nil, false, rejection
			case !taken.limit.shadow:
				wait = max(wait, verdict.Wait)
			}
		}
	}

	taken := *now
	if wait > 0 {
		r.counts.waiting.Add(1)
		waited := sleep(r.ctx, wait)
		r.counts.waiting.Add(-1)
		if *now = r.engine.now(); !waited {
			r.refund(receipts, taken)
			return nil, false, r.rejection(DeadlineTooShort, 0)
		}
	}

	if r.bulkhead == nil || r.rule.shadow && r.wouldRefuse {
		return receipts, false, nil
	}
	if r.bulkhead.Enter(r.rule.Bulkhead.Max) {
		return receipts, true, nil
	}
	// A place should come free in about the time that a call takes.
	wait = min(max(r.latency.Usual(), 25*time.Millisecond), time.Second)
	if rejection := r.refuse(r.rule.shadow, BulkheadFull, wait); rejection != nil {
		r.refund(receipts, taken)
		return nil, false, rejection
	}
	return r.refundShadowed(receipts, taken), false, nil
}

// foresee lengthens a rejection's wait to that of any local limit which the call
// did not reach, and which would refuse it for longer.
func (r *request) foresee(rejection *Rejection, rest []boundLimit, cost int, now, patience time.Duration) {
	for i := range rest {
		if rest[i].shadow || rest[i].cluster || rejection.RetryAfter == 0 {
			continue
		}
		var t receipt
		r.prepare(&t, &rest[i], cost)
		var wait time.Duration
		if claim := t.claim(&t.allowance.spec, now, patience); t.key != 0 {
			wait = r.engine.keys.Peek(t.key, claim)
		} else {
			wait = t.limit.state.Peek(claim)
		}
		if wait > rejection.RetryAfter {
			rejection.RetryAfter, rejection.Rate = wait, t.allowance.rate
		}
	}
}
