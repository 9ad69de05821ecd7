package breaker

import (
	"context"
	"slices"
	"time"

	"github.com/sony/gobreaker/v2"
)

// probe is a half-open slot in use. gobreaker would wait for it for ever.
type probe struct {
	id      uint32
	expires time.Duration
	done    func(error)
}

func (b *Breaker) allowProbe(ctx context.Context, s *Settings, now time.Duration) (Ticket, time.Duration, bool) {
	for len(b.probes) > 0 && b.probes[0].expires <= now {
		b.takeSlot(0)(errIgnored)
	}
	done, err := b.outage.Allow()
	if err != nil {
		return Ticket{}, max(time.Duration(b.openUntil.Load())-now, sparseGap), false
	}
	if b.State() == Open {
		b.enter(Change{Context: ctx, To: HalfOpen})
	}
	b.lastProbe++
	b.probes = append(b.probes, probe{b.lastProbe, now + s.OpenFor, done})
	return Ticket{era: b.phase.Load() + 1, probe: b.lastProbe}, 0, true
}

func (b *Breaker) takeSlot(i int) (done func(error)) {
	done = b.probes[i].done
	b.probes = slices.Delete(b.probes, i, i+1)
	return done
}

func (b *Breaker) recordProbe(ctx context.Context, s *Settings, id uint32, now time.Duration, v Verdict, slow bool) {
	var result error
	switch {
	case v == Ignored:
		result = errIgnored
	case v == Failure, slow && s.SlowRatio > 0:
		result = errFailed
	}

	// A probe that outlived its slot still counts, in another one: a dependency
	// that always takes longer than the expiry must be able to recover.
	if i := slices.IndexFunc(b.probes, func(p probe) bool { return p.id == id }); i >= 0 {
		b.takeSlot(i)(result)
	} else if done, err := b.outage.Allow(); err == nil {
		done(result)
	} else if v != Ignored && len(b.probes) > 0 {
		b.takeSlot(0)(result)
	}

	switch {
	case b.outage.State() == gobreaker.StateClosed && s.RampUp > 0:
		b.ramp = ramp{level: 1, since: now}
		b.enter(Change{Context: ctx, To: Ramping})
	case b.outage.State() == gobreaker.StateClosed:
		b.close(ctx, now)
	case b.outage.State() == gobreaker.StateOpen:
		var counts Counts
		counts.add(v == Failure, slow)
		b.trip(ctx, s, now, "probe_failed", counts)
	}
}
