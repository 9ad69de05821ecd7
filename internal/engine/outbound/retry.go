package outbound

import (
	"time"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/deadline"
	"github.com/spillway/spillway/internal/engine/pipeline"
	"github.com/spillway/spillway/internal/retry"
	"github.com/spillway/spillway/observe"
)

// retry is the one retry loop. It takes the reply to attempt a, and tries again
// until there is a reply for the caller. That is always a real one: the last is
// held, body and all, until the next attempt has been admitted.
func (x *outbound[Q, A]) retry(a *attempt, reply *contract.Reply[A]) {
	for reply.Result.Retry || reply.Result.Stop {
		wait, ok := x.nextWait(&reply.Result, a.permit.answered)
		if !ok {
			break
		}
		x.endPermit(&a.permit, a.permit.answered)
		if !deadline.Sleep(x.Call.Ctx, wait) {
			x.discard(a, reply)
			*reply = failedWith[A](x.Call.Ctx.Err())
			break
		}
		var next attempt
		if !x.readmit(&next, x.Now(), true) {
			x.serving.Mark(pipeline.RetriesSpent)
			break
		}
		x.Counts().Retries.Add(1)
		x.Emit(observe.Event{Kind: observe.EventRetry, Attempt: x.attempts, Status: reply.Result.Status, Duration: wait})
		x.setAside(a, reply)
		x.avoid(&a.permit)
		*a = next
		x.try(a, reply)
		if reply.Result.Class == classify.Success && x.Plan.Rule.Retry.Budget == config.Auto {
			x.Plan.Target.Budget.Earn(1, a.permit.answered) // A retry that works is free.
		}
	}
	x.resolve(a, reply)
	x.finish(a, reply)
}

// setAside frees a failed attempt, and keeps its reply if that raises a doubt.
func (x *outbound[Q, A]) setAside(a *attempt, reply *contract.Reply[A]) {
	if x.doubt != nil || x.Plan.Reads() || !reply.Result.MayHaveApplied() {
		x.discard(a, reply)
		return
	}
	x.doubt = new(*reply)
	x.doubt.Open = false
	if discarder, ok := x.transport.(contract.Discarder[A]); ok && reply.Err == nil {
		x.doubt.Answer = discarder.Detach(reply.Answer, new(*a).cancel) // A copy keeps a off the heap.
	}
	a.cancel()
}

// resolve gives the caller the doubt, if the last reply would deny that the write happened:
// a 404 or 412 may be that write's own doing, and a 429 is not the whole truth.
func (x *outbound[Q, A]) resolve(a *attempt, reply *contract.Reply[A]) {
	if x.doubt != nil && reply.Result.Class != classify.Success && !reply.Result.MayHaveApplied() {
		x.record(&a.permit, classify.Healthy, a.permit.answered) // Any other outcome is recorded already.
		x.discard(a, reply)
		*reply = *x.doubt
	}
}

func (x *outbound[Q, A]) discard(a *attempt, reply *contract.Reply[A]) {
	x.discardAnswer(reply)
	a.cancel()
}

func (x *outbound[Q, A]) discardAnswer(reply *contract.Reply[A]) {
	if reply.Err != nil {
		return
	}
	if discarder, ok := x.transport.(contract.Discarder[A]); ok {
		discarder.Discard(reply.Answer)
	}
}

// nextWait decides whether a failed attempt gets another, and when.
func (x *outbound[Q, A]) nextWait(result *classify.Result, now time.Duration) (time.Duration, bool) {
	settings := x.Plan.Rule.Retry
	if result.Stop {
		x.serving.Mark(pipeline.RetriesSpent)
		return 0, false
	}
	safe := x.idempotent() || result.Unsent && settings.Unsent == config.On
	if !safe || !x.repeatable() || x.attempts >= settings.Attempts {
		return 0, false
	}
	wait := retry.Backoff(settings.Backoff, settings.MaxBackoff, x.attempts)
	if result.HasWait {
		wait = max(retry.Jitter(result.Wait, (x.due-now-result.Wait)/2), wait)
	}
	if wait > retry.MaxWait || now+wait > x.due-deadline.Least || !x.spendRetry(now) {
		x.serving.Mark(pipeline.RetriesSpent)
		return 0, false
	}
	return wait, true
}

func (c *callState) idempotent() bool {
	rule := c.Plan.Rule
	if c.Call.Idempotent || rule.Idempotent != 0 {
		return rule.Idempotent != config.Off
	}
	return c.Plan.State.Safety >= classify.Idempotent || rule.Reads == config.On
}

// repeatable reports whether the call can be sent again.
func (x *outbound[Q, A]) repeatable() bool { return !x.Call.Once && !x.servesRetry() }

// servesRetry reports whether the call is made for a retry that is still being served.
func (x *outbound[Q, A]) servesRetry() bool {
	return x.inherited.IsRetry && !x.serving.Has(pipeline.Served)
}

func (c *callState) earnRetries() {
	switch budget := c.Plan.Rule.Retry.Budget; budget {
	case config.Off:
	case config.Auto:
		c.Plan.Target.Budget.Earn(retry.DefaultRatio, c.Began)
	default:
		c.Plan.Target.Budget.Earn(float64(budget), c.Began)
	}
}

func (c *callState) spendRetry(now time.Duration) bool {
	return c.Plan.Rule.Retry.Budget == config.Off || c.Plan.Target.Budget.Spend(now)
}

// readmit admits an attempt that the budget has paid for, or else pays that back.
func (x *outbound[Q, A]) readmit(a *attempt, now time.Duration, mayQueue bool) bool {
	a.permit.retry = true
	var rejection *contract.Rejection
	if mayQueue {
		now, rejection = x.holdBack(&a.permit, now)
	}
	if rejection == nil {
		rejection = x.admitAttempt(a, now, mayQueue)
	}
	if rejection != nil && x.Plan.Rule.Retry.Budget != config.Off {
		x.Plan.Target.Budget.Earn(1, now)
	}
	return rejection == nil
}
