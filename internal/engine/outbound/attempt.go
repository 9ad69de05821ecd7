package outbound

import (
	"context"
	"time"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/concurrency"
	"github.com/spillway/spillway/internal/deadline"
	"github.com/spillway/spillway/internal/engine/pipeline"
	"github.com/spillway/spillway/internal/engine/ratelimit"
	"github.com/spillway/spillway/observe"
)

// attempt is one sending of an outbound call.
type attempt struct {
	permit permit
	// bound says whose time limit it runs under.
	bound classify.Bound

	// ctx is its context, which the others end. Each may be nil.
	ctx      context.Context
	stop     context.CancelFunc
	backstop *deadline.Lazy
	watchdog *deadline.Watchdog
}

// admitAttempt takes the permit for one attempt, and queues for it only if it may.
// It allocates nothing but a rejection.
func (c *callState) admitAttempt(a *attempt, now time.Duration, mayQueue bool) *contract.Rejection {
	if c.Call.Ctx.Err() != nil || c.due-now < deadline.Least/2 {
		return c.Rejection(observe.DeadlineTooShort, 0)
	}
	due := c.due
	if !mayQueue {
		due = now
	}
	p := &a.permit
	p.Start = now

	var buffer [pipeline.UsualLimits]ratelimit.Reservation
	var held []ratelimit.Reservation
	rejection := c.checkPushback(now)
	if rejection == nil {
		rejection = c.checkBreaker(p, due)
	}
	if rejection == nil {
		held, rejection = c.Reserve(&p.Permit, due, buffer[:0])
	}
	if rejection == nil {
		rejection = c.EnterBulkhead(&p.Permit)
	}
	if rejection == nil {
		rejection = c.checkRoom(p, mayQueue)
	}
	c.SettleLimits(held, now, rejection)
	if rejection != nil {
		c.endPermit(p, p.Start)
	}
	return rejection
}

// try makes an admitted attempt, hedged if the rule says so.
func (x *outbound[Q, A]) try(a *attempt, reply *contract.Reply[A]) {
	returned := false
	defer func() {
		if !returned {
			x.end(&classify.Panicked, x.Now())
		}
	}()
	if x.Plan.Rule.Hedge == nil || !x.hedge(a, reply) {
		var told contract.Attempt
		x.prepare(a, &told)
		x.send(a, &told, reply)
	}
	returned = true
}

// prepare gives an attempt its context, and works out what to tell the peer.
func (x *outbound[Q, A]) prepare(a *attempt, told *contract.Attempt) {
	rule := x.Plan.Rule
	*told = contract.Attempt{
		Retry: x.attempts, Key: x.idempotencyKey, Keeping: x.keeping, Scrub: x.scrub, Unsent: rule.Retry.Unsent == config.On,
		Judged: true, Places: x.places,
	}
	x.attempts++
	told.Reconnect = rule.AttemptTimeout > 0 && x.Plan.Target.Silence.Replace(a.permit.Start)
	told.Recoverable = x.Call.RPC && (x.idempotent() && x.repeatable() || rule.Fallback != nil || x.Call.HasDefault)
	if x.servesRetry() {
		told.Retry = 1
	}
	if rule.Propagate == config.On {
		told.Priority, told.Caller = x.priority, x.Plan.Policy.Service
	}
	x.limitTime(x.below, a, told)
}

// limitTime gives an attempt the call's deadline, which the peer is told. The wait
// for an answer may have a shorter limit: attempt_timeout, or the backstop. If the
// call can outlive its answer, that is a local timer, so that no deadline ever lifts.
func (c *callState) limitTime(parent context.Context, a *attempt, told *contract.Attempt) {
	start, outlives := a.permit.Start, c.Call.Outlives || c.Call.Stream
	due, wait := c.due, c.backstop()
	a.ctx, a.bound = parent, c.bound
	if timeout := c.Plan.Rule.AttemptTimeout; timeout > 0 && timeout < due-start {
		wait, a.bound = timeout, classify.AttemptTimeout
		if !outlives {
			due, wait = start+timeout, 0
		}
	}

	if due != deadline.Never {
		told.Timeout = due - start
		a.ctx, a.stop = context.WithDeadline(parent, c.engine.Clock.Wall(start).Add(told.Timeout))
	}
	switch {
	case wait == 0:
	case outlives:
		a.watchdog = deadline.Watch(a.ctx, wait)
		a.ctx = a.watchdog
		if a.bound != classify.AttemptTimeout {
			told.Clock = a.watchdog
		}
	default:
		a.backstop = deadline.Hidden(parent, c.engine.Clock.Wall(start).Add(wait))
		a.ctx = a.backstop
	}
}

// send makes the attempt and judges its reply. Unless that is a healthy one that
// goes on, the permit gets its outcome here.
func (x *outbound[Q, A]) send(a *attempt, told *contract.Attempt, reply *contract.Reply[A]) {
	p, returned := &a.permit, false
	defer func() {
		if !returned { // A panic is the program's fault, not the dependency's.
			x.endPermit(p, x.Now())
			a.cancel()
		}
	}()
	if x.Plan.Rule.Fault == nil || !x.inject(a, told, reply) {
		x.sendInScope(a.ctx, told, reply)
		x.moveOn(a, told, reply)
		if x.engine.spool != nil && !reply.Unsigned && replayOf(x.Call.Ctx) == nil { // A worker has other code below it.
			x.Plan.Target.ReadBelow.Ran()
		}
	}
	if a.watchdog != nil {
		a.watchdog.Disarm()
	}
	p.answered, p.unreachable = x.Now(), reply.Unreachable || reply.Result.Unsent

	blame := x.judgeReply(a, &reply.Result, &reply.Err, reply.CallersFault)
	excused := x.noteReplica(p, reply, blame)
	if excused {
		blame = classify.Unclear
		p.Load.Release(p.answered, concurrency.Ignored)
	} else {
		x.leaveRoom(p, &reply.Result)
	}
	x.rememberLimit(p, &reply.Result)
	if a.bound == classify.AttemptTimeout {
		x.Plan.Target.Silence.Record(p.Start, p.answered, &reply.Result)
	}
	if !excused && !reply.Unanswered {
		x.learn(p, &reply.Result, blame)
	}
	// A body or a stream can still fail, so it counts when it ends. Only a probe
	// cannot wait that long.
	if !reply.Open || blame != classify.Healthy || p.ticket.Probe() && !reply.Unanswered {
		x.record(p, blame, p.answered)
	}
	returned = true
}

// sendInScope gives the program's own code a scope, if it needs one: the calls that
// it makes inherit the rule's priority, and their retries must not multiply ours.
func (x *outbound[Q, A]) sendInScope(ctx context.Context, told *contract.Attempt, reply *contract.Reply[A]) {
	rule := x.Plan.Rule
	if !x.Call.Program || rule.Priority == 0 && (rule.Retry.Attempts <= 1 || !x.idempotent()) {
		*reply = x.transport.Send(ctx, x.request, *told)
		return
	}
	passed := x.inherited
	passed.Priority, passed.IsRetry = x.priority, told.Retry > 0
	inner := pipeline.NewScope(ctx, passed)
	defer inner.End()
	*reply = x.transport.Send(inner, x.request, *told)
	if reply.Err != nil && inner.Has(pipeline.RetriesSpent) {
		reply.Result.Stop = true
	}
}

// cancel ends the attempt's context.
func (a *attempt) cancel() {
	if a.watchdog != nil {
		a.watchdog.Cancel()
	}
	if a.backstop != nil {
		a.backstop.Cancel()
	}
	if a.stop != nil {
		a.stop()
	}
}
