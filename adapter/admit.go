package adapter

import (
	"context"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/engine"
	"github.com/spillway/spillway/internal/engine/inbound"
	"github.com/spillway/spillway/policy"
)

// Refusal is an inbound call that must not run.
type Refusal struct {
	// Rejection is nil if the call may run.
	Rejection *policy.Rejection
	// Static, if set, is what to answer in place of the rejection.
	Static *policy.Static
}

// Admit decides whether an inbound call may run, and may make it wait. Unless it
// is refused, run its handler with the context that Admit returns, and then call
// Done. The Admission of a call that is exempt is nil.
func Admit(ctx context.Context, e *policy.Engine, call *Call) (context.Context, *Admission, Refusal) {
	ctx, admission, refusal := inbound.Admit(ctx, (*engine.Engine)(e).Inbound(), call)
	return ctx, (*Admission)(admission), Refusal(refusal)
}

// Admission is an inbound call's permit to run.
type Admission inbound.Admission

func (a *Admission) core() *inbound.Admission { return (*inbound.Admission)(a) }

// Done ends the call with what it came to, and frees what it holds. Call it
// exactly once, even if the handler panics. It does nothing if a is nil.
func (a *Admission) Done(result classify.Result) {
	if a != nil {
		a.core().Done(result)
	}
}

// Shortened reports whether the handler's context ends sooner than the
// transport's own.
func (a *Admission) Shortened() bool { return a.core().Shortened() }

// Headroom returns what to tell the client of its rate limit, or nil unless a limit
// has `headers`.
func (a *Admission) Headroom() *Headroom { return a.core().Headroom() }

// Streaming says that the call has turned out to be long-lived, so that load
// shedding neither learns a latency from it nor counts it as in flight.
func (a *Admission) Streaming() { a.core().Streaming() }

// RetriesSpent reports whether a failure should tell the caller not to retry,
// because a call made to serve this one has had its retries, or been denied them.
func (a *Admission) RetriesSpent() bool { return a.core().RetriesSpent() }

// RefusedDownstream reports whether a call made to serve this one was refused. A
// failure should then say so, since it shows nothing of this service's health.
func (a *Admission) RefusedDownstream() bool { return a.core().RefusedDownstream() }

// Pacer returns what paces the stream's messages, or nil.
func (a *Admission) Pacer() Pacer { return a.core().Pacer() }
