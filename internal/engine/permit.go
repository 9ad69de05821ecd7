package engine

import (
	"time"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/balance"
	"github.com/spillway/spillway/internal/breaker"
	"github.com/spillway/spillway/internal/concurrency"
	"github.com/spillway/spillway/internal/deadline"
	"github.com/spillway/spillway/internal/engine/ratelimit"
	"github.com/spillway/spillway/internal/retry/holdback"
	"github.com/spillway/spillway/observe"
)

// permit is all that an inbound call, or one attempt of an outbound call, holds
// while it runs. It is ended once, with its outcome and latency.
type permit struct {
	// start is when it was granted, and answered when its reply came.
	start, answered time.Duration
	// bulkhead is nil unless it holds a place in one.
	bulkhead    *concurrency.Bulkhead
	bulkheadKey concurrency.Key
	// load is its place under the concurrency limit, until its answer begins.
	load    concurrency.Permit
	ticket  breaker.Permit
	replica *balance.Ticket
	// held is the provider's rate limit that it went under, if any.
	held *holdback.Limit
	// blame is the outcome, and recorded is set once the breaker has heard it. That
	// can be ahead of the end, since a body may go on long after its answer.
	blame           classify.Blame
	recorded, ended bool
	// unreachable is set if its attempt found no connection to the target.
	unreachable bool
	// retry is set for any attempt but the first, and retryable for a first that may be repeated.
	retry, retryable bool
}

// record gives a permit its outcome. Only the first counts.
func (c *callState) record(p *permit, blame classify.Blame, now time.Duration) {
	if p.recorded {
		return
	}
	p.recorded, p.blame = true, blame
	c.tellBreaker(p, now)
}

// endPermit gives back all that a permit holds. One with no outcome yet says nothing
// of the dependency.
func (c *callState) endPermit(p *permit, now time.Duration) {
	c.record(p, classify.Unclear, now)
	p.load.Release(now, concurrency.Ignored)
	c.dropReplica(p, now)
	p.release()
}

func (p *permit) release() {
	if !p.ended && p.bulkhead != nil {
		p.bulkhead.Leave(p.bulkheadKey)
	}
	p.ended = true
}

// usualLimits is how many reservations a call has room for without allocating.
const usualLimits = 4

// reserve takes the call's cost from its rate limits, and queues for them as long
// as that leaves it time to succeed by due. It moves p.start on by that wait.
func (c *callState) reserve(p *permit, due time.Duration, held []ratelimit.Reservation) ([]ratelimit.Reservation, *contract.Rejection) {
	if len(c.plan.Limits) == 0 {
		return nil, nil
	}
	held, decision := c.engine.meters.Reserve(&c.call, c.plan.Limits, ratelimit.Demand{
		Now: p.start, Patience: due - p.start - deadline.Least - 2*c.endpoint.Latency.Usual(),
		RuleCost: c.plan.Rule.Cost, Shadowed: c.wouldRefuse,
	}, held)
	if decision.Shadowed {
		c.reportShadowed(observe.RateLimited, decision.ShadowWait)
	}
	if decision.Refused {
		rejection := c.rejection(observe.RateLimited, decision.Wait)
		rejection.Rate = decision.Rate
		return nil, rejection
	}
	if decision.Wait > 0 && !c.wait(p, decision.Wait) {
		return held, c.rejection(observe.DeadlineTooShort, 0)
	}
	return held, nil
}

// wait queues the call for so long, and reports false if its context ends first.
func (c *callState) wait(p *permit, wait time.Duration) bool {
	c.counts().Waiting.Add(1)
	defer c.counts().Waiting.Add(-1)
	waited := deadline.Sleep(c.call.Ctx, wait)
	p.start = c.now()
	return waited
}

// A call that finds its bulkhead full is told to come back in about the time that a
// call takes, within these bounds.
const leastBulkheadWait, mostBulkheadWait = 25 * time.Millisecond, time.Second

func (c *callState) enterBulkhead(p *permit) *contract.Rejection {
	rule, b := c.plan.Rule, c.plan.Bulkhead
	if b == nil || rule.Shadow && c.wouldRefuse || c.sharesPlaceIn(b) {
		return nil
	}
	if key := c.bulkheadKey(); b.Enter(key, rule.Bulkhead.Max) {
		p.bulkhead, p.bulkheadKey = b, key
		return nil
	}
	return c.refuse(rule.Shadow, observe.BulkheadFull, min(max(c.endpoint.Latency.Usual(), leastBulkheadWait), mostBulkheadWait))
}

// settleLimits spends what was reserved at the given time, or gives it back if the
// call was refused, or would have been.
func (c *callState) settleLimits(held []ratelimit.Reservation, at time.Duration, rejection *contract.Rejection) {
	switch {
	case rejection != nil:
		c.engine.meters.Refund(held, at)
	case c.wouldRefuse:
		ratelimit.Commit(c.engine.meters.RefundShadowed(held, at))
	default:
		ratelimit.Commit(held)
	}
}
