package breaker

import (
	"context"
	"time"
)

const (
	levels = 10
	// sparseGap is the spacing at which calls pass a ramp whatever its level:
	// so few cannot be a stampede.
	sparseGap = 50 * time.Millisecond
)

// ramp admits level tenths of the calls.
type ramp struct {
	level    int
	since    time.Duration
	counts   Counts
	credit   int
	admitted time.Duration
	// unheard counts the calls under way, and heard is set once one counts in this step.
	unheard int
	heard   bool
}

func (r *ramp) admit(now time.Duration) bool {
	if r.credit += r.level; r.credit < levels && now-r.admitted < sparseGap {
		return false
	}
	r.credit, r.admitted = max(r.credit-levels, 0), now
	return true
}

// climb moves the ramp once a step's time has passed: up if the calls went
// well, and down if not. A dependency that can take only part of the traffic
// thus keeps that part, where a trip would take it all away again.
func (b *Breaker) climb(ctx context.Context, s *Settings, now time.Duration) {
	r := &b.ramp
	elapsed := now - r.since
	steps := int(elapsed / max(s.RampUp/(levels-1), 1))
	// Calls that hang have not failed yet, but have not gone well either.
	clean := r.counts.Failures == 0 && r.counts.Slow == 0 && (r.heard || r.unheard == 0)
	if steps == 0 || !clean && r.counts.Calls < s.MinCalls && elapsed < s.Window {
		return
	}
	switch cause := r.counts.exceeds(s); {
	case cause != "" && r.level == 1:
		b.trip(ctx, s, now, cause, r.counts)
	case cause != "":
		r.level /= 2
	case clean:
		r.level += steps
	default:
		r.level++
	}
	r.since, r.counts, r.heard = now, Counts{}, false
	if r.level >= levels {
		b.close(ctx, now)
	}
}
