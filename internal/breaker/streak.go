package breaker

import (
	"math"
	"time"
)

const (
	// An automatic streak is from minStreak to maxStreak causes long: as long as
	// it must be for its odds, at the recent rate of failure, to be under chance.
	minStreak = 10
	maxStreak = 200
	chance    = 1e-9
	// oneCause is how close together failures end that have one cause, such as
	// a lost connection.
	oneCause = 10 * time.Millisecond
	// The rate of failure is over about rateMemory calls. Under quietRate it is
	// too low to matter, and at 1 no streak would be long enough.
	rateMemory  = 16
	quietRate   = 0.02
	highestRate = 0.999
)

// streak is the failures since the last success.
type streak struct {
	// calls leaves out the failures of retries.
	failures, causes, calls int
	// needed is the causes at which it is taken for an outage.
	needed int
	// since is when the outage began, if it is one.
	since time.Duration
	// first and last are when its first and its latest cause showed.
	first, last time.Duration
	// spread is set once it holds the failures of more than one endpoint.
	endpoint *Breaker
	spread   bool
	// rate is the recent share of failures. It outlasts the streak.
	rate float64
}

func (s *streak) clear() { *s = streak{rate: s.rate} }

func (s *streak) quiet() bool { return s.failures == 0 && s.rate < quietRate }

func (s *streak) succeed() {
	s.clear()
	s.rate -= s.rate / rateMemory
}

func (s *streak) fail(r *Result, endpoint *Breaker) {
	s.failures++
	if s.failures == 1 {
		s.first, s.endpoint = r.Now, endpoint
		s.needed = int(min(max(math.Log(chance)/math.Log(s.rate), minStreak), maxStreak))
	}
	if !r.Retry {
		s.calls++
	}
	s.spread = s.spread || endpoint != s.endpoint
	if s.failures > 1 && r.Began < s.last && r.Now < s.last+oneCause {
		return
	}
	// The first call may have been under way long before the outage.
	s.causes++
	if s.causes <= 2 {
		s.since = r.Began
	}
	s.last = r.Now
	s.rate += (highestRate - s.rate) / rateMemory
}

// reaches reports whether the streak opens the breaker. A relapse needs no more
// than the least evidence.
func (s *streak) reaches(settings *Settings, relapse bool) bool {
	switch {
	case s.failures == 0:
		return false
	case settings.Consecutive != Auto:
		return settings.Consecutive > 0 && s.failures >= settings.Consecutive
	case relapse:
		return s.causes >= minStreak
	}
	return s.causes >= s.needed
}
