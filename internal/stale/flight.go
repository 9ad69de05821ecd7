package stale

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
}

// Landing is what a flight's leader has for its followers.
type Landing struct {
	// Entry is nil if there is nothing that they may have.
	Entry *Entry
	// Again says that the leader gave up, so that one of them should lead.
	Again bool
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
func (f *Flight) Begun() {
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

// Wait returns the landing, or an empty one if it is too slow or ctx ends.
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
			return Landing{}
		case <-ctx.Done():
			return Landing{}
		}
	}
}
