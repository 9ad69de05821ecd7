package policy

import (
	"context"
	"time"

	"github.com/spillway/spillway/classify"
)

// Observer is told what an engine does. Package otelx has one.
type Observer interface {
	// Observe runs on the calling goroutine, outside every lock, so it must be
	// quick and safe for concurrent use. ctx is that of the call concerned, if
	// there is one. It may call back into the engine.
	Observe(ctx context.Context, event Event)
}

// ObserverFunc makes a function an Observer.
type ObserverFunc func(context.Context, Event)

// Observe calls f.
func (f ObserverFunc) Observe(ctx context.Context, event Event) { f(ctx, event) }

// EventKind says what happened, and so which fields of an Event are set.
type EventKind uint8

// The kinds of event. Those from EventCall to EventBreaker have a Route.
const (
	// EventCall ends every call, refused ones too, once however many attempts
	// it took. It has Outcome, Status and Duration.
	EventCall EventKind = iota + 1
	// EventReject has Reason, Shadow and Traceparent; Duration is RetryAfter.
	EventReject
	// EventRetry has Attempt and the Status that led to it; Duration is the wait.
	EventRetry
	// EventHedge has Attempt; Duration is the delay.
	EventHedge
	// EventFallback has Fallback, and Reason if a rejection led to it; Duration
	// is the age of a stale answer.
	EventFallback
	// EventFault marks an injected fault. It has Status; Duration is the delay.
	EventFault
	// EventBreaker has Change. A change to StateOpen is a trip, and one from
	// StateHalfOpen to any other is a recovery.
	EventBreaker
	// EventStore reports that cluster limits fell back because of Err, or,
	// with no Err, that they returned to the store.
	EventStore
	// EventReload reports a new policy in force, or with Err one refused.
	EventReload
	// EventStart and EventStop bracket the life of Engine, for observers that
	// read its Status.
	EventStart
	EventStop
)

// Event is one thing that an engine did. It holds no query string, credential,
// body or limiter key.
type Event struct {
	Kind   EventKind
	Engine *Engine
	// Route is shared and must not be changed. The pointer is stable while the
	// route is in use, so it can key a cache of bounded size.
	Route    *Route
	Outcome  Outcome
	Status   classify.Status
	Duration time.Duration
	Reason   Reason
	// Shadow marks a rejection that was only reported.
	Shadow bool
	// Traceparent is the W3C header of the call being served, as it came, if any.
	Traceparent string
	// Attempt counts from 1, for the first retry or hedge.
	Attempt  int
	Fallback FallbackKind
	Change   *BreakerChange
	Err      error
}

// Route is the unit that has its own breaker, limiter and counts.
type Route struct {
	Service   string    `json:"service,omitempty"`
	Direction Direction `json:"direction"`
	Protocol  Protocol  `json:"protocol"`
	// Rule is "default" where none matched.
	Rule string `json:"rule"`
	// Target is the host or gRPC target of an outbound call.
	Target string `json:"target,omitempty"`
	// Method is the HTTP method, pkg.Service/Method, or the name given to Do.
	// It is "_OTHER" for unknown HTTP methods and once the table is full.
	Method string `json:"method"`
	// Pattern is the path pattern that an HTTP call matched, if any.
	Pattern string `json:"pattern,omitempty"`
}

// Outcome is how a call ended, before any fallback hid it.
type Outcome string

// The outcomes.
const (
	OutcomeSuccess Outcome = "success"
	// OutcomeClientError is a 4xx or its like: the caller's fault.
	OutcomeClientError Outcome = "client_error"
	OutcomeFailure     Outcome = "failure"
	OutcomeTimeout     Outcome = "timeout"
	OutcomeCanceled    Outcome = "canceled"
	// OutcomeIgnored is an answer that says nothing of health, such as a 429
	// or a peer's own rejection.
	OutcomeIgnored  Outcome = "ignored"
	OutcomeRejected Outcome = "rejected"
)

// FallbackKind says what answered in place of the dependency.
type FallbackKind string

// The kinds of fallback, as they go on the wire.
const (
	FallbackStale  FallbackKind = "stale"
	FallbackStatic FallbackKind = "static"
	FallbackQueued FallbackKind = "queued"
)

// BreakerState is the state of one breaker.
type BreakerState string

// The states, in the order that a recovery passes through them.
const (
	StateOpen     BreakerState = "open"
	StateHalfOpen BreakerState = "half_open"
	StateRamping  BreakerState = "ramping"
	StateClosed   BreakerState = "closed"
)

// BreakerChange is one change of a breaker's state.
type BreakerChange struct {
	At   time.Time    `json:"at"`
	From BreakerState `json:"from"`
	To   BreakerState `json:"to"`

	// The rest describe a trip.

	// Cause is the policy key whose condition was met, such as failure_ratio,
	// or "probe_failed".
	Cause       string        `json:"cause,omitempty"`
	Calls       int           `json:"calls"`
	Failures    int           `json:"failures"`
	Slow        int           `json:"slow"`
	Consecutive int           `json:"consecutive"`
	OpenFor     time.Duration `json:"open_for_ns"`
}
