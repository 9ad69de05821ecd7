// Package breaker stops calls to a dependency that is failing, and lets them
// back gradually. Times are durations since an origin of the caller's choosing.
package breaker

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sony/gobreaker/v2"
)

// Settings come with each call, so that they can change without losing state.
// A zero condition is off.
type Settings struct {
	Window                      time.Duration
	MinCalls                    int
	FailureRatio, SlowRatio     float64
	FailureCount, Consecutive   int
	SlowCall                    time.Duration
	OpenFor, MaxOpenFor, RampUp time.Duration
	Probes                      int
}

// State is where a breaker stands.
type State uint8

// The states.
const (
	Closed State = iota
	Open
	HalfOpen
	Ramping
)

// Verdict is how a call counts.
type Verdict uint8

// The verdicts.
const (
	Ignored Verdict = iota
	Success
	Failure
)

// Ticket ties a result to the state that admitted its call, so that a late
// one changes nothing. The zero Ticket is never counted.
type Ticket struct {
	era   uint64
	probe uint32
	// awaited is set if a ramp waits to hear of the call.
	awaited bool
}

// Probe reports whether recovery is waiting for this call's result.
func (t Ticket) Probe() bool { return t.probe != 0 }

// Breaker is one method's breaker. Its zero value is closed.
//
// While it is closed, a window of our own judges the calls. A trip starts a
// gobreaker that runs the outage: the open time, the probes and their outcome.
// gobreaker's settings are fixed, so each outage has its own.
type Breaker struct {
	// phase is the number of changes so far, times 4, plus the State.
	phase     atomic.Uint64
	openUntil atomic.Int64
	changed   atomic.Bool

	mu          sync.Mutex
	window      window
	consecutive int
	outage      *gobreaker.TwoStepCircuitBreaker[struct{}]
	probes      []probe
	lastProbe   uint32
	ramp        ramp
	openFor     time.Duration
	closedAt    time.Duration
	changes     []Change
	draining    bool
}

// State returns the state as of the last call.
func (b *Breaker) State() State { return State(b.phase.Load() % 4) }

// Forgettable reports whether a new breaker would serve as well: this one is
// closed, or its open time ended an hour ago.
func (b *Breaker) Forgettable(now time.Duration) bool {
	return b.State() == Closed || now > time.Duration(b.openUntil.Load())+time.Hour
}

// Reset closes the breaker and forgets its trips, with no Change.
func (b *Breaker) Reset() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.window, b.consecutive, b.openFor = window{}, 0, 0
	b.openUntil.Store(0)
	b.advance(Closed)
}

// Allow admits a call, or says how long to wait. Record must follow an
// admission exactly once. brief is false for a call that is meant to stay open.
func (b *Breaker) Allow(ctx context.Context, s *Settings, now time.Duration, brief bool) (t Ticket, wait time.Duration, ok bool) {
	phase := b.phase.Load()
	if State(phase%4) == Closed {
		return Ticket{era: phase + 1}, 0, true
	}
	if wait := time.Duration(b.openUntil.Load()) - now; wait > 0 {
		return Ticket{}, wait, false
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	switch b.State() {
	case Open, HalfOpen:
		return b.allowProbe(ctx, s, now)
	case Ramping:
		if b.climb(ctx, s, now); b.State() == Open {
			return Ticket{}, b.openFor, false
		}
		if b.State() == Ramping && !b.ramp.admit(now) {
			return Ticket{}, sparseGap, false
		}
		if t.awaited = brief; brief {
			b.ramp.unheard++
		}
	}
	t.era = b.phase.Load() + 1
	return t, 0, true
}

// Record counts the result of a call that took the given time to answer.
func (b *Breaker) Record(ctx context.Context, s *Settings, t Ticket, now, took time.Duration, v Verdict) {
	slow := s.SlowCall > 0 && took >= s.SlowCall
	if v == Ignored && !t.Probe() && !t.awaited {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if t.era != b.phase.Load()+1 {
		return
	}
	if t.Probe() {
		b.recordProbe(ctx, s, t.probe, now, v, slow)
		return
	}

	if t.awaited {
		b.ramp.unheard--
		if v == Ignored {
			return
		}
		b.ramp.heard = true
	}
	if v == Failure {
		b.consecutive++
	} else {
		b.consecutive = 0
	}
	counts, cause := &b.ramp.counts, ""
	if b.State() == Ramping {
		counts.add(v == Failure, slow)
	} else {
		counts = b.window.add(s.Window, now, v == Failure, slow)
		cause = counts.exceeds(s)
	}
	if s.Consecutive > 0 && b.consecutive >= s.Consecutive {
		cause = "consecutive_failures"
	}
	if cause != "" {
		b.trip(ctx, s, now, cause, *counts)
	}
}

var (
	errFailed  = errors.New("failed")
	errIgnored = errors.New("ignored")
)

func (b *Breaker) trip(ctx context.Context, s *Settings, now time.Duration, cause string, counts Counts) {
	// Only a long healthy spell forgives earlier trips; otherwise a dependency
	// that is half healthy would be retried at the shortest interval for ever.
	if b.State() == Closed && now-b.closedAt >= max(s.MaxOpenFor, s.Window) {
		b.openFor = 0
	}
	wait := s.OpenFor
	if b.openFor > 0 {
		wait = max(min(2*b.openFor, s.MaxOpenFor), s.OpenFor)
	}
	b.openFor = wait
	// Jitter parts instances that tripped together, within the written bounds.
	if jitter := rand.N(wait/10 + 1); wait+jitter <= s.MaxOpenFor {
		wait += jitter
	} else {
		wait = max(wait-jitter, s.OpenFor)
	}

	b.outage = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		MaxRequests: uint32(s.Probes),
		Timeout:     max(wait-1, 1), // it opens strictly after its timeout
		ReadyToTrip: func(gobreaker.Counts) bool { return true },
		IsExcluded:  func(err error) bool { return errors.Is(err, errIgnored) },
	})
	done, _ := b.outage.Allow() // a new one is closed, and admits
	done(errFailed)
	b.openUntil.Store(int64(now + wait))
	b.probes = nil
	b.enter(Change{Context: ctx, To: Open, Cause: cause, Counts: counts, Consecutive: b.consecutive, OpenFor: wait})
}

func (b *Breaker) close(ctx context.Context, now time.Duration) {
	b.window, b.closedAt = window{}, now
	b.enter(Change{Context: ctx, To: Closed})
}
