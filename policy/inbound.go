package policy

import (
	"context"
	"errors"
	"time"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/deadline"
	"github.com/spillway/spillway/internal/shed"
)

// Admission is an inbound call's leave to run. Done must follow exactly once.
type Admission struct {
	scope   scope
	plan    *plan
	message Message
	began   time.Duration
	// queuedMS is how long it waited for a limit.
	queuedMS       int32
	stream, seated bool
	// cancel is set if the deadline is earlier than the transport knows.
	cancel context.CancelFunc
	// watchdog is set for a call whose caller bounds only the wait for an answer.
	watchdog *deadline.Watchdog
	ticket   shed.Ticket
}

// Refusal is an inbound call that must not run.
type Refusal struct {
	*Rejection
	// Static, if set, is what to answer in place of the rejection.
	Static *Static
}

// Admit runs the inbound pipeline: switch and read-only, deadline, limits,
// bulkhead, shedder. It returns an Admission, or a Refusal with a Rejection in
// it, or neither for a call that is exempt.
func (e *Engine) Admit(ctx context.Context, call *Call) (*Admission, Refusal) {
	var r request
	if r.plan, r.pattern = e.planFor(Inbound, call); r.exempt {
		return nil, Refusal{}
	}
	r.ctx, r.began = ctx, e.now()
	r.call = *call
	a, rejection := r.admit()
	if rejection == nil {
		return a, Refusal{}
	}
	if rejection.Reason == DeadlineTooShort && r.cancelled() { // It gave up while it queued.
		r.reportEnded(&classify.Result{Class: classify.Cancelled, Status: classify.NoStatus}, e.now())
		return nil, Refusal{Rejection: rejection}
	}
	r.reportRejected(rejection)
	if f := r.rule.Fallback; f != nil && f.Static != nil && !call.Stream {
		r.reportFallback(FallbackStatic, 0, rejection)
		return nil, Refusal{rejection, f.Static}
	}
	return nil, Refusal{Rejection: rejection}
}

func (r *request) admit() (*Admission, *Rejection) {
	now, serviceShadow := r.began, r.policy.in.fallback.shadow
	if rejection := r.checkSwitch(); rejection != nil {
		return nil, rejection
	}
	if r.policy.ReadOnly && !r.reads() {
		if rejection := r.refuse(serviceShadow, ReadOnly, 0); rejection != nil {
			return nil, rejection
		}
	}

	left := never - now
	if at, ok := r.ctx.Deadline(); ok {
		left = min(left, at.Sub(r.engine.wall(now)))
	}
	known := left
	if r.call.HasTimeout {
		left = min(left, r.call.Timeout)
	}
	if left < deadline.Least {
		return nil, r.rejection(DeadlineTooShort, 0)
	}
	if r.rule.Timeout > 0 {
		left = min(left, r.rule.Timeout)
	}
	begin := left
	if r.call.Begin > 0 {
		begin = min(left, r.call.Begin)
	}

	var buffer [4]receipt
	receipts, seated, rejection := r.permit(&now, now+begin, buffer[:0])
	if rejection != nil {
		return nil, rejection
	}

	a := &Admission{plan: r.plan, message: r.call.Message, began: r.began, queuedMS: int32((now - r.began).Milliseconds()), stream: r.call.Stream, seated: seated}
	a.scope.Context, a.scope.admission = r.ctx, a
	// A handler may change HTTP headers, so those cannot be left for later.
	if r.call.Protocol == HTTP || !r.engine.shedder.Calm() {
		a.scope.known = r.readTerms()
	} else {
		a.scope.unread, a.scope.known.priority = true, r.rulePriority()
	}
	if r.rule.Shed == On && !r.engine.shedder.Admit(&a.ticket, &r.class, shed.Priority(a.scope.known.priority), now) {
		if rejection := r.refuse(serviceShadow, Overloaded, time.Second); rejection != nil {
			a.leaveBulkhead()
			r.refund(receipts, r.began)
			return nil, rejection
		}
	}
	countSpent(receipts)
	if r.call.Stream {
		a.Streaming()
	}

	if left < known {
		a.scope.Context, a.cancel = context.WithDeadline(r.ctx, r.engine.wall(r.began).Add(left))
	}
	if begin < left {
		a.watchdog = deadline.Watch(a.scope.Context, r.began+begin-now, r.engine.wall(r.began).Add(begin))
		a.scope.Context = a.watchdog
	}
	if len(r.engine.observers) > 0 {
		if traceparent := r.traceparent(); traceparent != "" {
			a.scope.Context = context.WithValue(a.scope.Context, traceparentKey{}, traceparent)
		}
	}
	r.counts.inFlight.Add(1)
	return a, nil
}

func (r *request) checkSwitch() *Rejection {
	if !r.rule.switchedOff {
		return nil
	}
	return r.refuse(r.rule.shadow, SwitchedOff, 0)
}

// Context returns the context for the handler.
func (a *Admission) Context() context.Context { return &a.scope }

// Shortened reports whether Context ends sooner than the transport's own.
func (a *Admission) Shortened() bool { return a.cancel != nil || a.watchdog != nil }

// Answering says that the answer has begun, which lifts Call.Begin.
func (a *Admission) Answering() {
	if a.watchdog != nil {
		a.watchdog.Disarm()
	}
}

// Streaming says that the call has turned out to be long-lived, so that it
// neither teaches the shedder a latency nor uses up its room.
func (a *Admission) Streaming() { a.plan.engine.shedder.Detach(&a.ticket) }

// RetriesSpent reports whether a failure should tell the caller not to retry,
// because a call made to serve this one has had its retries, or been denied them.
func (a *Admission) RetriesSpent() bool { return a.scope.spent.Load() }

// Pacer returns what paces the stream's messages, or nil.
func (a *Admission) Pacer() *Pacer { return a.plan.pacer() }

// Done ends the call with the status that it answered, and frees what it holds.
// A handler that panicked has classify.NoStatus.
func (a *Admission) Done(status classify.Status) {
	p := progress{plan: a.plan, ctx: a.scope.Context, began: a.began}
	now := p.engine.now()
	result := classify.Answer(status, classify.Signals{})
	p.rule.Results.apply(&result)
	if result.Class == classify.Failure {
		if err := a.scope.Err(); errors.Is(err, context.DeadlineExceeded) {
			result.Class = classify.Timeout
		} else if err != nil {
			result.Class = classify.Cancelled
		}
	}
	p.engine.shedder.Done(&a.ticket, now, a.outcome(result.Class, now))
	a.leaveBulkhead()
	if !a.stream {
		if p.latency.Add(now - a.began); result.Class == classify.Success {
			p.latency.Learn(now - a.began - time.Duration(a.queuedMS)*time.Millisecond)
		}
	}
	p.end(&result, now)
	if a.watchdog != nil {
		a.watchdog.Cancel()
	}
	if a.cancel != nil {
		a.cancel()
	}
}

func (a *Admission) leaveBulkhead() {
	if a.seated {
		a.plan.bulkhead.Leave()
	}
}

// outcome tells the shedder an error that came in time from one that did not.
// A call that waits for a dependency ends a little before its own deadline.
func (a *Admission) outcome(class classify.Class, now time.Duration) shed.Outcome {
	switch class {
	case classify.Success:
		return shed.Served
	case classify.Timeout, classify.Cancelled:
		return shed.Expired
	}
	if at, ok := a.scope.Deadline(); ok && at.Sub(a.plan.engine.wall(now)) < (now-a.began)/3 {
		return shed.Expired
	}
	if class == classify.Failure {
		return shed.Failed
	}
	return shed.Declined
}
