// Package fallback keeps the last good answers, lets identical reads in flight
// share one, and makes sure that neither crosses from one user to another.
package fallback

import (
	"crypto/sha256"
	"sync"
	"time"

	"github.com/maypok86/otter/v2"
)

// Key is the SHA-256 of all that an answer depends on.
type Key = [sha256.Size]byte

// What an entry costs beside its answer, and what each of its lookups adds, roughly.
const overhead, lookupSize = 384, 96

// Entry is one answer. It never changes.
type Entry struct {
	Answer any
	Size   int
	// Born is when the answer was made, and MaxAge how long it may be served.
	Born, MaxAge time.Duration
	// Lookups is what a caller's context must hold; see ContextRecorder.
	Lookups []Lookup
	// Version is what Cache.Version returned before the answer was asked for.
	Version *Entry
}

// Cache holds answers up to a number of bytes. It starts no goroutine.
type Cache struct {
	entries func() *otter.Cache[Key, *Entry]
}

// NewCache returns a cache, which takes no memory until it is used.
func NewCache(maxBytes int) *Cache {
	return &Cache{entries: sync.OnceValue(func() *otter.Cache[Key, *Entry] {
		return otter.Must(&otter.Options[Key, *Entry]{
			MaximumWeight: uint64(max(maxBytes, 1)),
			Weigher:       func(_ Key, e *Entry) uint32 { return uint32(e.Size + overhead + len(e.Lookups)*lookupSize) },
			Executor:      func(maintain func()) { maintain() },
		})
	})}
}

// Version returns a token that stands for a resource until it is invalidated.
// The answers for one URL differ by header, and this drops them all at once.
func (c *Cache) Version(resource Key) *Entry {
	if version, ok := c.entries().GetIfPresent(resource); ok {
		return version
	}
	version, _ := c.entries().SetIfAbsent(resource, new(Entry))
	return version
}

// Invalidate drops an answer, or all the answers for a resource.
func (c *Cache) Invalidate(key Key) { c.entries().Invalidate(key) }

// Put stores an answer.
func (c *Cache) Put(key Key, e *Entry) { c.entries().Set(key, e) }

// Get returns the answer stored for key, or nil.
func (c *Cache) Get(key Key) *Entry {
	e, _ := c.entries().GetIfPresent(key)
	return e
}
