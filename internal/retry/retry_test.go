package retry_test

import (
	"math"
	"testing"
	"time"

	"github.com/spillway/spillway/internal/retry"
)

func TestBackoffSurvivesExtremes(t *testing.T) {
	for _, n := range []int{1, 63, 64, 1100, math.MaxInt32} {
		for _, base := range []time.Duration{0, 1, time.Second, math.MaxInt64} {
			if wait := retry.Backoff(base, time.Second, n); wait < 0 || wait > time.Second || base == 0 && wait != 0 {
				t.Errorf("Backoff(%v, 1s, %d) = %v", base, n, wait)
			}
		}
	}
}
