package engine

import (
	"context"
	"slices"
	"time"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/breaker"
	"github.com/spillway/spillway/internal/engine/route"
	"github.com/spillway/spillway/observe"
)

func (e *Engine) emit(ctx context.Context, event observe.Event) {
	if event.Kind != observe.EventCall && event.Traceparent == "" {
		event.Traceparent, _ = ctx.Value(traceparentKey{}).(string)
	}
	for _, observer := range e.options.Observers {
		e.tell(ctx, observer, event)
	}
}

// tell keeps an observer's panic from failing the call, or leaking its permit.
func (e *Engine) tell(ctx context.Context, observer func(context.Context, observe.Event), event observe.Event) {
	defer func() {
		if p := recover(); p != nil {
			e.Logger().Error("spillway: an observer panicked", "panic", p)
		}
	}()
	observer(ctx, event)
}

func (c *callState) emit(event observe.Event) {
	if len(c.engine.options.Observers) == 0 {
		return
	}
	event.Route, event.ImpliedPort = c.plan.Info, c.call.ImpliedPort
	if event.Kind != observe.EventCall && c.plan.Keys.Inbound {
		event.Traceparent = c.traceparent()
	}
	c.engine.emit(c.call.Ctx, event)
}

// traceparentKey holds an inbound call's header, for the calls made to serve it.
type traceparentKey struct{}

func (c *callState) traceparent() string { return c.call.First("Traceparent") }

func (c *callState) reportShadowed(reason observe.Reason, wait time.Duration) {
	if c.wouldRefuse {
		return
	}
	c.wouldRefuse = true
	c.counts().Shadowed[slices.Index(observe.Reasons[:], reason)].Add(1)
	c.emit(observe.Event{Kind: observe.EventReject, Reason: reason, Duration: wait, Shadow: true})
}

// reportRejected ends a call that was refused.
func (c *callState) reportRejected(rejection *contract.Rejection) {
	c.counts().Rejects[slices.Index(observe.Reasons[:], rejection.Reason)].Add(1)
	if len(c.engine.options.Observers) > 0 {
		c.emit(observe.Event{Kind: observe.EventReject, Reason: rejection.Reason, Duration: rejection.RetryAfter})
		c.emit(observe.Event{Kind: observe.EventCall, Outcome: observe.OutcomeRejected, Status: classify.NoStatus})
	}
}

// reportEnded ends any other call.
func (c *callState) reportEnded(result *classify.Result, now time.Duration) {
	c.engine.reportEnded(c.call.Ctx, c.plan, result, now-c.began)
}

func (e *Engine) reportEnded(ctx context.Context, plan *route.Plan, result *classify.Result, took time.Duration) {
	plan.State.Counts.Calls[result.Class].Add(1)
	if len(e.options.Observers) > 0 {
		e.emit(ctx, observe.Event{
			Kind: observe.EventCall, Route: plan.Info, Outcome: route.Outcomes[result.Class], Status: result.Status, Duration: took,
		})
	}
}

func (c *callState) reportFallback(kind observe.FallbackKind, age time.Duration, rejection *contract.Rejection) {
	c.counts().Fallbacks[slices.Index(observe.FallbackKinds[:], kind)].Add(1)
	event := observe.Event{Kind: observe.EventFallback, Fallback: kind, Duration: age}
	if rejection != nil {
		event.Reason = rejection.Reason
	}
	c.emit(event)
}

// reportStore tells that cluster limits fell back because of err or, if that is nil,
// that they returned to the store.
func (e *Engine) reportStore(ctx context.Context, err error) {
	if err != nil {
		e.Logger().Warn("spillway: the store is away; cluster limits fall back", "on_failure", e.Policy().Cluster.OnFailure, "error", err)
	} else {
		e.Logger().Info("spillway: cluster limits are back on the store")
	}
	e.emit(ctx, observe.Event{Kind: observe.EventStore, Err: err})
}

// keptTrips is how many trips Status lists.
const keptTrips = 100

func (e *Engine) reportChange(info *observe.Route, c breaker.Change) {
	change := observe.BreakerChange{
		At: time.Now(), From: route.BreakerStates[c.From], To: route.BreakerStates[c.To], Cause: c.Cause,
		Calls: c.Calls, Failures: c.Failures, Slow: c.Slow, Consecutive: c.Consecutive, OpenFor: c.OpenFor,
	}
	log := e.Logger().With("rule", info.Rule, "target", info.Target, "method", info.Method, "pattern", info.Pattern)
	if change.To == observe.StateOpen {
		e.historyMu.Lock()
		e.trips = slices.Insert(e.trips[:min(len(e.trips), keptTrips-1)], 0, observe.Trip{Route: *info, BreakerChange: change})
		e.historyMu.Unlock()
		log.WarnContext(c.Context, "spillway: breaker opened", "cause", c.Cause,
			"calls", c.Calls, "failures", c.Failures, "slow", c.Slow, "open_for", c.OpenFor)
	} else if change.From == observe.StateHalfOpen {
		log.InfoContext(c.Context, "spillway: breaker recovered")
	}
	e.emit(c.Context, observe.Event{Kind: observe.EventBreaker, Route: info, Change: &change})
}

// warnEvery is the least time between two warnings about one route.
const warnEvery = time.Minute

// warn logs why a route does not do what its rule says.
func (e *Engine) warn(plan *route.Plan, message string, args ...any) {
	now, next := e.clock.Now(), plan.State.NextWarning.Load()
	if int64(now) >= next && plan.State.NextWarning.CompareAndSwap(next, int64(now+warnEvery)) {
		e.Logger().Warn(message, append(args, "rule", plan.Info.Rule, "method", plan.Info.Method)...)
	}
}
