package policy

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/breaker"
	"github.com/spillway/spillway/internal/deadline"
)

// attempt is one sending of a call, and what it holds.
type attempt struct {
	start time.Duration
	// ended is when its reply came.
	ended  time.Duration
	ticket breaker.Ticket
	// inBulkhead and unsettled are cleared as each permit is given back.
	inBulkhead, unsettled bool
	// limited is set if attempt_timeout, and not the call's deadline, bounds it.
	limited bool
	// downloading is set once an HTTP response has begun.
	downloading bool

	ctx      context.Context
	stop     context.CancelFunc
	watchdog *deadline.Watchdog
}

// admit takes the permits for one attempt, and queues for a limit only if it
// may. It allocates nothing but a rejection.
func (o *outbound) admit(a *attempt, now time.Duration, mayQueue bool) *Rejection {
	if o.ctx.Err() != nil || o.due-now < deadline.Least/2 {
		return o.rejection(DeadlineTooShort, 0)
	}
	if o.rule.Throttle == On && !o.target.throttle.Allow(int(o.priority-Low), now) {
		if rejection := o.refuse(o.rule.shadow, Throttled, time.Second); rejection != nil {
			return rejection
		}
	}
	if o.breaks {
		var wait time.Duration
		allowed := false
		if o.rule.Breaker.Force != ForceOpen {
			a.ticket, wait, allowed = o.breaker.Allow(o.ctx, &o.rule.breaker, now, !o.stream)
			o.reportBreaker()
		}
		if !allowed {
			if rejection := o.refuse(o.rule.shadow, BreakerOpen, wait); rejection != nil {
				return rejection
			}
		}
	}
	a.unsettled = true
	due := o.due
	if !mayQueue {
		due = now
	}
	var buffer [4]receipt
	receipts, seated, rejection := o.permit(&now, due, buffer[:0])
	if rejection != nil {
		o.settle(a, now, breaker.Ignored)
		return rejection
	}
	countSpent(receipts)
	a.start, a.inBulkhead = now, seated
	return nil
}

// try makes an admitted attempt, hedged if the rule says so.
func (x *exchange[Q, A]) try(a *attempt, reply *Reply[A]) {
	returned := false
	defer func() {
		if !returned {
			x.end(&classify.Result{Class: classify.Failure, Status: classify.NoStatus}, x.engine.now())
		}
	}()
	if delay, ok := x.hedgeDelay(a); ok {
		x.race(a, reply, delay)
	} else {
		var told Attempt
		x.begin(x.below, a, &told)
		x.send(a, &told, reply)
	}
	returned = true
}

// begin gives an attempt its context, and works out what to tell the peer.
func (o *outbound) begin(parent context.Context, a *attempt, told *Attempt) {
	*told = Attempt{Retry: o.attempts, Key: o.key, Keeping: o.keeping, Scrub: o.scrub, Unsent: o.rule.Retry.Unsent == On}
	o.attempts++
	if o.isRetry {
		told.Retry = 1
	}
	if o.rule.Propagate == On {
		told.Priority, told.Caller = o.priority, o.policy.Service
	}

	// limit bounds the wait for the answer to begin, and end is for all of it.
	limit, end := o.due-a.start, o.whole
	if timeout := o.rule.AttemptTimeout; timeout > 0 && timeout < limit {
		if limit, a.limited = timeout, true; !o.lingers() {
			end = a.start + limit
		}
	}
	if a.ctx = parent; end != never {
		if told.Timeout = end - a.start; o.whole > o.due {
			parent = deadline.Hidden{Context: parent}
		}
		a.ctx, a.stop = context.WithDeadline(parent, o.engine.wall(a.start).Add(told.Timeout))
	}

	switch {
	case a.start+limit < end:
		var shown time.Time
		if !o.stream {
			shown = o.engine.wall(a.start).Add(limit)
			told.Lifts, told.Whole, told.Timeout = true, told.Timeout, limit
		}
		a.watchdog = deadline.Watch(a.ctx, limit, shown)
		a.ctx = a.watchdog
	case end == never && o.rule.Timeout != Off:
		a.watchdog = deadline.Watch(a.ctx, deadline.Default, time.Time{})
		a.ctx, told.Clock = a.watchdog, a.watchdog
	}
}

// send makes the attempt and judges its reply. Unless that is a healthy one
// that goes on, the breaker hears of it here.
func (x *exchange[Q, A]) send(a *attempt, told *Attempt, reply *Reply[A]) {
	returned := false
	defer func() {
		if !returned { // A panic is the program's fault, not the dependency's.
			x.settle(a, x.engine.now(), breaker.Ignored)
			x.release(a)
			a.cancel()
		}
	}()
	ctx := a.ctx
	var inner *scope
	if x.call.Protocol == Func && (x.idempotent() && x.rule.Retry.Attempts > 1 || x.rule.Priority != 0) {
		// A function may make calls of its own, whose retries must not multiply ours.
		inner = &scope{Context: ctx, known: terms{x.priority, told.Retry > 0, x.claims}}
		ctx = inner
	}
	if x.rule.Fault == nil || !x.inject(a, told, reply) {
		*reply = x.carrier.Send(ctx, x.payload, *told)
	}
	if a.watchdog != nil {
		a.watchdog.Disarm()
	}
	a.ended = x.engine.now()
	if inner != nil && reply.Err != nil && inner.spent.Load() {
		reply.Result.Stop = true
	}

	verdict := x.judge(a, &reply.Result, &reply.Err, a.ended)
	if verdict != breaker.Ignored && !x.call.Stream {
		if x.latency.Add(a.ended - a.start); verdict == breaker.Success {
			x.latency.Learn(a.ended - a.start)
		}
	}
	// A body or a stream can still fail, so it counts when it ends. Only a probe
	// cannot wait that long.
	if !reply.Open || verdict != breaker.Success || a.ticket.Probe() && x.call.Protocol == HTTP {
		x.settle(a, a.ended, verdict)
	}
	returned = true
}

// inject applies the rule's fault, and reports whether that took the place of
// the dependency.
func (x *exchange[Q, A]) inject(a *attempt, told *Attempt, reply *Reply[A]) bool {
	f := x.rule.Fault
	if !x.engine.wall(a.start).Before(f.Until) || rand.Float64() >= float64(f.Ratio) {
		return false
	}
	status := f.Status
	if status == classify.OK || f.Drop {
		status = classify.NoStatus
	}
	x.counts.faults.Add(1)
	x.emit(Event{Kind: EventFault, Status: status, Duration: f.Delay})
	switch {
	case !sleep(a.ctx, f.Delay):
		*reply = Reply[A]{Err: a.ctx.Err(), Result: classify.Error(a.ctx.Err())}
	case f.Drop || status != classify.NoStatus:
		*reply = x.carrier.Fail(x.payload, status)
	default:
		for _, left := range []*time.Duration{&told.Timeout, &told.Whole} {
			if *left > 0 {
				*left = max(*left-f.Delay, deadline.Least)
			}
		}
		return false
	}
	return true
}

// settle tells the breaker how the attempt went, once.
func (p *progress) settle(a *attempt, now time.Duration, verdict breaker.Verdict) {
	if !a.unsettled || !p.breaks {
		return
	}
	a.unsettled = false
	var took time.Duration
	if !p.stream {
		took = a.ended - a.start
	}
	p.breaker.Record(p.ctx, &p.rule.breaker, a.ticket, now, took, verdict)
	p.reportBreaker()
}

// release gives back the attempt's place in the bulkhead, once.
func (p *progress) release(a *attempt) {
	if a.inBulkhead {
		a.inBulkhead = false
		p.bulkhead.Leave()
	}
}

func (a *attempt) cancel() {
	if a.watchdog != nil {
		a.watchdog.Cancel()
	}
	if a.stop != nil {
		a.stop()
	}
}

func (a *attempt) timedOut() bool { return deadline.Expired(a.ctx) }
