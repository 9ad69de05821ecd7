// Package outbound is the pipeline of the calls that a program makes.
package outbound

import (
	"cmp"
	"context"
	"time"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/balance"
	"github.com/spillway/spillway/internal/deadline"
	"github.com/spillway/spillway/internal/engine/pipeline"
	"github.com/spillway/spillway/observe"
)

// outbound is one outbound call, across its attempts.
type outbound[Q, A any] struct {
	callState
	request   Q
	transport contract.Transport[Q, A]

	// inherited is what the call being served propagates.
	inherited pipeline.Propagated
	scrub     contract.Scrub
	// below is the parent of each attempt's context.
	below context.Context
	// idempotencyKey is set for a write that may be queued.
	idempotencyKey string
	// places is where the call may go and where it has been, once that matters.
	places *balance.Plan
	// attempts counts those begun.
	attempts int
	// doubt is the first failure of a write that may have been applied all the same, or nil.
	doubt *contract.Reply[A]
	// followed is set once the call has waited for another, so that began is old.
	followed bool
	// keeping is set if the answer may be kept.
	keeping bool
}

// Send runs the outbound pipeline, which every kind of call shares:
//
//	fallback( switch → deadline → retry or hedge( hold-back → pushback → breaker →
//		rate limits → bulkhead → concurrency limit → attempt timeout → injected fault → replica → send ) )
func Send[Q, A any](ctx context.Context, e *Env, call *contract.Call, request Q, transport contract.Transport[Q, A]) (reply contract.Reply[A]) {
	var x outbound[Q, A]
	x.engine = e
	x.Begin(ctx, &e.Env, config.Outbound, call)
	x.serving = pipeline.ScopeOf(ctx)
	x.inherited = x.serving.Read()
	x.scrub = x.inherited.CopiedIn(&x.Call)
	if x.Plan.Rule.ThirdParty == config.On {
		x.scrub = contract.Scrub{Priority: true, Caller: true, Rest: true}
	}
	if x.Plan.Exempt {
		reply = transport.Send(ctx, request, contract.Attempt{Scrub: x.scrub})
		x.noteWrite(&reply)
		return reply
	}
	rule := x.Plan.Rule
	x.request, x.transport, x.below = request, transport, ctx
	if e.spool != nil && !call.Program {
		x.below = x.Plan.Target.ReadBelow.Watch(ctx)
	}
	x.priority = cmp.Or(rule.Priority, pipeline.ProgramPriority(ctx), x.inherited.Priority, config.Normal)
	if rule.Propagate == config.On {
		x.scrub = contract.Scrub{Priority: true, Caller: true}
	}

	switch {
	case e.Queues != nil && x.goBehind(&reply):
	case rule.Fallback != nil || rule.Collapse == config.On || call.HasDefault:
		x.withFallback(&reply)
	default:
		x.protect(&reply)
	}
	x.noteWrite(&reply)
	return reply
}

// protect is the pipeline inside the fallback.
func (x *outbound[Q, A]) protect(reply *contract.Reply[A]) {
	var a attempt
	now := x.Began
	if x.followed {
		now = x.Now()
	}
	rejection := x.CheckSwitch()
	if rejection == nil {
		rejection = x.setDeadline()
	}
	if rejection == nil {
		now, rejection = x.holdBack(&a.permit, now)
	}
	if rejection == nil {
		a.permit.retryable = x.Plan.Rule.Retry.Attempts > 1 && x.idempotent() && x.repeatable()
		rejection = x.admitAttempt(&a, now, true)
	}
	if rejection != nil {
		x.refuseOutbound(reply, rejection)
		return
	}
	x.Counts().InFlight.Add(1)
	x.earnRetries()
	x.planPlaces()
	x.try(&a, reply)
	x.retry(&a, reply)
}

// setDeadline gives the call what its caller has left less a reserve, capped
// by the rule's timeout.
func (c *callState) setDeadline() *contract.Rejection {
	left := deadline.Never - c.Began
	if at, ok := c.Call.Ctx.Deadline(); ok {
		left, c.bound = min(left, deadline.Share(at.Sub(c.engine.Clock.Wall(c.Began)))), classify.CallersDeadline
	}
	if c.Call.HasTimeout && c.Call.Timeout < left {
		left, c.bound = c.Call.Timeout, classify.CallersDeadline
	}
	if left < deadline.Least {
		return c.Rejection(observe.DeadlineTooShort, 0)
	}
	if timeout := c.Plan.Rule.Timeout; timeout > 0 && timeout <= left {
		left, c.bound = timeout, classify.RuleTimeout
	}
	c.due = c.Began + left
	return nil
}

// backstop returns how long a call with no deadline waits for an answer, or 0 if
// it has a deadline or may wait for ever.
func (c *callState) backstop() time.Duration {
	if c.due != deadline.Never || c.Plan.Rule.Timeout == config.Off || c.Call.SelfBounded {
		return 0
	}
	return deadline.Backstop(c.Endpoint.Tail.Answers(), c.Endpoint.Tail.Slowest())
}

func (x *outbound[Q, A]) refuseOutbound(reply *contract.Reply[A], rejection *contract.Rejection) {
	if x.Cancelled() {
		*reply = failedWith[A](context.Canceled)
		x.ReportEnded(&reply.Result, x.Now())
		return
	}
	reply.Err, reply.Rejection = rejection, rejection
	reply.Result = classify.Result{Class: classify.Ignored, Status: classify.NoStatus}
	x.serving.Mark(pipeline.RetriesSpent | pipeline.RefusedDownstream)
	x.ReportRejected(rejection)
}

// finish ends a call with the reply to its last attempt, or hands it over to the
// body or stream that goes on.
func (x *outbound[Q, A]) finish(a *attempt, reply *contract.Reply[A]) {
	if x.attempts > 1 && reply.Result.Class != classify.Success {
		x.serving.Mark(pipeline.RetriesSpent)
	}
	if reply.Result.Class != classify.Success && reply.Result.Refused() {
		x.serving.Mark(pipeline.RefusedDownstream)
	}
	if reply.Open {
		reply.Permit = x.keepOpen(a, reply)
		return
	}
	x.endPermit(&a.permit, a.permit.answered)
	a.cancel()
	x.end(&reply.Result, a.permit.answered)
}

func (c *callState) end(result *classify.Result, now time.Duration) {
	c.Counts().InFlight.Add(-1)
	c.ReportEnded(result, now)
}

func failedWith[A any](err error) contract.Reply[A] {
	return contract.Reply[A]{Err: err, Result: classify.Error(err)}
}
