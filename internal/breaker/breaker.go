// Package breaker stops calls to a dependency that is failing, and lets them
// back as it recovers. Times are durations since an origin of the caller's
// choosing.
//
// A Circuit is the way in. With no settings written, a breaker opens only on a
// streak of failures that cannot be chance (streak.go), and then turns away at
// most a quarter more calls than the outage has cost already (schedule.go).
package breaker

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// State is where a breaker stands.
type State uint8

// The states, from best to worst.
const (
	Closed State = iota
	Ramping
	HalfOpen
	Open

	states
)

// forgetAfter is how long an outage is remembered with no call to test it.
const forgetAfter = time.Hour

// ticket ties a result to the generation that admitted its call, so that a
// late one changes nothing. The zero ticket is never counted.
type ticket struct {
	generation uint64
	// admitted is when a probe was let through.
	admitted time.Duration
	// probe names the half-open slot that the call holds, if any.
	probe uint32
	// awaited is set if a ramp waits to hear of the call.
	awaited bool
}

// Breaker is the state of one endpoint, or of one target as a whole. Its zero
// value is closed.
type Breaker struct {
	// phase is the generation times states, plus the State. A generation lasts
	// from a trip until the probes have passed, then through the ramp, and then
	// until the next trip.
	phase     atomic.Uint64
	openUntil atomic.Int64
	changed   atomic.Bool
	// troubled is set while a success would change something. Otherwise it takes no lock.
	troubled atomic.Bool
	// failing and lastTurn are an endpoint's standing with its target, and whole
	// is set while a target cannot be reached. See Circuit.
	failing, whole atomic.Bool
	lastTurn       atomic.Uint32

	mu     sync.Mutex
	window window
	streak streak
	// outage is nil until the first trip.
	outage *outage
	log    changeLog
}

// State returns the state as of the last call.
func (b *Breaker) State() State { return State(b.phase.Load() % uint64(states)) }

func (b *Breaker) ticket() ticket { return ticketOf(b.phase.Load()) }

func ticketOf(phase uint64) ticket { return ticket{generation: phase/uint64(states) + 1} }

// Forgettable reports whether a new breaker would serve as well.
func (b *Breaker) Forgettable(now time.Duration) bool {
	return b.State() == Closed || now > time.Duration(b.openUntil.Load())+forgetAfter
}

// Reset closes the breaker and forgets its trips, with no Change.
func (b *Breaker) Reset() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.window, b.streak, b.outage, b.log.shown = window{}, streak{}, nil, Closed
	b.openUntil.Store(0)
	b.failing.Store(false)
	b.begin(Closed)
}

// begin starts a generation.
func (b *Breaker) begin(state State) {
	b.streak.clear()
	b.phase.Store(b.ticket().generation*uint64(states) + uint64(state))
}

// move changes the state within a generation.
func (b *Breaker) move(state State) {
	b.phase.Store(b.phase.Load() - uint64(b.State()) + uint64(state))
}

// allow decides on a call to an endpoint, which is b itself unless b is a target's.
func (b *Breaker) allow(c *Call, endpoint *Breaker) (ticket, Decision) {
	if phase := b.phase.Load(); State(phase%uint64(states)) == Closed {
		return ticketOf(phase), Decision{}
	}
	if wait := time.Duration(b.openUntil.Load()) - c.Now; wait > 0 && c.Settings.timed() {
		return ticket{}, Decision{Refuse, wait}
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	switch state := b.State(); {
	case state == Closed:
		return b.ticket(), Decision{}
	case state != Ramping:
		return b.allowProbe(c, endpoint)
	case b.outage.timedRamp:
		return b.allowOnRamp(c)
	default:
		return b.allowInSlowStart(c)
	}
}

// record counts a result, and reports whether it opened the breaker. A target's
// breaker notes in the result whether failure is widespread.
func (b *Breaker) record(t ticket, r *Result, endpoint *Breaker) (tripped bool) {
	if t.probe == 0 && !t.awaited {
		uneventful := r.Verdict == Success && !b.troubled.Load() && !r.Settings.windowed()
		if uneventful || r.Verdict == Ignored {
			return false
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if t.generation != b.ticket().generation {
		return false
	}
	state := b.State()
	if state == Open || state == HalfOpen {
		b.recordProbe(t, r)
		return false
	}
	if t.awaited {
		b.outage.unheard--
	}
	if r.Verdict == Ignored {
		return false
	}

	cause, counts := b.judge(r, endpoint)
	switch {
	case cause != "":
		b.trip(r, cause, counts)
	case state == Ramping && b.outage.timedRamp:
		b.outage.ramp.heard = b.outage.ramp.heard || t.awaited
	case state == Ramping && r.Verdict == Success:
		b.outage.slowStart.grow(r.Took)
		b.endSlowStart(r.Context, r.Settings, r.Now)
	}
	b.troubled.Store(b.State() != Closed || !b.streak.quiet())
	return cause != ""
}

// judge counts a result, and names the condition that is then met, if any.
func (b *Breaker) judge(r *Result, endpoint *Breaker) (cause string, counts Counts) {
	s, failed, ramping := r.Settings, r.Verdict == Failure, b.State() == Ramping
	if failed {
		b.streak.fail(r, endpoint)
	} else {
		b.streak.succeed()
	}
	counts = Counts{Calls: b.streak.failures, Failures: b.streak.failures}
	if ramping && b.outage.timedRamp {
		b.outage.ramp.counts.add(failed, r.slow())
		counts = b.outage.ramp.counts
	} else if s.windowed() {
		counts = *b.window.add(s.Window, r.Now, failed, r.slow())
		cause = counts.exceeds(s)
	}
	// A streak is the target's to answer for if it spans endpoints, or is of
	// failures to connect. Otherwise it is the endpoint's.
	ours := !r.widespread || !s.automatic()
	if endpoint != b {
		r.widespread = b.streak.spread
		ours = r.widespread || r.Unreachable
	}
	if ours && b.streak.reaches(s, ramping) {
		cause = "consecutive_failures"
	}
	return cause, counts
}

// forgive ends the streak, because one endpoint has taken the blame for it.
func (b *Breaker) forgive() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.streak.clear()
}

// recover lets traffic back, once the probes have passed.
func (b *Breaker) recover(r *Result) {
	o, s := b.outage, r.Settings
	b.window, o.trial, o.unheard, o.timedRamp = window{}, nil, 0, s.RampUp > 0
	switch {
	case s.RampUp == Auto:
		o.slowStart = newSlowStart(r.Now)
		o.schedule.hope(r.Now)
		b.begin(Ramping)
	case o.timedRamp:
		o.ramp = ramp{level: 1, since: r.Now}
		b.begin(Ramping)
		b.report(Change{Context: r.Context, To: Ramping})
	default:
		b.close(r.Context, r.Now)
	}
}

func (b *Breaker) close(ctx context.Context, now time.Duration) {
	b.outage.closedAt = now
	b.begin(Closed)
	b.report(Change{Context: ctx, To: Closed})
}
