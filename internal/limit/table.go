package limit

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	sets = 1 << 14
	ways = 12
	// maxMarks is the memory, in marks, past which sliding windows turn coarse.
	maxMarks = 1 << 19
)

// Table holds the meters of all keyed limits, up to 196,608 of them in about
// 35 MiB, taken as needed. Keys are seeded hashes, so a key's text is never
// kept and a client cannot choose its neighbours. Its zero value is ready.
type Table struct {
	sets  [sets]atomic.Pointer[set]
	marks atomic.Int64
}

type set struct {
	mu     sync.Mutex
	keys   [ways]uint64
	meters [ways]meter
}

// Take is Limiter.Take for one key. It reports false if there is no room,
// which takes a dozen neighbours that are all throttled.
func (t *Table) Take(key uint64, c Claim) (Verdict, bool) {
	s := t.set(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.find(key)
	if m == nil {
		i := s.victim(c.Now)
		if i < 0 {
			return Verdict{}, false
		}
		m = &s.meters[i]
		t.countMarks(-cap(m.marks))
		s.keys[i], *m = key, meter{}
	}
	grain := time.Duration(fineGrain)
	if t.marks.Load() > maxMarks {
		grain = coarseGrain
	}
	before := cap(m.marks)
	v := m.take(c, grain)
	t.countMarks(cap(m.marks) - before)
	return v, true
}

// Peek is Limiter.Peek for one key.
func (t *Table) Peek(key uint64, c Claim) time.Duration {
	s := t.set(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	if m := s.find(key); m != nil {
		return m.peek(c)
	}
	return 0
}

// Refund is Limiter.Refund for one key.
func (t *Table) Refund(key uint64, cost int, at time.Duration) {
	s := t.set(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	if m := s.find(key); m != nil {
		m.refund(cost, at)
	}
}

func (t *Table) countMarks(n int) {
	if n != 0 {
		t.marks.Add(int64(n))
	}
}

func (t *Table) set(key uint64) *set {
	slot := &t.sets[key%sets]
	if s := slot.Load(); s != nil {
		return s
	}
	slot.CompareAndSwap(nil, new(set))
	return slot.Load()
}

func (s *set) find(key uint64) *meter {
	for i, k := range s.keys {
		if k == key {
			return &s.meters[i]
		}
	}
	return nil
}

// victim picks the meter that has least to remember, and never a throttled one.
func (s *set) victim(now time.Duration) int {
	best := -1
	for i := range s.meters {
		m := &s.meters[i]
		if m.spec == nil || m.idleAt <= now && m.spec.WarmUp == 0 {
			return i
		}
		if (!m.throttled || m.idleAt <= now) && (best < 0 || m.idleAt < s.meters[best].idleAt) {
			best = i
		}
	}
	return best
}
