package policy

import (
	"context"
	"sync/atomic"
	"time"
)

// clock tells the time for the price of a monotonic reading, half that of
// time.Now. Mechanisms run on durations since its origin.
type clock struct {
	origin time.Time
	// recent is a whole reading, at most a second old, from which wall times are
	// counted. It lets them follow a system clock that has been set.
	recent atomic.Pointer[reading]
}

// reading is one moment in both forms.
type reading struct {
	wall time.Time
	at   time.Duration
}

func (c *clock) startClock() {
	c.origin = time.Now()
	c.recent.Store(&reading{wall: c.origin})
}

func (c *clock) now() time.Duration { return time.Since(c.origin) }

// wall turns a time that now gave lately into the wall time.
func (c *clock) wall(at time.Duration) time.Time {
	recent := c.recent.Load()
	if at-recent.at > time.Second {
		wall := time.Now()
		recent = &reading{wall, wall.Sub(c.origin)}
		c.recent.Store(recent)
	}
	return recent.wall.Add(at - recent.at)
}

// sleep waits for d, and reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	if d <= 0 {
		return ctx.Err() == nil
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
