package breaker

import (
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sony/gobreaker/v2"
)

// outage is what a breaker needs from its first trip on.
type outage struct {
	// trial runs the half-open state: it hands out the probes' slots, and says
	// when enough have passed. It hears the result that tripped the breaker, and
	// then each probe's. It is nil once they have passed.
	trial     *gobreaker.TwoStepCircuitBreaker[struct{}]
	trialSize int
	probes    []probe
	lastProbe uint32

	// openFor is the last open time, and 0 if probes follow the schedule.
	openFor  time.Duration
	schedule schedule

	// timedRamp says which of the two lets traffic back, and unheard counts the
	// calls under way that it waits to hear of.
	timedRamp bool
	ramp      ramp
	slowStart slowStart
	unheard   int
	closedAt  time.Duration
}

// probe is a half-open slot in use. gobreaker would wait for it for ever.
type probe struct {
	id   uint32
	sent time.Duration
	done func(error)
}

var (
	errUnhealthy = errors.New("unhealthy")
	errIgnored   = errors.New("ignored")
)

// trip opens the breaker, because r met a condition.
func (b *Breaker) trip(r *Result, cause string, counts Counts) {
	if b.outage == nil {
		b.outage = new(outage)
	}
	o, s := b.outage, r.Settings
	if b.State() == Closed {
		o.schedule = newSchedule(&b.streak, r)
		// Only a long healthy spell forgives earlier trips; otherwise a dependency
		// that is half healthy would be retried at the shortest interval for ever.
		if r.Now-o.closedAt >= max(s.MaxOpenFor, s.Window) {
			o.openFor = 0
		}
	} else {
		o.schedule.restart(r.Now)
	}
	if o.trial == nil || o.trialSize != s.Probes {
		o.startTrial(s.Probes)
	}
	wait := o.nextOpenTime(s)
	change := Change{Context: r.Context, To: Open, Cause: cause, Counts: counts, Consecutive: b.streak.failures, OpenFor: wait}
	if !s.timed() {
		change.OpenFor = o.schedule.gap(s)
	}
	o.probes = nil
	b.openUntil.Store(int64(r.Now + wait))
	b.whole.Store(r.Unreachable || !s.automatic())
	b.troubled.Store(true)
	b.begin(Open)
	b.report(change)
}

func (o *outage) startTrial(probes int) {
	o.trialSize = probes
	o.trial = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		MaxRequests: uint32(probes),
		// Its timeout is fixed, and ours grows, so it is asked only when a probe is due.
		Timeout:     time.Nanosecond,
		ReadyToTrip: func(gobreaker.Counts) bool { return true },
		IsExcluded:  func(err error) bool { return errors.Is(err, errIgnored) },
	})
	done, _ := o.trial.Allow() // A new one is closed, and admits.
	done(errUnhealthy)
}

// nextOpenTime doubles a written open time on each relapse.
func (o *outage) nextOpenTime(s *Settings) time.Duration {
	if !s.timed() {
		o.openFor = 0
		return 0
	}
	o.openFor = max(min(2*o.openFor, s.MaxOpenFor), s.OpenFor)
	// Jitter parts instances that tripped together, within the written bounds.
	jitter := rand.N(o.openFor/10 + 1)
	if o.openFor+jitter <= s.MaxOpenFor {
		return o.openFor + jitter
	}
	return max(o.openFor-jitter, s.OpenFor)
}

// allowProbe decides on a call while the breaker is open or half open.
func (b *Breaker) allowProbe(c *Call, endpoint *Breaker) (ticket, Decision) {
	if c.Settings.timed() {
		return b.allowTimedProbe(c)
	}
	o := b.outage
	if c.Retry {
		return ticket{}, Decision{Refuse, o.schedule.gap(c.Settings)} // Its call has had its turn.
	}
	// A target's probes must not all go to its busiest endpoint, which may be the
	// only one that is still broken.
	overlooked := endpoint != b && o.lastProbe-endpoint.lastTurn.Load() >= turns
	due := o.schedule.due(c, overlooked)
	if due {
		o.expire(c.Now)
	}
	if due || b.State() == HalfOpen {
		if t, ok := b.takeSlot(c); ok {
			endpoint.lastTurn.Store(t.probe)
			o.schedule.probe(c, len(o.probes) == 1)
			b.openUntil.Store(int64(c.Now))
			return t, Decision{}
		}
	}
	decision := o.schedule.withhold(c)
	if decision.Action == Pass {
		return b.ticket(), decision
	}
	return ticket{}, decision
}

func (b *Breaker) allowTimedProbe(c *Call) (ticket, Decision) {
	if wait := time.Duration(b.openUntil.Load()) - c.Now; wait > 0 {
		return ticket{}, Decision{Refuse, wait}
	}
	b.outage.expire(c.Now - c.Settings.OpenFor)
	t, ok := b.takeSlot(c)
	if !ok {
		return ticket{}, Decision{Refuse, sparseGap}
	}
	b.report(Change{Context: c.Context, To: HalfOpen})
	return t, Decision{}
}

func (b *Breaker) takeSlot(c *Call) (t ticket, ok bool) {
	o := b.outage
	done, err := o.trial.Allow()
	if err != nil {
		return ticket{}, false
	}
	b.move(HalfOpen)
	o.lastProbe++
	o.probes = append(o.probes, probe{o.lastProbe, c.Now, done})
	t = b.ticket()
	t.probe, t.admitted = o.lastProbe, c.Now
	return t, true
}

// expire frees the slots of the probes that were sent by then.
func (o *outage) expire(then time.Duration) {
	for len(o.probes) > 0 && o.probes[0].sent <= then {
		o.freeSlot(0, errIgnored)
	}
}

func (o *outage) freeSlot(i int, result error) {
	o.probes[i].done(result)
	o.probes = slices.Delete(o.probes, i, i+1)
}

// recordProbe counts the result of a call that was sent since the trip.
func (b *Breaker) recordProbe(t ticket, r *Result) {
	o, s := b.outage, r.Settings
	var result error
	switch {
	case r.Verdict == Ignored:
		result = errIgnored
	case r.Verdict == Failure, r.slow() && s.SlowRatio > 0:
		result = errUnhealthy
		o.schedule.failed(r, t.admitted)
		b.whole.Store(r.Unreachable || !s.automatic())
	}

	// A probe that outlived its slot still counts, in another one: a dependency
	// that always takes longer than the expiry must be able to recover. On the
	// schedule a late failure does not, since later probes have left by then.
	held := slices.IndexFunc(o.probes, func(p probe) bool { return p.id == t.probe })
	if held >= 0 {
		o.freeSlot(held, result)
	} else if r.Verdict == Ignored || result != nil && !s.timed() {
		return
	} else if done, err := o.trial.Allow(); err == nil {
		done(result)
	} else if len(o.probes) > 0 {
		o.freeSlot(0, result)
	}

	switch {
	case result == nil && o.trial.State() == gobreaker.StateClosed:
		b.recover(r)
	case result == nil || r.Verdict == Ignored:
	case s.timed() || b.log.shown != Open || o.trialSize != s.Probes:
		var counts Counts
		counts.add(r.Verdict == Failure, r.slow())
		b.trip(r, "probe_failed", counts)
	default:
		o.probes = nil
		b.move(Open)
	}
}
