// Package inbound is the pipeline of the calls that a program answers.
package inbound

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

// callState is a call on its way in.
type callState struct{ pipeline.State }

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
func Admit(ctx context.Context, e *pipeline.Env, call *contract.Call) (context.Context, *Admission, Refusal) {
	var c callState
	c.Begin(ctx, e, config.Inbound, call)
	if c.Plan.Exempt {
		return c.ExemptScope(), nil, Refusal{}
	}
	a, rejection := c.admit()
	if rejection != nil {
		return ctx, nil, c.refuseInbound(rejection)
	}
	c.Counts().InFlight.Add(1)
	return &a.scope, a, Refusal{}
}

func (c *callState) admit() (*Admission, *contract.Rejection) {
	if rejection := c.CheckSwitch(); rejection != nil {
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
	var buffer [pipeline.UsualLimits]ratelimit.Reservation
	p := pipeline.Permit{Start: c.Began}
	held, rejection := c.Reserve(&p, c.Began+limit.patience, buffer[:0])
	if rejection == nil {
		rejection = c.EnterBulkhead(&p)
	}
	if rejection == nil {
		a = c.newAdmission(limit)
		rejection = c.checkLoad(a, &p, c.Began+limit.patience)
	}
	c.SettleLimits(held, c.Began, rejection)
	if rejection != nil {
		p.Release()
		return nil, rejection
	}
	if len(held) > 0 {
		a.headroom = c.Env.Meters.Headroom(held, c.Plan.Rule.Name, p.Start)
	}
	a.open(c, p, limit)
	return a, nil
}

func (c *callState) checkReadOnly() *contract.Rejection {
	if !c.Plan.Policy.ReadOnly || c.Plan.Reads() {
		return nil
	}
	return c.Refuse(c.Plan.Policy.In.Defaults.Shadow, observe.ReadOnly, 0)
}

// timeLimit is how long an inbound call has, from when it began.
type timeLimit struct {
	// left is until its context ends, and patience until its caller is thought to give up.
	left, patience time.Duration
	// shortened says that left is less than the transport's own context allows.
	shortened bool
}

func (c *callState) inboundLimit() (timeLimit, *contract.Rejection) {
	known := deadline.Never - c.Began
	if at, ok := c.Call.Ctx.Deadline(); ok {
		known = min(known, at.Sub(c.Env.Clock.Wall(c.Began)))
	}
	left := known
	if c.Call.HasTimeout {
		left = min(left, c.Call.Timeout)
	}
	if left < deadline.Least {
		return timeLimit{}, c.Rejection(observe.DeadlineTooShort, 0)
	}
	if timeout := c.Plan.Rule.Timeout; timeout > 0 {
		left = min(left, timeout)
	}
	limit := timeLimit{left: left, patience: left, shortened: left < known}
	if c.Call.Patience > 0 {
		limit.patience = min(left, c.Call.Patience)
	}
	return limit, nil
}

func (c *callState) refuseInbound(rejection *contract.Rejection) Refusal {
	if rejection.Reason == observe.DeadlineTooShort && c.Cancelled() { // It gave up while it queued.
		c.ReportEnded(&classify.Result{Class: classify.Cancelled, Status: classify.NoStatus}, c.Now())
		return Refusal{Rejection: rejection}
	}
	c.ReportRejected(rejection)
	if f := c.Plan.Rule.Fallback; f != nil && f.Static != nil && c.accepts(f.Static) {
		c.ReportFallback(observe.FallbackStatic, 0, rejection)
		return Refusal{rejection, f.Static}
	}
	return Refusal{Rejection: rejection}
}

func (c *callState) accepts(static *config.Static) bool {
	choosy, chooses := c.Call.Message.(contract.Choosy)
	return !c.Call.Stream && (!chooses || choosy.Accepts(static))
}

// checkLoad takes an inbound call's place in flight, and may queue for it until due.
func (c *callState) checkLoad(a *Admission, p *pipeline.Permit, due time.Duration) *contract.Rejection {
	load := &c.Plan.Load
	if load.Limiter == nil {
		return nil
	}
	gate := c.Env.Routes.Gate(c.Plan, c.Endpoint, c.Call.Path, p.Start)
	if load.Limiter.TryAcquire(&p.Load, gate, p.Start) {
		return nil
	}
	var name [pipeline.UsualKey]byte
	return c.Queue(p, gate, observe.Overloaded, concurrency.Call{
		Priority: pipeline.Rank(a.scope.Read().Priority), Tenant: string(c.Call.AppendName(name[:0], load.TenantKeys)),
		Due: due, Shadow: c.Plan.Policy.In.Defaults.Shadow,
	})
}
