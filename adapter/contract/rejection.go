package contract

import (
	"context"
	"errors"
	"time"

	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/observe"
)

// ErrRejected matches every *Rejection in errors.Is.
var ErrRejected = errors.New("spillway: rejected")

// Rejection is the error for a call that this process refused.
type Rejection struct {
	Reason observe.Reason
	// Rule names the rule that the call matched, or is "default".
	Rule string
	// RetryAfter is the least time worth waiting. Zero means that trying again
	// will not help.
	RetryAfter time.Duration
	// Rate is the limit that refused a RateLimited call.
	Rate config.Rate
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
func (r *Rejection) Timeout() bool { return r.Reason == observe.DeadlineTooShort }
