package policy

import "github.com/spillway/spillway/adapter/contract"

// Rejection is the error for a call that this process refused. Its Reason says
// why, its Rule names the rule, and its RetryAfter is the least time worth
// waiting, or zero if trying again will not help.
type Rejection = contract.Rejection

// ErrRejected matches every *[Rejection] in errors.Is.
var ErrRejected = contract.ErrRejected

// The headers that services running Spillway exchange. gRPC metadata has the
// same names, in lower case.
const (
	HeaderRetryAttempt   = contract.HeaderRetryAttempt
	HeaderPriority       = contract.HeaderPriority
	HeaderCaller         = contract.HeaderCaller
	HeaderFallback       = contract.HeaderFallback
	HeaderIdempotencyKey = contract.HeaderIdempotencyKey
)
