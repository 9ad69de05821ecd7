// Package quota caches what a program's own data says of each key, so that calls
// neither wait for a lookup nor pile up on it. Times are durations since an origin
// of the caller's choosing.
package quota

import (
	"context"
	"fmt"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"
)

const (
	// FreshFor is how long an answer is used before it is looked up again.
	FreshFor = time.Minute
	// RetryAfter is the same for a lookup that failed.
	RetryAfter = 5 * time.Second
	// FirstWait is how long into a key's first lookup its calls wait for it.
	FirstWait = 50 * time.Millisecond
	// LookupTimeout ends a lookup's context.
	LookupTimeout = 5 * time.Second
	// MaxLookups is how many run at once, so that a flood of new keys does not
	// become a flood of queries.
	MaxLookups = 64
	// MaxKeys is how many keys with a value are remembered, and as many without:
	// made-up keys never push real ones out.
	MaxKeys = 1 << 17
)

// Cache holds a value for each key, of which the zero value means none. It is safe
// for concurrent use.
type Cache[V comparable] struct {
	life   context.Context
	lookup func(context.Context, string) (V, error)
	failed func(error)
	seeds  [2]maphash.Seed
	// entries is read without mu, and changed with it.
	entries *xsync.Map[digest, *entry[V]]
	// slots holds a token for each lookup under way.
	slots chan struct{}

	mu sync.Mutex
	// valued and blank list the keys with a value and without, for eviction.
	valued, blank ring[V]
}

// digest stands for a key of any length.
type digest [2]uint64

type entry[V comparable] struct {
	id    digest
	value atomic.Pointer[V]
	// staleAt is when it is next looked up.
	staleAt atomic.Int64
	busy    atomic.Bool
	// used is set by each call, and cleared as eviction passes over it.
	used atomic.Bool
	// first is closed when the lookup that began at born has ended.
	first chan struct{}
	born  time.Duration
	// home is the ring that may evict it, under the cache's mu.
	home *ring[V]
}

// New returns an empty cache. Lookups end with life, and failed is told of each error.
func New[V comparable](life context.Context, lookup func(context.Context, string) (V, error), failed func(error)) *Cache[V] {
	return &Cache[V]{
		life: life, lookup: lookup, failed: failed,
		seeds:   [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()},
		entries: xsync.NewMap[digest, *entry[V]](),
		slots:   make(chan struct{}, MaxLookups),
	}
}

// Get returns the last value known for a key. Only for a key that it has not seen
// does it wait, and then no longer than patience and FirstWait.
func (c *Cache[V]) Get(ctx context.Context, key string, now, patience time.Duration) (value V) {
	id := digest{maphash.String(c.seeds[0], key), maphash.String(c.seeds[1], key)}
	e, ok := c.entries.Load(id)
	if ok {
		if !e.used.Load() {
			e.used.Store(true)
		}
		c.refresh(e, key, now)
		if known := e.value.Load(); known != nil {
			return *known
		}
	}

	timer := time.NewTimer(min(patience, FirstWait))
	defer timer.Stop()
	if !ok {
		select {
		case c.slots <- struct{}{}:
			e = c.begin(id, key, now)
		case <-timer.C:
			return value
		case <-ctx.Done():
			return value
		}
	}
	if now < e.born+FirstWait {
		select {
		case <-e.first:
		case <-timer.C:
		case <-ctx.Done():
		}
	}
	if known := e.value.Load(); known != nil {
		return *known
	}
	return value
}

// begin adds a key and starts its first lookup, unless another call has. It is
// given a slot.
func (c *Cache[V]) begin(id digest, key string, now time.Duration) *entry[V] {
	e := &entry[V]{id: id, born: now, first: make(chan struct{})}
	e.busy.Store(true)
	c.mu.Lock()
	defer c.mu.Unlock()
	if other, ok := c.entries.LoadOrStore(id, e); ok {
		<-c.slots
		return other
	}
	c.file(e, &c.blank)
	go func() {
		defer close(e.first)
		c.lookUp(e, key, now)
	}()
	return e
}

// refresh looks a stale key up in the background, if there is room to.
func (c *Cache[V]) refresh(e *entry[V], key string, now time.Duration) {
	if now < time.Duration(e.staleAt.Load()) || !e.busy.CompareAndSwap(false, true) {
		return
	}
	select {
	case c.slots <- struct{}{}:
		go c.lookUp(e, key, now)
	default:
		e.busy.Store(false)
	}
}

func (c *Cache[V]) lookUp(e *entry[V], key string, now time.Duration) {
	defer func() { e.busy.Store(false); <-c.slots }()
	value, err := c.call(key)
	if err != nil {
		e.staleAt.Store(int64(now + RetryAfter))
		c.failed(err)
		return
	}
	e.value.Store(&value)
	e.staleAt.Store(int64(now + FreshFor))

	var none V
	c.mu.Lock()
	defer c.mu.Unlock()
	if value != none && e.home == &c.blank {
		c.file(e, &c.valued)
	}
}

// call runs on a goroutine of ours, where a panic would end the program.
func (c *Cache[V]) call(key string) (value V, err error) {
	ctx, cancel := context.WithTimeout(c.life, LookupTimeout)
	defer cancel()
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("the lookup panicked: %v", p)
		}
	}()
	return c.lookup(ctx, key)
}

// ring evicts by the clock algorithm: an entry that was used since the hand last
// passed gets a second chance.
type ring[V comparable] struct {
	entries []*entry[V]
	hand    int
}

// file puts an entry in a ring, in place of another if that is full.
func (c *Cache[V]) file(e *entry[V], r *ring[V]) {
	e.home = r
	if len(r.entries) < MaxKeys {
		r.entries = append(r.entries, e)
		return
	}
	for range MaxKeys {
		old := r.entries[r.hand]
		if old.home != r || !old.used.Swap(false) {
			break
		}
		r.hand = (r.hand + 1) % MaxKeys
	}
	old := r.entries[r.hand]
	if old.home == r {
		old.home = nil
		c.entries.Delete(old.id)
	}
	r.entries[r.hand] = e
	r.hand = (r.hand + 1) % MaxKeys
}
