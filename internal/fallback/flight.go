package fallback

import (
	"context"
	"sync"
	"time"
)

// grace is how long followers wait for a body once its headers have come. The
// leader reads it at its own pace, and it may be an endless one.
const grace = 250 * time.Millisecond

// Flight is a read that others are waiting for.
type Flight struct {
	cache        *Cache
	key          Key
	begun, ended chan struct{}
	once         sync.Once
	landing      Landing
	// blocked is set before begun is closed.
	blocked func() bool
}

// Landing is what a flight's leader has for its followers.
type Landing struct {
	// Entry is nil if there is nothing that they may have.
	Entry *Entry
	// Again says that the leader gave up, so that one of them should lead.
	Again bool
	// Late says that the follower gave up on a slow body.
	Late bool
}

// Join returns the flight for key, and whether the caller is to lead it. A
// leader must call Land.
func (c *Cache) Join(key Key) (f *Flight, lead bool) {
	known, follow := c.flights.LoadOrStore(key, &Flight{
		cache: c, key: key, begun: make(chan struct{}), ended: make(chan struct{}),
	})
	return known.(*Flight), !follow
}

// Begun says that the answer has begun to come. Later callers start afresh.
// blocked reports whether the leader is waiting for more of it.
func (f *Flight) Begun(blocked func() bool) {
	f.blocked = blocked
	f.cache.flights.CompareAndDelete(f.key, f)
	close(f.begun)
}

// Land ends the flight. Only the first call counts.
func (f *Flight) Land(landing Landing) {
	f.once.Do(func() {
		f.cache.flights.CompareAndDelete(f.key, f)
		f.landing = landing
		close(f.ended)
	})
}

// Wait returns the landing, which is empty if ctx ends first.
func (f *Flight) Wait(ctx context.Context) Landing {
	begun := f.begun
	var late <-chan time.Time
	for {
		select {
		case <-f.ended:
			return f.landing
		case <-begun:
			begun, late = nil, time.After(grace)
		case <-late:
			// With little time left, a call of its own would only end later.
			if at, ok := ctx.Deadline(); !ok || time.Until(at) > 10*grace || !f.blocked() {
				return Landing{Late: true}
			}
			late = time.After(grace)
		case <-ctx.Done():
			return Landing{}
		}
	}
}
