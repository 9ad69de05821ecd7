// Package stats holds the running figures that mechanisms share: a histogram of
// latency, a moving average and exponential decay. Times are durations since an
// origin of the caller's choosing.
package stats

import (
	"math"
	"time"
)

// Decay returns the share of a count that is left after elapsed, if it falls by
// a factor of e in each memory.
func Decay(elapsed, memory time.Duration) float64 {
	return math.Exp(-float64(elapsed) / float64(memory))
}
