package policy

import (
	"cmp"
	"context"
	"time"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/deadline"
	"github.com/spillway/spillway/internal/retry"
)

// outbound is the part of a call's progress that is the same for all carriers.
type outbound struct {
	request
	// below is the parent of each attempt's context.
	below context.Context
	// key is the idempotency key of a write that may be queued.
	key string
	// whole is the deadline of a body or a stream. It is later than due if the
	// call being served has only until then to begin its answer.
	whole time.Duration
	// attempts counts those begun.
	attempts int
	// waited is set once the call has waited for another, so that began is old.
	waited bool
	// keeping is set if the answer may be kept.
	keeping bool
	scrub   Scrub
}

// exchange is one outbound call.
type exchange[Q, A any] struct {
	outbound
	payload Q
	carrier Carrier[Q, A]
}

// Send runs the outbound pipeline, which every kind of call shares:
//
//	fallback( switch → deadline → retry or hedge( throttle → breaker →
//		limits → bulkhead → attempt timeout → injected fault → send ) )
func Send[Q, A any](ctx context.Context, e *Engine, call *Call, request Q, carrier Carrier[Q, A]) (reply Reply[A]) {
	var x exchange[Q, A]
	if x.plan, x.pattern = e.planFor(Outbound, call); x.exempt {
		return carrier.Send(ctx, request, Attempt{})
	}
	x.began, x.stream, x.serving = e.now(), call.Stream, scopeOf(ctx)
	x.ctx, x.below, x.carrier = ctx, ctx, carrier
	x.call = *call
	x.payload = request
	x.terms = x.serving.terms()
	x.priority = cmp.Or(x.rule.Priority, x.priority, Normal)
	x.scrub = x.scrubbed()

	if x.rule.Fallback != nil || x.rule.Collapse == On {
		x.degrade(&reply)
	} else {
		x.protect(&reply)
		x.standIn(&reply, nil)
	}
	if x.policy.keepsAnswers && call.Protocol == HTTP && reply.Result.Class == classify.Success && !x.reads() {
		e.answers.Invalidate(x.resource())
	}
	return reply
}

// protect is the pipeline inside the fallback.
func (x *exchange[Q, A]) protect(reply *Reply[A]) {
	var a attempt
	rejection := x.checkSwitch()
	if rejection == nil {
		rejection = x.setDeadline()
	}
	if rejection == nil {
		now := x.began
		if x.waited {
			now = x.engine.now()
		}
		rejection = x.admit(&a, now, true)
	}
	if rejection != nil {
		x.refused(reply, rejection)
		return
	}
	x.counts.inFlight.Add(1)
	if budget := x.rule.Retry.Budget; budget > 0 {
		x.target.budget.Earn(float64(budget), x.began)
	}
	x.try(&a, reply)
	x.persist(&a, reply)
}

// setDeadline gives the call what its caller has left less a reserve, capped
// by the rule's timeout.
func (o *outbound) setDeadline() *Rejection {
	at, bounded := o.ctx.Deadline()
	left := o.share(at, bounded)
	whole := left
	if watchdog := o.serving.watchdog(); watchdog != nil && o.lingers() {
		if later, bounded, lifts := watchdog.Beyond(at); lifts {
			whole = o.share(later, bounded)
		}
	}
	if o.call.HasTimeout {
		left, whole = min(left, o.call.Timeout), min(whole, o.call.Timeout)
	}
	if left < deadline.Least {
		return o.rejection(DeadlineTooShort, 0)
	}
	timeout := o.rule.Timeout
	if timeout == 0 && !bounded && !o.lingers() {
		timeout = deadline.Default
	}
	if timeout > 0 {
		o.own = timeout <= left
		left, whole = min(left, timeout), min(whole, timeout)
	}
	o.due, o.whole = o.began+left, o.began+whole
	return nil
}

func (o *outbound) share(at time.Time, bounded bool) time.Duration {
	if !bounded {
		return never - o.began
	}
	return min(never-o.began, deadline.Share(at.Sub(o.engine.wall(o.began))))
}

// lingers reports whether the call may go on after its answer has begun.
func (o *outbound) lingers() bool { return o.call.Protocol == HTTP || o.call.Stream }

func (x *exchange[Q, A]) refused(reply *Reply[A], rejection *Rejection) {
	if x.cancelled() {
		reply.Err, reply.Result = context.Canceled, classify.Error(context.Canceled)
		x.reportEnded(&reply.Result, x.engine.now())
		return
	}
	reply.Err, reply.Rejection = rejection, rejection
	reply.Result = classify.Result{Class: classify.Ignored, Status: classify.NoStatus}
	x.spendRetries()
	x.reportRejected(rejection)
}

// persist is the one retry loop. It takes the reply to attempt a, and tries
// again until there is a reply for the caller. That is always a real one: the
// last is held, body and all, until the next attempt has been admitted.
func (x *exchange[Q, A]) persist(a *attempt, reply *Reply[A]) {
	for reply.Result.Retry || reply.Result.Stop {
		wait, ok := x.nextWait(&reply.Result, a.ended)
		if !ok {
			break
		}
		x.release(a)
		var next attempt
		if !sleep(x.ctx, wait) {
			x.discard(a, reply)
			*reply = Reply[A]{Err: x.ctx.Err(), Result: classify.Error(x.ctx.Err())}
			break
		}
		if !x.readmit(&next, x.engine.now(), true) {
			x.spendRetries()
			break
		}
		x.counts.retries.Add(1)
		x.emit(Event{Kind: EventRetry, Attempt: x.attempts, Status: reply.Result.Status, Duration: wait})
		x.discard(a, reply)
		*a = next
		x.try(a, reply)
	}

	if x.attempts > 1 && reply.Result.Class != classify.Success {
		x.spendRetries()
	}
	if reply.Open {
		x.stream = x.stream || reply.Stream
		reply.Lease = x.lease(a, &reply.Result)
		return
	}
	x.release(a)
	a.cancel()
	x.end(&reply.Result, a.ended)
}

// nextWait decides whether a failed attempt gets another, and when.
func (o *outbound) nextWait(result *classify.Result, now time.Duration) (time.Duration, bool) {
	settings := o.rule.Retry
	if result.Stop {
		o.spendRetries()
		return 0, false
	}
	safe := o.idempotent() || result.Unsent && settings.Unsent == On
	if !safe || !o.repeatable() || o.attempts >= settings.Attempts {
		return 0, false
	}
	wait := retry.Backoff(settings.Backoff, settings.MaxBackoff, o.attempts)
	if result.HasWait {
		wait = max(result.Wait, wait)
	}
	if wait > retry.MaxWait || now+wait > o.due-deadline.Least || !o.afford(now) {
		o.spendRetries()
		return 0, false
	}
	return wait, true
}

func (o *outbound) idempotent() bool {
	if o.call.Idempotent || o.rule.Idempotent != 0 {
		return o.rule.Idempotent != Off
	}
	return o.safety >= classify.Idempotent || o.rule.Reads == On
}

// repeatable reports whether the call can be sent again, and is not itself
// serving a retry.
func (o *outbound) repeatable() bool { return !o.call.Once && !o.isRetry }

func (o *outbound) afford(now time.Duration) bool {
	return o.rule.Retry.Budget == Off || o.target.budget.Spend(now)
}

// readmit admits an attempt that the budget has paid for, or else pays that back.
func (o *outbound) readmit(a *attempt, now time.Duration, mayQueue bool) bool {
	admitted := o.admit(a, now, mayQueue) == nil
	if !admitted && o.rule.Retry.Budget != Off {
		o.target.budget.Earn(1, now)
	}
	return admitted
}

// spendRetries has the call being served tell its own caller not to retry.
func (p *progress) spendRetries() {
	if p.serving != nil {
		p.serving.spent.Store(true)
	}
}

func (x *exchange[Q, A]) discard(a *attempt, reply *Reply[A]) {
	if reply.Err == nil {
		x.carrier.Discard(reply.Answer)
	}
	a.cancel()
}

func (p *progress) end(result *classify.Result, now time.Duration) {
	p.counts.inFlight.Add(-1)
	p.reportEnded(result, now)
}
