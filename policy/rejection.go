package policy

import (
	"context"
	"errors"
	"time"
)

// ErrRejected matches every *Rejection in errors.Is.
var ErrRejected = errors.New("spillway: rejected")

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
)

var reasons = [...]Reason{
	RateLimited, Overloaded, BulkheadFull, SwitchedOff, ReadOnly, DeadlineTooShort, BreakerOpen, Throttled,
}

// Rejection is the error for a call that this process refused.
type Rejection struct {
	Reason Reason
	// Rule names the rule that the call matched, or is "default".
	Rule string
	// RetryAfter is the least time worth waiting. Zero means that trying again
	// will not help.
	RetryAfter time.Duration
	// Rate is the limit that refused a RateLimited call.
	Rate Rate
}

func (r *Rejection) Error() string {
	return "spillway: call rejected: " + string(r.Reason) + " (rule " + r.Rule + ")"
}

// Is makes errors.Is(err, ErrRejected) hold. A call that had no time left
// matches context.DeadlineExceeded too, as it would without a policy.
func (r *Rejection) Is(target error) bool {
	return target == ErrRejected || target == context.DeadlineExceeded && r.Timeout()
}

// Timeout is what url.Error and os.IsTimeout ask for.
func (r *Rejection) Timeout() bool { return r.Reason == DeadlineTooShort }
