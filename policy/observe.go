package policy

import (
	"context"

	"github.com/spillway/spillway/observe"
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

// Event is one thing that an engine did, such as a rejection or a retry.
type Event = observe.EventFrom[*Engine]

// Status is a snapshot of an engine; see [Engine.Status].
type Status = observe.Status

// The parts of an [Event] and a [Status]. Package observe describes them.
type (
	BreakerState      = observe.BreakerState
	BreakerChange     = observe.BreakerChange
	EventKind         = observe.EventKind
	Outcome           = observe.Outcome
	FallbackKind      = observe.FallbackKind
	Reason            = observe.Reason
	PolicyStatus      = observe.PolicyStatus
	ShedderStatus     = observe.ShedderStatus
	TenantStatus      = observe.TenantStatus
	ConcurrencyStatus = observe.ConcurrencyStatus
	StoreStatus       = observe.StoreStatus
	QueueStatus       = observe.QueueStatus
	Route             = observe.Route
	RouteStatus       = observe.RouteStatus
	BulkheadStatus    = observe.BulkheadStatus
	LimitStatus       = observe.LimitStatus
	Trip              = observe.Trip
	ReplicaState      = observe.ReplicaState
	ReplicaGroup      = observe.ReplicaGroup
	ReplicaStatus     = observe.ReplicaStatus
	ReplicaChange     = observe.ReplicaChange
)

// The values that those parts take.
const (
	StateOpen     = observe.StateOpen
	StateHalfOpen = observe.StateHalfOpen
	StateRamping  = observe.StateRamping
	StateClosed   = observe.StateClosed

	EventCall     = observe.EventCall
	EventReject   = observe.EventReject
	EventRetry    = observe.EventRetry
	EventHedge    = observe.EventHedge
	EventFallback = observe.EventFallback
	EventFault    = observe.EventFault
	EventBreaker  = observe.EventBreaker
	EventStore    = observe.EventStore
	EventReload   = observe.EventReload
	EventStart    = observe.EventStart
	EventStop     = observe.EventStop
	EventWait     = observe.EventWait
	EventReplica  = observe.EventReplica

	ReplicaServing = observe.ReplicaServing
	ReplicaWarming = observe.ReplicaWarming
	ReplicaSlow    = observe.ReplicaSlow
	ReplicaEjected = observe.ReplicaEjected
	ReplicaDown    = observe.ReplicaDown

	OutcomeSuccess     = observe.OutcomeSuccess
	OutcomeClientError = observe.OutcomeClientError
	OutcomeFailure     = observe.OutcomeFailure
	OutcomeTimeout     = observe.OutcomeTimeout
	OutcomeCanceled    = observe.OutcomeCanceled
	OutcomeIgnored     = observe.OutcomeIgnored
	OutcomeRejected    = observe.OutcomeRejected

	FallbackStale  = observe.FallbackStale
	FallbackStatic = observe.FallbackStatic
	FallbackQueued = observe.FallbackQueued

	RateLimited      = observe.RateLimited
	Overloaded       = observe.Overloaded
	BulkheadFull     = observe.BulkheadFull
	SwitchedOff      = observe.SwitchedOff
	ReadOnly         = observe.ReadOnly
	DeadlineTooShort = observe.DeadlineTooShort
	BreakerOpen      = observe.BreakerOpen
	Throttled        = observe.Throttled
	OutOfOrder       = observe.OutOfOrder
)
