package pipeline

import (
	"time"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/internal/concurrency"
	"github.com/spillway/spillway/internal/deadline"
	"github.com/spillway/spillway/internal/engine/ratelimit"
	"github.com/spillway/spillway/observe"
)

// Permit is what an inbound call, or one attempt of an outbound call, holds while it runs.
type Permit struct {
	// Start is when it was granted.
	Start time.Duration
	// Load is its place under the concurrency limit, until its answer begins.
	Load concurrency.Permit
	// bulkhead is nil unless it holds a place in one.
	bulkhead    *concurrency.Bulkhead
	bulkheadKey concurrency.Key
	ended       bool
}

// Release gives back its place in a bulkhead, once.
func (p *Permit) Release() {
	if !p.ended && p.bulkhead != nil {
		p.bulkhead.Leave(p.bulkheadKey)
	}
	p.ended = true
}

// UsualLimits is how many reservations a call has room for without allocating.
const UsualLimits = 4

// Reserve takes the call's cost from its rate limits, and queues for them as long
// as that leaves it time to succeed by due. It moves p.Start on by that wait.
func (c *State) Reserve(p *Permit, due time.Duration, held []ratelimit.Reservation) ([]ratelimit.Reservation, *contract.Rejection) {
	if len(c.Plan.Limits) == 0 {
		return nil, nil
	}
	held, decision := c.Env.Meters.Reserve(&c.Call, c.Plan.Limits, ratelimit.Demand{
		Now: p.Start, Patience: due - p.Start - deadline.Least - 2*c.Endpoint.Latency.Usual(),
		RuleCost: c.Plan.Rule.Cost, Shadowed: c.wouldRefuse,
	}, held)
	if decision.Shadowed {
		c.ReportShadowed(observe.RateLimited, decision.ShadowWait)
	}
	if decision.Refused {
		rejection := c.Rejection(observe.RateLimited, decision.Wait)
		rejection.Rate = decision.Rate
		return nil, rejection
	}
	if decision.Wait > 0 && !c.Wait(p, decision.Wait) {
		return held, c.Rejection(observe.DeadlineTooShort, 0)
	}
	return held, nil
}

// Wait queues the call for so long, and reports false if its context ends first.
func (c *State) Wait(p *Permit, wait time.Duration) bool {
	c.Counts().Waiting.Add(1)
	defer c.Counts().Waiting.Add(-1)
	waited := deadline.Sleep(c.Call.Ctx, wait)
	p.Start = c.Now()
	return waited
}

// A call that finds its bulkhead full is told to come back in about the time that a
// call takes, within these bounds.
const leastBulkheadWait, mostBulkheadWait = 25 * time.Millisecond, time.Second

// EnterBulkhead takes a place in the rule's bulkhead, if it has one.
func (c *State) EnterBulkhead(p *Permit) *contract.Rejection {
	rule, b := c.Plan.Rule, c.Plan.Bulkhead
	if b == nil || rule.Shadow && c.wouldRefuse || c.sharesPlaceIn(b) {
		return nil
	}
	if key := c.bulkheadKey(); b.Enter(key, rule.Bulkhead.Max) {
		p.bulkhead, p.bulkheadKey = b, key
		return nil
	}
	return c.Refuse(rule.Shadow, observe.BulkheadFull, min(max(c.Endpoint.Latency.Usual(), leastBulkheadWait), mostBulkheadWait))
}

// SettleLimits spends what was reserved at the given time, or gives it back if the
// call was refused, or would have been.
func (c *State) SettleLimits(held []ratelimit.Reservation, at time.Duration, rejection *contract.Rejection) {
	switch {
	case rejection != nil:
		c.Env.Meters.Refund(held, at)
	case c.wouldRefuse:
		ratelimit.Commit(c.Env.Meters.RefundShadowed(held, at))
	default:
		ratelimit.Commit(held)
	}
}

// bulkheadKey names the call's part of its bulkhead.
func (c *State) bulkheadKey() concurrency.Key {
	keys := c.Plan.Load.BulkheadKeys
	if len(keys) == 0 {
		return 0
	}
	var name [UsualKey]byte
	return concurrency.KeyOf(c.Call.Append(name[:0], keys))
}

// Holder is an open call of any type.
type Holder interface{ Held() *Permit }

// sharesPlaceIn reports whether the call is part of one that holds a place in b.
// If it needed another, a bulkhead full of transactions would refuse all their statements.
func (c *State) sharesPlaceIn(b *concurrency.Bulkhead) bool {
	holder, ok := c.Call.Within.(Holder)
	return ok && holder.Held().bulkhead == b
}
