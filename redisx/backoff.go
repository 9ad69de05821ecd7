package redisx

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"net/url"
	"sync"
	"time"

	"github.com/spillway/spillway/policy"
)

const (
	minBackoff = 50 * time.Millisecond
	maxBackoff = 5 * time.Second
	// maxFirstBackoff follows a call's first replay, whose failure may yet be its own.
	maxFirstBackoff = 500 * time.Millisecond
	// maxPushback bounds the wait that a rejection can ask for.
	maxPushback = time.Minute
	// blip is how long an outage may hold up the worker's other calls.
	blip = 2 * time.Second
	// maxAway bounds the dependencies that a worker remembers.
	maxAway = 4096
)

// dependencyOf names what a call needs in order to be delivered.
func dependencyOf(call *policy.QueuedCall) string {
	if call.Protocol == policy.HTTP {
		if u, err := url.Parse(call.Target); err == nil {
			return u.Host
		}
	}
	return cmp.Or(call.Target, call.Method)
}

// backoffs slows the calls to a dependency to one at a time, ever further apart,
// from a failure until the next success. Other dependencies are left alone.
type backoffs struct {
	mu   sync.Mutex
	away map[string]backoff
}

type backoff struct {
	since time.Time
	delay time.Duration
	// retryAt follows the last failure, and probeUntil the last probe's start.
	retryAt, probeUntil time.Time
}

// await is admit for a call that is in hand. It waits out a blip, which costs less
// than to set every call aside.
func (b *backoffs) await(ctx context.Context, dependency string, most time.Duration) (wait time.Duration, ok bool) {
	for {
		wait, lasted, ok := b.admit(dependency)
		if ok || lasted >= min(blip, most) || !sleep(ctx, min(wait, minBackoff)) {
			return wait, ok
		}
	}
}

// admit says whether a call may go now, or else how long it should wait and the
// outage has lasted. One that goes to a dependency that is away holds others back
// until it ends, or has hung for long.
func (b *backoffs) admit(dependency string) (wait, lasted time.Duration, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	state, away := b.away[dependency]
	if now := time.Now(); now.Before(state.retryAt) || now.Before(state.probeUntil) {
		return max(state.retryAt.Sub(now), minBackoff), now.Sub(state.since), false
	} else if away {
		state.probeUntil = now.Add(maxBackoff)
		b.away[dependency] = state
	}
	return 0, 0, true
}

// skipped ends a turn that said nothing of the dependency's health.
func (b *backoffs) skipped(dependency string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if state, away := b.away[dependency]; away {
		state.probeUntil = time.Time{}
		b.away[dependency] = state
	}
}

func (b *backoffs) succeeded(dependency string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.away, dependency)
}

// failed reports whether this failure is the first since a success.
func (b *backoffs) failed(dependency string, attempts int, err error) (first bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	state, away := b.away[dependency]
	now := time.Now()
	if !away {
		state.since = now
	}
	// Calls that were under way together count as one failure.
	if !now.Before(state.retryAt) {
		state.delay = min(max(2*state.delay, minBackoff), maxBackoff)
		if attempts == 1 {
			state.delay = min(state.delay, maxFirstBackoff)
		}
		state.retryAt = now.Add(state.delay - rand.N(state.delay/2))
	}
	if rejection, ok := errors.AsType[*policy.Rejection](err); ok {
		if at := now.Add(min(rejection.RetryAfter, maxPushback)); at.After(state.retryAt) {
			state.retryAt = at
		}
	}
	if state.probeUntil = (time.Time{}); b.away == nil || !away && len(b.away) >= maxAway {
		b.away = map[string]backoff{}
	}
	b.away[dependency] = state
	return !away
}

// pauses are short waits of the whole worker, which add up and do not grow.
type pauses struct {
	mu    sync.Mutex
	until time.Time
}

func (p *pauses) add() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.until = time.Now().Add(max(time.Until(p.until), 0) + minBackoff)
}

func (p *pauses) remaining() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Until(p.until)
}
