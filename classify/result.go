// Package classify says what the result of a call means, and whether a call
// may be sent twice. It answers two separate questions of each result: does it
// count against the dependency, and is it worth retrying?
//
// [Answer] and [Error] read a status or an error. [Judge] adds what else is known
// of the attempt, and says whose fault a failure is.
package classify

import (
	"net/http"
	"time"
)

// Class says how a result counts.
type Class uint8

// The classes. A breaker counts Success and ClientError as healthy answers,
// Failure and Timeout as failures, and the others not at all.
const (
	Success Class = iota
	// ClientError is a 4xx or its like: the dependency works, the call was wrong.
	ClientError
	Failure
	Timeout
	// Cancelled means that the caller gave up.
	Cancelled
	// Ignored is an answer that says nothing about health, such as a 429.
	Ignored
)

// Result is what one attempt came to.
type Result struct {
	Class Class
	// Retry says that another attempt may do better. Only idempotent calls get one.
	Retry bool
	// Unsent says that the call provably never left this process.
	Unsent bool
	Status Status
	// Code is the gRPC code that an HTTP error stands for, as in Connect, or OK for none.
	Code Status
	Signals
}

// Signals are what a peer said beside its status.
type Signals struct {
	// Reason is set if the peer's own Spillway rejected the call.
	Reason string
	// Wait is the least time before a retry, if HasWait is set.
	Wait    time.Duration
	HasWait bool
	// Stop means "don't retry me", and Again "do", whatever the status.
	Stop, Again bool
	// Limited says that a rate limit or a quota refused the call.
	Limited bool
	// Downstream says that the peer failed because a call of its own was refused.
	Downstream bool
}

// Panicked is the result of a handler that did not return.
var Panicked = Result{Class: Failure, Status: NoStatus}

// MayHaveApplied reports whether a write that came to this may have taken effect,
// though its caller cannot be told that it did.
func (r *Result) MayHaveApplied() bool {
	return (r.Class == Failure || r.Class == Timeout || r.Class == Cancelled) && !r.Unsent
}

// Refused reports whether a peer, or one behind it, turned the call away.
func (r *Result) Refused() bool {
	return r.Reason != "" || r.Downstream || r.Limited || r.Status == ResourceExhausted
}

// Answer classifies an HTTP status or a gRPC code.
func Answer(status Status, signals Signals) Result {
	r := Result{Status: status, Signals: signals}
	// Bare, RESOURCE_EXHAUSTED may mean an oversized reply to work that was done.
	r.Limited = r.Limited || tooManyRequests(status) || status == ResourceExhausted && signals.HasWait
	switch {
	case status == OK || status >= 100 && status < 400:
		r.Signals = Signals{}
	case signals.Reason != "":
		r.Class, r.Retry = Ignored, signals.HasWait
	case r.Limited || status == ResourceExhausted:
		r.Class, r.Retry = Ignored, signals.HasWait || tooManyRequests(status)
	default:
		r.Class, r.Retry = errorStatus(status)
	}
	r.Retry = r.Retry || r.Again
	return r
}

// Statuses that no standard has, and that large providers and CDNs send.
const (
	statusEnhanceYourCalm = 420
	// From the first to the second, Cloudflare could not get an answer from the origin.
	statusOriginError, statusOriginTimeout = 520, 524
	statusOverloaded                       = 529
)

func tooManyRequests(status Status) bool {
	return status == http.StatusTooManyRequests || status == statusEnhanceYourCalm
}

func errorStatus(status Status) (class Class, retry bool) {
	switch status {
	case http.StatusRequestTimeout:
		return ClientError, true
	case http.StatusNotImplemented, http.StatusHTTPVersionNotSupported, Unimplemented:
		return Ignored, false
	case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout, statusOverloaded, Unavailable:
		return Failure, true
	case DeadlineExceeded:
		return Timeout, false
	case Canceled:
		return Cancelled, false
	case InvalidArgument, NotFound, AlreadyExists, PermissionDenied, Unauthenticated,
		FailedPrecondition, OutOfRange, Aborted:
		return ClientError, false
	}
	if status >= 400 && status < 500 {
		return ClientError, false
	}
	return Failure, status >= statusOriginError && status <= statusOriginTimeout
}
