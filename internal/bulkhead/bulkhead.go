// Package bulkhead caps the calls in flight.
package bulkhead

import "sync/atomic"

// Bulkhead counts calls in flight. The cap comes with each call, so that it
// can change while they run. Its zero value is ready.
type Bulkhead struct {
	inUse atomic.Int64
	_     [56]byte // keeps neighbours off this cache line
}

// Enter takes a place, or reports at once that limit are taken.
func (b *Bulkhead) Enter(limit int) bool {
	for {
		n := b.inUse.Load()
		if n >= int64(limit) {
			return false
		}
		if b.inUse.CompareAndSwap(n, n+1) {
			return true
		}
	}
}

// Leave gives back the place that Enter took.
func (b *Bulkhead) Leave() { b.inUse.Add(-1) }

// InUse returns the places taken.
func (b *Bulkhead) InUse() int { return int(b.inUse.Load()) }
