// Package deadline holds the arithmetic of deadlines, and a timeout that
// covers only the wait for an answer to begin.
package deadline

import (
	"context"
	"errors"
	"time"
)

const (
	// Least is the time under which a call is not worth beginning.
	Least = time.Millisecond
	// Default is how long a call with no deadline waits for an answer.
	Default = 30 * time.Second
)

// Share returns what a downstream call gets of the time left. The reserve lets
// its caller answer, or fall back, before its own deadline.
func Share(left time.Duration) time.Duration {
	return left - min(max(left/10, time.Millisecond), 250*time.Millisecond)
}

// Fair reports whether a call that timed out after being allowed so long says
// something about its dependency, whose usual latency may be unknown (zero).
func Fair(allowed, usual time.Duration) bool {
	if usual == 0 {
		return allowed >= 250*time.Millisecond
	}
	return allowed >= max(4*usual, 10*time.Millisecond)
}

// Expired reports whether ctx has ended for want of time.
func Expired(ctx context.Context) bool { return errors.Is(ctx.Err(), context.DeadlineExceeded) }
