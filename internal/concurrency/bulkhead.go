package concurrency

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
)

// bulkheadShards spreads the keys of a Bulkhead over locks.
const bulkheadShards = 16

// A Bulkhead counts calls in flight, all together or for each key. The cap comes
// with each call, so that it can change while they run. Its zero value is ready.
type Bulkhead struct {
	inUse atomic.Int64
	keyed atomic.Pointer[[bulkheadShards]bulkheadShard]
	_     [48]byte // keeps neighbours off this cache line
}

// A bulkheadShard holds only the keys that have calls in flight.
type bulkheadShard struct {
	mu    sync.Mutex
	inUse map[Key]int
}

// A Key names some of a Bulkhead's calls. Zero stands for all of them.
type Key uint64

// KeyOf returns the Key with a name.
func KeyOf(name []byte) Key { return Key(max(maphash.Bytes(seed, name), 1)) }

// Enter takes a place, or reports at once that limit are taken.
func (b *Bulkhead) Enter(key Key, limit int) bool {
	if key != 0 {
		return b.shard(key).add(key, 1, limit)
	}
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
func (b *Bulkhead) Leave(key Key) {
	if key != 0 {
		b.shard(key).add(key, -1, 0)
		return
	}
	b.inUse.Add(-1)
}

// InUse returns the places taken under the key that has most.
func (b *Bulkhead) InUse() int {
	most := int(b.inUse.Load())
	if shards := b.keyed.Load(); shards != nil {
		for i := range shards {
			shards[i].mu.Lock()
			for _, n := range shards[i].inUse {
				most = max(most, n)
			}
			shards[i].mu.Unlock()
		}
	}
	return most
}

func (b *Bulkhead) shard(key Key) *bulkheadShard {
	if b.keyed.Load() == nil {
		b.keyed.CompareAndSwap(nil, new([bulkheadShards]bulkheadShard))
	}
	return &b.keyed.Load()[key%bulkheadShards]
}

func (s *bulkheadShard) add(key Key, places, limit int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch n := s.inUse[key] + places; {
	case places > 0 && n > limit:
		return false
	case n == 0:
		delete(s.inUse, key)
	case s.inUse == nil:
		s.inUse = map[Key]int{key: n}
	default:
		s.inUse[key] = n
	}
	return true
}
