package balance

import "time"

const (
	// The wait for a probe doubles from firstRest to longestRest.
	firstRest   = time.Second
	longestRest = 16 * time.Second
	// restJitter keeps many clients from probing together.
	restJitter = 0.25
	// probeSpacing is the fewest calls between probes of something that fails, so
	// that a quiet client does not spend its calls on them.
	probeSpacing = 16
	// probesToReturn is how many probes in a row must succeed.
	probesToReturn = 2

	// A share grows from firstShare to all over warmUp.
	warmUp     = 10 * time.Second
	firstShare = 0.1
	// probation is how long after a return another ejection counts as a repeat.
	probation = 30 * time.Second
)

// standing is whether a replica, or a whole place, is in use: it is ejected,
// probed, and given its share back gradually.
type standing struct {
	out bool
	// generation changes with out, which keeps late results from counting twice.
	generation uint32
	rest       time.Duration
	// A probe is due once both clocks have reached these.
	probeAt   time.Duration
	probeTurn uint64
	passed    int
	// warmAt is when the share is whole, and trustedAt when probation ends.
	warmAt, trustedAt time.Duration
}

func (s *standing) eject(now time.Duration, turn uint64, chance float64) {
	if now >= s.trustedAt {
		s.rest = 0
	}
	s.out = true
	s.generation++
	s.backOff(now, turn, chance)
}

func (s *standing) backOff(now time.Duration, turn uint64, chance float64) {
	s.passed = 0
	s.rest = min(max(2*s.rest, firstRest), longestRest)
	s.postpone(now, turn, chance)
}

func (s *standing) postpone(now time.Duration, turn uint64, chance float64) {
	s.probeAt = now + time.Duration(float64(s.rest)*(1-restJitter*chance))
	s.probeTurn = turn + probeSpacing
}

func (s *standing) probeSoon(now time.Duration) { s.probeAt, s.probeTurn = now, 0 }

func (s *standing) probeDue(now time.Duration, turn uint64) bool {
	return now >= s.probeAt && turn >= s.probeTurn
}

// pass counts a probe that succeeded, and reports whether that was the last.
func (s *standing) pass(now time.Duration) bool {
	s.passed++
	s.probeSoon(now)
	return s.passed >= probesToReturn
}

func (s *standing) restore(now time.Duration) {
	s.out, s.trustedAt = false, now+probation
	s.generation++
	s.warmFrom(now)
}

func (s *standing) warmFrom(now time.Duration) { s.warmAt = now + warmUp }

// share is the part of its calls that it is to get.
func (s *standing) share(now time.Duration) float64 {
	return min(1, 1-(1-firstShare)*float64(s.warmAt-now)/float64(warmUp))
}

func (s *standing) state(ready bool, now time.Duration) State {
	switch {
	case !ready:
		return Down
	case s.out:
		return Ejected
	case now < s.warmAt:
		return Warming
	}
	return Serving
}
