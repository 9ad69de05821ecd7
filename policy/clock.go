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
	recent atomic.Pointer[instant]
}

// instant is one reading of the clock, in both the forms that a call needs.
type instant struct {
	wall time.Time
	time.Duration
}

func (c *clock) startClock() {
	c.origin = time.Now()
	c.recent.Store(&instant{wall: c.origin})
}

func (c *clock) now() time.Duration { return time.Since(c.origin) }

func (c *clock) instant() instant {
	now, recent := c.now(), c.recent.Load()
	if now-recent.Duration > time.Second {
		wall := time.Now()
		recent = &instant{wall, wall.Sub(c.origin)}
		c.recent.Store(recent)
	}
	return instant{recent.wall.Add(now - recent.Duration), now}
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
