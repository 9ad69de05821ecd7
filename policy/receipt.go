package policy

import (
	"cmp"
	"hash/maphash"
	"slices"
	"time"

	"github.com/spillway/spillway/internal/limit"
)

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

func (r *request) cost() int {
	cost := max(r.call.Cost, 0)
	if cost == 0 && r.engine.cost != nil {
		cost = max(r.engine.cost(r.ctx, r.call), 0)
	}
	return cmp.Or(cost, r.rule.Cost, 1)
}

// prepare works out what a call would take from a limit, and under which key.
func (r *request) prepare(t *receipt, l *boundLimit, cost int) {
	t.limit, t.allowance, t.cost = l, l.allowance, cost
	if l.tiers != nil {
		t.allowance = cmp.Or(r.tier(l.rateLimit), l.allowance)
	}
	if len(l.keys) > 0 || t.allowance.tier != "" {
		var buffer [128]byte
		key := r.appendKey(buffer[:0], l.rateLimit, t.allowance)
		t.key = max(maphash.Bytes(r.engine.seed, key)^l.seed, 1)
		if l.cluster {
			t.text = string(key)
		}
	}
}

func (t *receipt) claim(spec *limit.Spec, now, patience time.Duration) limit.Claim {
	return limit.Claim{Spec: spec, Now: now, Cost: t.cost, Patience: max(min(spec.MaxWait, patience), 0)}
}

func (r *request) take(t *receipt, now, patience time.Duration) limit.Verdict {
	l, spec := t.limit, &t.allowance.spec
	if l.cluster {
		var verdict limit.Verdict
		if verdict, spec = r.takeShared(t, now); spec == nil {
			return verdict
		}
	}

	claim := t.claim(spec, now, patience)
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

// refundShadowed does for limits in shadow mode what a refusal would have done,
// and returns the other receipts.
func (r *request) refundShadowed(receipts []receipt, at time.Duration) []receipt {
	for i := range receipts {
		if receipts[i].limit.shadow {
			r.refund(receipts[i:i+1], at)
		}
	}
	return slices.DeleteFunc(receipts, func(t receipt) bool { return t.limit.shadow })
}

// countSpent waits until nothing can be given back, since counts only grow.
func countSpent(receipts []receipt) {
	for i := range receipts {
		receipts[i].limit.state.spent.Add(uint64(receipts[i].cost))
	}
}
