package breaker

import "time"

// Auto leaves Consecutive, OpenFor or RampUp to the breaker.
const Auto = -2

// Settings come with each call, so that they can change without losing state.
// A zero condition is off.
type Settings struct {
	Window                  time.Duration
	MinCalls                int
	FailureRatio, SlowRatio float64
	FailureCount            int
	// Consecutive, if Auto, is a streak too long to be chance, in which failures
	// with one cause count as one.
	Consecutive int
	SlowCall    time.Duration

	// OpenFor, if Auto, has probes begin at once and thin out as the outage ages.
	OpenFor, MaxOpenFor time.Duration
	Probes              int
	// RampUp, if Auto, has traffic return as fast as it succeeds.
	RampUp time.Duration
}

// windowed reports whether a condition needs the counts of a window.
func (s *Settings) windowed() bool {
	return s.FailureRatio > 0 || s.FailureCount > 0 || s.SlowCall > 0
}

func (s *Settings) timed() bool { return s.OpenFor > 0 }

// automatic reports whether nothing is said of when failures open the breaker,
// or for how long.
func (s *Settings) automatic() bool {
	return s.Consecutive == Auto && s.FailureRatio == 0 && s.FailureCount == 0 && !s.timed()
}
