package deadline_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway/spillway/internal/deadline"
)

func TestShareKeepsATenthWithinBounds(t *testing.T) {
	const ms = time.Millisecond
	for left, want := range map[time.Duration]time.Duration{
		ms: 0, 5 * ms: 4 * ms, 100 * ms: 90 * ms, 2500 * ms: 2250 * ms, time.Minute: time.Minute - 250*ms,
	} {
		if got := deadline.Share(left); got != want {
			t.Errorf("of %v, a call gets %v, want %v", left, got, want)
		}
	}
}

func TestTheShortBackstopNeedsEvidence(t *testing.T) {
	for _, c := range []struct {
		answers       int
		slowest, want time.Duration
	}{
		{0, 0, 10 * time.Minute},
		{99, time.Millisecond, 10 * time.Minute},
		{100, 3 * time.Second, 30 * time.Second},
		{100_000, 4 * time.Second, 10 * time.Minute},
	} {
		if got := deadline.Backstop(c.answers, c.slowest); got != c.want {
			t.Errorf("after %d answers within %v: %v, want %v", c.answers, c.slowest, got, c.want)
		}
	}
}

func TestClockTellsTheWallTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var clock deadline.Clock
		clock.Start()
		for _, pause := range []time.Duration{0, time.Millisecond, time.Hour, time.Millisecond} {
			time.Sleep(pause)
			if got := clock.Wall(clock.Now()); !got.Equal(time.Now()) {
				t.Errorf("it says %v at %v", got, time.Now())
			}
		}
	})
}

func TestSleepEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		first, second, third := deadline.Sleep(ctx, 2*time.Second), deadline.Sleep(ctx, 2*time.Second), deadline.Sleep(ctx, 0)
		if !first || second || third || time.Since(start) != 3*time.Second {
			t.Errorf("slept %v, %v and %v in %v", first, second, third, time.Since(start))
		}
	})
}
