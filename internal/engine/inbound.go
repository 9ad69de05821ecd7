package engine

import (
	"context"
	"time"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/deadline"
	"github.com/spillway/spillway/internal/engine/ratelimit"
	"github.com/spillway/spillway/observe"
)

// Refusal is an inbound call that must not run, if Rejection is set.
type Refusal struct {
	Rejection *contract.Rejection
	// Static, if set, is what to answer in place of the rejection.
	Static *config.Static
}

// Admit runs the inbound pipeline:
//
//	switch and read-only → deadline → rate limits → bulkhead → concurrency limit → handler
//
// It returns the handler's context and an Admission, which is nil for a call that
// is exempt, or else a Refusal.
func (e *Engine) Admit(ctx context.Context, call *contract.Call) (context.Context, *Admission, Refusal) {
	var c callState
	c.begin(ctx, e, config.Inbound, call)
	if c.plan.Exempt {
		return c.exemptScope(), nil, Refusal{}
	}
	a, rejection := c.admit()
	if rejection != nil {
		return ctx, nil, c.refuseInbound(rejection)
	}
	c.counts().InFlight.Add(1)
	return &a.scope, a, Refusal{}
}

func (c *callState) admit() (*Admission, *contract.Rejection) {
	if rejection := c.checkSwitch(); rejection != nil {
		return nil, rejection
	}
	if rejection := c.checkReadOnly(); rejection != nil {
		return nil, rejection
	}
	limit, rejection := c.inboundLimit()
	if rejection != nil {
		return nil, rejection
	}

	var a *Admission
	var buffer [usualLimits]ratelimit.Reservation
	p := permit{start: c.began}
	held, rejection := c.reserve(&p, c.began+limit.patience, buffer[:0])
	if rejection == nil {
		rejection = c.enterBulkhead(&p)
	}
	if rejection == nil {
		a = c.newAdmission()
		rejection = c.checkLoad(a, &p, c.began+limit.patience)
	}
	c.settleLimits(held, c.began, rejection)
	if rejection != nil {
		p.release()
		return nil, rejection
	}
	if len(held) > 0 {
		a.headroom = c.engine.meters.Headroom(held, c.plan.Rule.Name, p.start)
	}
	a.open(c, p, limit)
	return a, nil
}

func (c *callState) checkReadOnly() *contract.Rejection {
	if !c.plan.Policy.ReadOnly || c.plan.Reads() {
		return nil
	}
	return c.refuse(c.plan.Policy.In.Defaults.Shadow, observe.ReadOnly, 0)
}

// timeLimit is how long an inbound call has, from when it began.
type timeLimit struct {
	// left is until its context ends, and patience until its caller is thought to give up.
	left, patience time.Duration
	// shortened says that left is less than the transport's own context allows.
	shortened bool
}

func (c *callState) inboundLimit() (timeLimit, *contract.Rejection) {
	known := deadline.Never - c.began
	if at, ok := c.call.Ctx.Deadline(); ok {
		known = min(known, at.Sub(c.engine.clock.Wall(c.began)))
	}
	left := known
	if c.call.HasTimeout {
		left = min(left, c.call.Timeout)
	}
	if left < deadline.Least {
		return timeLimit{}, c.rejection(observe.DeadlineTooShort, 0)
	}
	if timeout := c.plan.Rule.Timeout; timeout > 0 {
		left = min(left, timeout)
	}
	limit := timeLimit{left: left, patience: left, shortened: left < known}
	if c.call.Patience > 0 {
		limit.patience = min(left, c.call.Patience)
	}
	return limit, nil
}

func (c *callState) refuseInbound(rejection *contract.Rejection) Refusal {
	if rejection.Reason == observe.DeadlineTooShort && c.cancelled() { // It gave up while it queued.
		c.reportEnded(&classify.Result{Class: classify.Cancelled, Status: classify.NoStatus}, c.now())
		return Refusal{Rejection: rejection}
	}
	c.reportRejected(rejection)
	if f := c.plan.Rule.Fallback; f != nil && f.Static != nil && c.accepts(f.Static) {
		c.reportFallback(observe.FallbackStatic, 0, rejection)
		return Refusal{rejection, f.Static}
	}
	return Refusal{Rejection: rejection}
}

func (c *callState) accepts(static *config.Static) bool {
	choosy, chooses := c.call.Message.(contract.Choosy)
	return !c.call.Stream && (!chooses || choosy.Accepts(static))
}
