package engine

import (
	"context"
	"errors"
	"time"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/engine/callkey"
	"github.com/spillway/spillway/internal/engine/route"
	"github.com/spillway/spillway/observe"
)

// callState is one call on its way through either pipeline. Times are durations
// on the engine's clock.
type callState struct {
	engine   *Engine
	plan     *route.Plan
	endpoint *route.Endpoint
	// call holds the call's description and its context.
	call  callkey.Call
	began time.Duration
	// wouldRefuse is set once shadow mode has reported the call. Enforcing would
	// have ended it there, so later steps in shadow mode pass it over.
	wouldRefuse bool

	// The rest are for outbound calls.

	// due is the deadline, or deadline.Never, and bound says whose it is.
	bound    classify.Bound
	priority config.Priority
	due      time.Duration
	// serving is the scope of the call that this one is made for, or nil.
	serving *scope
}

// begin finds the call's route.
func (c *callState) begin(ctx context.Context, e *Engine, direction config.Direction, call *contract.Call) {
	c.engine, c.call.Ctx = e, ctx
	c.plan, c.call.Matched = e.routes.Find(direction, call)
	c.call.Call, c.call.Settings = *call, &c.plan.Keys
	c.began = e.clock.Now()
	c.endpoint = e.routes.Endpoint(c.plan, call.Path, c.began)
}

func (c *callState) now() time.Duration { return c.engine.clock.Now() }

func (c *callState) counts() *route.Counts { return &c.plan.State.Counts }

func (c *callState) cancelled() bool {
	err := c.call.Ctx.Err()
	return err != nil && errors.Is(err, context.Canceled)
}

func (c *callState) rejection(reason observe.Reason, wait time.Duration) *contract.Rejection {
	return &contract.Rejection{Reason: reason, Rule: c.plan.Rule.Name, RetryAfter: wait}
}

// refuse returns a rejection, or in shadow mode reports one and returns nil.
func (c *callState) refuse(shadow bool, reason observe.Reason, wait time.Duration) *contract.Rejection {
	if shadow {
		c.reportShadowed(reason, wait)
		return nil
	}
	return c.rejection(reason, wait)
}

func (c *callState) checkSwitch() *contract.Rejection {
	if forced := c.plan.Rule.Forced; forced != nil {
		return new(*forced)
	}
	if !c.plan.Rule.SwitchedOff {
		return nil
	}
	return c.refuse(c.plan.Rule.Shadow, observe.SwitchedOff, 0)
}
