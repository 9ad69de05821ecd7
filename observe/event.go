// Package observe holds what an engine tells of itself: an [Event] for each thing
// that it does, and a [Status] on request. Package policy names all of it.
package observe

import (
	"time"

	"github.com/spillway/spillway/classify"
)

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
	// EventWait says that a call was admitted after a wait for a concurrency limit.
	// It has a Route; Duration is the wait.
	EventWait
	// EventReplica has a Route and Replica. For an ejection, Duration is the time
	// until the first probe.
	EventReplica
)

// Event is an EventFrom that does not yet name its engine.
type Event = EventFrom[struct{}]

// EventFrom is one thing that an engine did. It holds no query string, credential,
// body or limiter key. In policy.Event, E is *policy.Engine.
type EventFrom[E any] struct {
	Kind   EventKind
	Engine E
	// Route is shared and must not be changed. The pointer is stable while the
	// route is in use, so it can key a cache of bounded size.
	Route    *Route
	Outcome  Outcome
	Status   classify.Status
	Duration time.Duration
	Reason   Reason
	// Shadow marks a rejection that was only reported.
	Shadow bool
	// ImpliedPort is the port of an HTTP call whose Route.Target names none.
	ImpliedPort uint16
	// Traceparent is the W3C header of the call being served, as it came, if any.
	Traceparent string
	// Attempt counts from 1, for the first retry or hedge.
	Attempt  int
	Fallback FallbackKind
	Change   *BreakerChange
	Replica  *ReplicaChange
	Err      error
}

// From returns an event that names its engine.
func From[E any](engine E, e *Event) EventFrom[E] {
	// The fields have no names here, so that none can be left out.
	return EventFrom[E]{
		e.Kind, engine, e.Route, e.Outcome, e.Status, e.Duration, e.Reason, e.Shadow, e.ImpliedPort, e.Traceparent, e.Attempt,
		e.Fallback, e.Change, e.Replica, e.Err,
	}
}
