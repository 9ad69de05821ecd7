package policy

import (
	"cmp"
	"hash/maphash"
	"math"
	"time"

	"github.com/spillway/spillway/internal/deadline"
	"github.com/spillway/spillway/internal/limit"
)

// never is the deadline of a call that has none.
const never = time.Duration(1<<63 - 1)

// receipt is what a call took from one limit, in case it must be given back.
type receipt struct {
	limit     *boundLimit
	allowance *allowance
	// key is the hash of a key in the engine's table, or 0.
	key uint64
	// text is a cluster limit's key, and stored is set if the store granted it.
	text   string
	stored bool
	cost   int
}

// permit runs the steps that both directions share: the limits, any wait for
// them, and the bulkhead. A refusal gives back all that was taken. Otherwise
// the caller holds a place in the bulkhead if there is one, and now has moved
// on by the wait.
func (r *request) permit(now *time.Duration, due time.Duration, receipts []receipt) ([]receipt, *Rejection) {
	var wait time.Duration
	if len(r.limits) > 0 {
		// Queueing must leave the call time enough to succeed.
		cost, patience := r.cost(), due-*now-deadline.Least-2*r.latency.Usual()
		for i := range r.limits {
			receipts = append(receipts, receipt{})
			earlier, taken := receipts[:len(receipts)-1], &receipts[len(receipts)-1]
			taken.limit, taken.allowance, taken.cost = &r.limits[i], r.limits[i].allowance, cost
			switch verdict := r.take(taken, *now, patience); {
			case verdict.OK:
				taken.limit.state.spent.Add(uint64(taken.cost))
				if !taken.limit.shadow {
					wait = max(wait, verdict.Wait)
				}
			case taken.limit.shadow:
				receipts = earlier
				r.shadowed(RateLimited, verdict.Wait)
			default:
				r.refund(earlier, *now)
				rejection := r.rejection(RateLimited, verdict.Wait)
				rejection.Rate = taken.allowance.rate
				return nil, rejection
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
			return nil, r.rejection(DeadlineTooShort, 0)
		}
	}

	if r.bulkhead != nil && !r.bulkhead.Enter(r.rule.Bulkhead.Max) {
		// A place should come free in about the time that a call takes.
		wait := min(max(r.latency.Usual(), 25*time.Millisecond), time.Second)
		if rejection := r.refuse(r.rule.shadow, BulkheadFull, wait); rejection != nil {
			r.refund(receipts, taken)
			return nil, rejection
		}
		r.bulkhead.Enter(math.MaxInt)
	}
	return receipts, nil
}

func (p *plan) leaveBulkhead() {
	if p.bulkhead != nil {
		p.bulkhead.Leave()
	}
}

func (r *request) cost() int {
	cost := max(r.call.Cost, 0)
	if cost == 0 && r.engine.cost != nil {
		cost = max(r.engine.cost(r.ctx, r.call), 0)
	}
	return cmp.Or(cost, r.rule.Cost, 1)
}

func (r *request) take(t *receipt, now time.Duration, patience time.Duration) limit.Verdict {
	l := t.limit
	if l.tiers != nil {
		t.allowance = cmp.Or(l.tiers[r.value(l.tierKey)], t.allowance)
	}
	if len(l.keys) > 0 || t.allowance.tier != "" {
		var buffer [128]byte
		key := r.appendKey(buffer[:0], l.rateLimit, t.allowance)
		t.key = max(maphash.Bytes(r.engine.seed, key)^l.seed, 1)
		if l.cluster {
			t.text = string(key)
		}
	}
	spec := &t.allowance.spec
	if l.cluster {
		var verdict limit.Verdict
		if verdict, spec = r.takeShared(t, now); spec == nil {
			return verdict
		}
	}

	claim := limit.Claim{Spec: spec, Now: now, Cost: t.cost, Patience: max(min(spec.MaxWait, patience), 0)}
	if t.key != 0 {
		if verdict, ok := r.engine.keys.Take(t.key, claim); ok {
			return verdict
		}
		t.key = 0
	}
	return l.state.Take(claim)
}

func (r *request) refund(receipts []receipt, at time.Duration) {
	for i := range receipts {
		t := &receipts[i]
		t.limit.state.spent.Add(-uint64(t.cost))
		switch {
		case t.stored:
			r.engine.store.Refund(t.quota(r.engine.wall(at)))
		case t.key != 0:
			r.engine.keys.Refund(t.key, t.cost, at)
		default:
			t.limit.state.Refund(t.cost, at)
		}
	}
}
