// Package deadline holds the arithmetic of deadlines, the engine's clock, and the
// contexts that end calls.
package deadline

import (
	"context"
	"errors"
	"math"
	"time"
)

const (
	// Least is the time under which a call is not worth beginning.
	Least = time.Millisecond
	// Never is the deadline of a call that has none.
	Never time.Duration = math.MaxInt64

	// A downstream call leaves its caller a share of the time, within bounds.
	reserveShare = 10
	maxReserve   = 250 * time.Millisecond
)

// Share returns what a downstream call gets of the time left. The reserve lets
// its caller answer, or fall back, before its own deadline.
func Share(left time.Duration) time.Duration {
	return left - min(max(left/reserveShare, Least), maxReserve)
}

const (
	// ShortBackstop and LongBackstop bound the wait for the answer to a call that
	// has no deadline.
	ShortBackstop = 30 * time.Second
	LongBackstop  = 10 * time.Minute

	// The short one needs this many answers, all this many times quicker than it.
	backstopAnswers = 100
	backstopMargin  = 10
)

// Backstop returns how long a call with no deadline waits, given how many answers
// its endpoint has given and the slowest of them.
func Backstop(answers int, slowest time.Duration) time.Duration {
	if answers >= backstopAnswers && slowest <= ShortBackstop/backstopMargin {
		return ShortBackstop
	}
	return LongBackstop
}

// Expired reports whether ctx has ended for want of time.
func Expired(ctx context.Context) bool { return errors.Is(ctx.Err(), context.DeadlineExceeded) }

// LongAgo is a deadline that ends a connection's reading or writing at once.
var LongAgo = time.Unix(1, 0)
