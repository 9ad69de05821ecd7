package redisx

import (
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/spillway/spillway/policy"
)

const (
	minBackoff = 50 * time.Millisecond
	maxBackoff = 5 * time.Second
	// maxPushback bounds the wait that a rejection can ask for.
	maxPushback = time.Minute
)

// backoff slows a worker to one call at a time, ever further apart, from a
// failure until the next success.
type backoff struct {
	mu    sync.Mutex
	delay time.Duration // Zero while calls succeed.
	// retryAt follows the last failure, and probeUntil the last probe's start.
	retryAt, probeUntil time.Time
	// pauseUntil is the end of the pauses owed, which no success cuts short.
	pauseUntil time.Time
}

func (b *backoff) remaining() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	return max(time.Until(b.retryAt), time.Until(b.probeUntil), time.Until(b.pauseUntil))
}

// waiting reports whether the wait after the last failure has yet to end.
func (b *backoff) waiting() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return time.Now().Before(b.retryAt)
}

// beginProbe reports whether the worker is backing off. If so it holds further
// calls back until this one ends, or has hung for long.
func (b *backoff) beginProbe() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.delay > 0 {
		b.probeUntil = time.Now().Add(maxBackoff)
	}
	return b.delay > 0
}

// skipped ends a turn that said nothing of the dependency's health.
func (b *backoff) skipped() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.probeUntil = time.Time{}
}

// pause adds one short wait, which does not grow, for a failure that may be one
// call's alone or the first of a whole queue's.
func (b *backoff) pause() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pauseUntil = time.Now().Add(max(time.Until(b.pauseUntil), 0) + minBackoff)
}

func (b *backoff) succeeded() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.delay, b.retryAt, b.probeUntil = 0, time.Time{}, time.Time{}
}

// failed reports whether this failure is the first since a success.
func (b *backoff) failed(err error) (first bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	first = b.delay == 0
	// Calls that were under way together count as one failure.
	if now := time.Now(); !now.Before(b.retryAt) {
		b.delay = min(max(2*b.delay, minBackoff), maxBackoff)
		b.retryAt = now.Add(b.delay - rand.N(b.delay/2))
	}
	if rejection, ok := errors.AsType[*policy.Rejection](err); ok {
		if at := time.Now().Add(min(rejection.RetryAfter, maxPushback)); at.After(b.retryAt) {
			b.retryAt = at
		}
	}
	b.probeUntil = time.Time{}
	return first
}
