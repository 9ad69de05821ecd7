package pipeline

import (
	"context"
	"slices"
	"time"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/engine/route"
	"github.com/spillway/spillway/observe"
)

// Emit tells the observers of an event of this call.
func (c *State) Emit(event observe.Event) {
	if len(c.Env.Observers) == 0 {
		return
	}
	event.Route, event.ImpliedPort = c.Plan.Info, c.Call.ImpliedPort
	if event.Kind != observe.EventCall && c.Plan.Keys.Inbound {
		event.Traceparent = c.traceparent()
	}
	c.Env.Emit(c.Call.Ctx, event)
}

// Traced returns ctx with an inbound call's traceparent, for the events of the calls
// made to serve it.
func (c *State) Traced(ctx context.Context) context.Context {
	if len(c.Env.Observers) > 0 {
		if traceparent := c.traceparent(); traceparent != "" {
			return context.WithValue(ctx, traceparentKey{}, traceparent)
		}
	}
	return ctx
}

func (c *State) traceparent() string { return c.Call.First("Traceparent") }

// ReportShadowed tells, once for a call, of what shadow mode would have refused.
func (c *State) ReportShadowed(reason observe.Reason, wait time.Duration) {
	if c.wouldRefuse {
		return
	}
	c.wouldRefuse = true
	c.Counts().Shadowed[slices.Index(observe.Reasons[:], reason)].Add(1)
	c.Emit(observe.Event{Kind: observe.EventReject, Reason: reason, Duration: wait, Shadow: true})
}

// ReportRejected ends a call that was refused.
func (c *State) ReportRejected(rejection *contract.Rejection) {
	c.Counts().Rejects[slices.Index(observe.Reasons[:], rejection.Reason)].Add(1)
	if len(c.Env.Observers) > 0 {
		c.Emit(observe.Event{Kind: observe.EventReject, Reason: rejection.Reason, Duration: rejection.RetryAfter})
		c.Emit(observe.Event{Kind: observe.EventCall, Outcome: observe.OutcomeRejected, Status: classify.NoStatus})
	}
}

// ReportEnded ends any other call.
func (c *State) ReportEnded(result *classify.Result, now time.Duration) {
	c.Env.Ended(c.Call.Ctx, c.Plan, result, now-c.Began)
}

// ReportFallback tells of a fallback's answer. rejection may be nil.
func (c *State) ReportFallback(kind observe.FallbackKind, age time.Duration, rejection *contract.Rejection) {
	c.Counts().Fallbacks[slices.Index(observe.FallbackKinds[:], kind)].Add(1)
	event := observe.Event{Kind: observe.EventFallback, Fallback: kind, Duration: age}
	if rejection != nil {
		event.Reason = rejection.Reason
	}
	c.Emit(event)
}

// warnEvery is the least time between two warnings about one route.
const warnEvery = time.Minute

// Warn logs why a route does not do what its rule says.
func (e *Env) Warn(plan *route.Plan, message string, args ...any) {
	now, next := e.Clock.Now(), plan.State.NextWarning.Load()
	if int64(now) >= next && plan.State.NextWarning.CompareAndSwap(next, int64(now+warnEvery)) {
		e.Log.Warn(message, append(args, "rule", plan.Info.Rule, "method", plan.Info.Method)...)
	}
}
