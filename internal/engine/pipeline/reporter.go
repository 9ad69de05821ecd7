package pipeline

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/breaker"
	"github.com/spillway/spillway/internal/engine/route"
	"github.com/spillway/spillway/observe"
)

// Reporter tells the log and the observers what happens, and remembers the last trips.
type Reporter struct {
	Log       *slog.Logger
	Observers []func(context.Context, observe.Event)

	mu    sync.Mutex
	trips []observe.Trip
}

// Emit tells the observers of an event.
func (r *Reporter) Emit(ctx context.Context, event observe.Event) {
	if event.Kind != observe.EventCall && event.Traceparent == "" {
		event.Traceparent, _ = ctx.Value(traceparentKey{}).(string)
	}
	for _, observer := range r.Observers {
		r.tell(ctx, observer, event)
	}
}

// tell keeps an observer's panic from failing the call, or leaking its permit.
func (r *Reporter) tell(ctx context.Context, observer func(context.Context, observe.Event), event observe.Event) {
	defer func() {
		if p := recover(); p != nil {
			r.Log.Error("spillway: an observer panicked", "panic", p)
		}
	}()
	observer(ctx, event)
}

// traceparentKey holds an inbound call's header, for the calls made to serve it.
type traceparentKey struct{}

// Ended counts a call that was not refused.
func (r *Reporter) Ended(ctx context.Context, plan *route.Plan, result *classify.Result, took time.Duration) {
	plan.State.Counts.Calls[result.Class].Add(1)
	if len(r.Observers) > 0 {
		r.Emit(ctx, observe.Event{
			Kind: observe.EventCall, Route: plan.Info, Outcome: route.Outcomes[result.Class], Status: result.Status, Duration: took,
		})
	}
}

// keptTrips is how many trips Status lists.
const keptTrips = 100

// ReportChange tells of a breaker's change of state.
func (r *Reporter) ReportChange(info *observe.Route, c breaker.Change) {
	change := observe.BreakerChange{
		At: time.Now(), From: route.BreakerStates[c.From], To: route.BreakerStates[c.To], Cause: c.Cause,
		Calls: c.Calls, Failures: c.Failures, Slow: c.Slow, Consecutive: c.Consecutive, OpenFor: c.OpenFor,
	}
	log := r.Log.With("rule", info.Rule, "target", info.Target, "method", info.Method, "pattern", info.Pattern)
	if change.To == observe.StateOpen {
		r.mu.Lock()
		r.trips = slices.Insert(r.trips[:min(len(r.trips), keptTrips-1)], 0, observe.Trip{Route: *info, BreakerChange: change})
		r.mu.Unlock()
		log.WarnContext(c.Context, "spillway: breaker opened", "cause", c.Cause,
			"calls", c.Calls, "failures", c.Failures, "slow", c.Slow, "open_for", c.OpenFor)
	} else if change.From == observe.StateHalfOpen {
		log.InfoContext(c.Context, "spillway: breaker recovered")
	}
	r.Emit(c.Context, observe.Event{Kind: observe.EventBreaker, Route: info, Change: &change})
}

// Trips returns the last trips, the latest first.
func (r *Reporter) Trips() []observe.Trip {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.trips)
}
