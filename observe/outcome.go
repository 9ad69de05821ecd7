package observe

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

// FallbackKinds lists the kinds of fallback.
var FallbackKinds = [...]FallbackKind{FallbackStale, FallbackStatic, FallbackQueued}

// Reason says why a call was refused. Its value is what goes on the wire.
type Reason string

// The reasons.
const (
	RateLimited      Reason = "rate_limited"
	Overloaded       Reason = "overloaded"
	BulkheadFull     Reason = "bulkhead_full"
	SwitchedOff      Reason = "switched_off"
	ReadOnly         Reason = "read_only"
	DeadlineTooShort Reason = "deadline_too_short"
	BreakerOpen      Reason = "breaker_open"
	Throttled        Reason = "throttled"
	// OutOfOrder is a write that was not sent, as an earlier one to its resource is queued.
	OutOfOrder Reason = "out_of_order"
)

// Reasons lists every reason.
var Reasons = [...]Reason{
	RateLimited, Overloaded, BulkheadFull, SwitchedOff, ReadOnly, DeadlineTooShort, BreakerOpen, Throttled, OutOfOrder,
}
