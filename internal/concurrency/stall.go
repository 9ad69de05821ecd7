package concurrency

import (
	"math"
	"time"
)

const (
	// A dependency is very slow if no call has ended within verySlow times the
	// usual latency, for that long and for at least stallAfter.
	verySlow   = 8
	stallAfter = 500 * time.Millisecond
	// stallCalls is how many must have been sent to show it.
	stallCalls = 4
	// To find out if it is over, one more call is let through after probeEach for
	// each call that is in flight, or at most stallProbe.
	probeEach  = 15 * time.Millisecond
	stallProbe = time.Second
	// A latency becomes the usual one when calls have been served for lasting
	// times as long.
	lasting = 12
)

// A stall refuses at once the calls that would pile up behind a dependency that
// has become very slow, and hold the workers that other work needs.
type stall struct {
	on bool
	// sent counts the calls since one was last quick. since is when they were enough.
	sent  float64
	since time.Duration
	// most is the calls that may be in flight: as many as have been lately.
	most, mostPooled   int
	nextProbe, endedAt time.Duration
}

func slowAfter(r *Route) time.Duration {
	return max(seconds(verySlow*r.usual.typical()), stallAfter)
}

func (s *stall) tick(g *gate, arrived float64, elapsed, now time.Duration) {
	after := slowAfter(g.owner)
	// After a silence, the calls that come next may be quick.
	if idle := now-s.endedAt > after && (elapsed > after && !s.on || g.inFlight() == 0); idle || g.owner.usual.calls < recentCalls {
		*s = stall{}
	} else if s.sent < stallCalls {
		s.sent, s.since = s.sent+arrived, now
	} else if !s.on && now-s.since > after && g.inFlight() >= stallCalls/2 {
		s.on, s.most = true, max(crowd, int(math.Ceil(g.high)))
		s.mostPooled = min(s.most, g.inFlight()/2)
	}
}

func (s *stall) finish(g *gate, took float64, now time.Duration, o Outcome) {
	s.endedAt = now
	switch {
	case o != Expired && seconds(took) < slowAfter(g.owner):
		if s.on && g.phase == open && g.surged(s.since) {
			// Fewer calls were quicker, so the surge may have been the cause.
			g.beginSearch(g.owner, took, 1, now)
			g.beginRound(probing, float64(s.most), now)
		}
		*s = stall{}
	case s.on && o == Expired:
		// As many as have been lately may be what keeps it down.
		s.most = max(s.most-1, crowd)
		s.mostPooled = min(s.mostPooled, s.most)
	case s.on && o == Served:
		g.trial.serve(took)
		if now-s.since > lasting*seconds(took) && g.trial.passed(g, now) {
			g.owner.adopt(took, 0, now)
			*s = stall{}
		}
	}
}

func (s *stall) refuses(inFlight int, pooled bool, now time.Duration) bool {
	if !s.on || inFlight < s.mostPooled || inFlight < s.most && !pooled {
		return false
	}
	if now < s.nextProbe {
		return true
	}
	wait := time.Duration(max(inFlight, crowd)) * probeEach
	if pooled { // So many would keep the pool full.
		wait = (now - s.since) / 4
	}
	s.nextProbe = now + min(wait, stallProbe)
	return false
}
