package deadline

import (
	"context"
	"sync/atomic"
	"time"
)

// Clock tells the time for the price of a monotonic reading, half that of
// time.Now. Mechanisms run on durations since its origin.
type Clock struct {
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

// Start sets the origin.
func (c *Clock) Start() {
	c.origin = time.Now()
	c.recent.Store(&reading{wall: c.origin})
}

// Origin returns when the clock started.
func (c *Clock) Origin() time.Time { return c.origin }

// Now returns the time since the origin.
func (c *Clock) Now() time.Duration { return time.Since(c.origin) }

// Wall turns a time that Now gave lately into the wall time.
func (c *Clock) Wall(at time.Duration) time.Time {
	recent := c.recent.Load()
	if at-recent.at > time.Second {
		wall := time.Now()
		recent = &reading{wall, wall.Sub(c.origin)}
		c.recent.Store(recent)
	}
	return recent.wall.Add(at - recent.at)
}

// Sleep waits for d, and reports false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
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
