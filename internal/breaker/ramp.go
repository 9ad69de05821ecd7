package breaker

import "time"

const (
	levels = 10
	// sparseGap is the spacing at which calls pass a ramp whatever its level:
	// so few cannot be a stampede.
	sparseGap = 50 * time.Millisecond
)

// ramp lets traffic back over a written time. It admits level tenths of the calls.
type ramp struct {
	level    int
	since    time.Duration
	counts   Counts
	credit   int
	admitted time.Duration
	// heard is set once a call that was awaited counts in this step.
	heard bool
}

func (r *ramp) admit(now time.Duration) bool {
	r.credit += r.level
	if r.credit < levels && now-r.admitted < sparseGap {
		return false
	}
	r.credit, r.admitted = max(r.credit-levels, 0), now
	return true
}

func (b *Breaker) allowOnRamp(c *Call) (ticket, Decision) {
	b.climb(c)
	switch {
	case b.State() == Open:
		return ticket{}, Decision{Refuse, max(b.outage.openFor, leastGap)}
	case b.State() == Ramping && !b.outage.ramp.admit(c.Now):
		return ticket{}, Decision{Refuse, sparseGap}
	}
	return b.rampTicket(c), Decision{}
}

// rampTicket admits a call on the way back. No ramp waits to hear of a stream.
func (b *Breaker) rampTicket(c *Call) ticket {
	t := b.ticket()
	if b.State() == Ramping && !c.Stream {
		t.awaited = true
		b.outage.unheard++
	}
	return t
}

// climb moves the ramp once a step's time has passed: up if the calls went
// well, and down if not. A dependency that can take only part of the traffic
// thus keeps that part, where a trip would take it all away again.
func (b *Breaker) climb(c *Call) {
	r, s, now := &b.outage.ramp, c.Settings, c.Now
	elapsed := now - r.since
	steps := int(elapsed / max(s.RampUp/(levels-1), 1))
	// Calls that hang have not failed yet, but have not gone well either.
	clean := r.counts.Failures == 0 && r.counts.Slow == 0 && (r.heard || b.outage.unheard == 0)
	if steps == 0 || !clean && r.counts.Calls < s.MinCalls && elapsed < s.Window {
		return
	}
	switch cause := r.counts.exceeds(s); {
	case cause != "" && r.level == 1:
		b.trip(&Result{Context: c.Context, Settings: s, Began: now, Now: now}, cause, r.counts)
	case cause != "":
		r.level /= 2
	case clean:
		r.level += steps
	default:
		r.level++
	}
	r.since, r.counts, r.heard = now, Counts{}, false
	if r.level >= levels {
		b.close(c.Context, now)
	}
}
