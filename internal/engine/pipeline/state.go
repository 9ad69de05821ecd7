// Package pipeline holds the steps that inbound and outbound calls share: finding a
// route, rate limits, the bulkhead, waiting for room, and reporting.
package pipeline

import (
	"context"
	"errors"
	"time"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/deadline"
	"github.com/spillway/spillway/internal/engine/callkey"
	"github.com/spillway/spillway/internal/engine/ratelimit"
	"github.com/spillway/spillway/internal/engine/route"
	"github.com/spillway/spillway/observe"
)

// Env is what calls need of their engine.
type Env struct {
	Reporter
	Clock  deadline.Clock
	Routes *route.Table
	Meters *ratelimit.Meters
}

// State is one call on its way through either pipeline. Times are durations
// on the engine's clock.
type State struct {
	Env      *Env
	Plan     *route.Plan
	Endpoint *route.Endpoint
	// Call holds the call's description and its context.
	Call  callkey.Call
	Began time.Duration
	// wouldRefuse is set once shadow mode has reported the call. Enforcing would
	// have ended it there, so later steps in shadow mode pass it over.
	wouldRefuse bool
}

// Begin finds the call's route.
func (c *State) Begin(ctx context.Context, e *Env, direction config.Direction, call *contract.Call) {
	c.Env, c.Call.Ctx = e, ctx
	c.Plan, c.Call.Matched = e.Routes.Find(direction, call)
	c.Call.Call, c.Call.Settings = *call, &c.Plan.Keys
	c.Began = e.Clock.Now()
	c.Endpoint = e.Routes.Endpoint(c.Plan, call.Path, c.Began)
}

// Now reads the engine's clock.
func (c *State) Now() time.Duration { return c.Env.Clock.Now() }

// Counts returns those of the call's route.
func (c *State) Counts() *route.Counts { return &c.Plan.State.Counts }

// Cancelled reports whether the caller has given up.
func (c *State) Cancelled() bool {
	err := c.Call.Ctx.Err()
	return err != nil && errors.Is(err, context.Canceled)
}

// Rejection returns one by the call's rule, even in shadow mode.
func (c *State) Rejection(reason observe.Reason, wait time.Duration) *contract.Rejection {
	return &contract.Rejection{Reason: reason, Rule: c.Plan.Rule.Name, RetryAfter: wait}
}

// Refuse returns a rejection, or in shadow mode reports one and returns nil.
func (c *State) Refuse(shadow bool, reason observe.Reason, wait time.Duration) *contract.Rejection {
	if shadow {
		c.ReportShadowed(reason, wait)
		return nil
	}
	return c.Rejection(reason, wait)
}

// CheckSwitch refuses a call whose rule is switched off.
func (c *State) CheckSwitch() *contract.Rejection {
	if forced := c.Plan.Rule.Forced; forced != nil {
		return new(*forced)
	}
	if !c.Plan.Rule.SwitchedOff {
		return nil
	}
	return c.Refuse(c.Plan.Rule.Shadow, observe.SwitchedOff, 0)
}
