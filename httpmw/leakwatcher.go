package httpmw

import (
	"math/rand/v2"
	"sync/atomic"
	"time"
)

// grace is the longest that a body goes unwatched.
const grace = 5 * time.Millisecond

// leakWatcher has bodies watched for cancellation and abandonment. That costs a
// fifth of a call, and most bodies end within microseconds, so it first lets
// them wait in a slot. Its zero value is ready.
type leakWatcher struct {
	slots [64]atomic.Pointer[body]
	due   atomic.Bool
}

func (l *leakWatcher) add(b *body) {
	b.slot = &l.slots[rand.N(len(l.slots))]
	if !b.slot.CompareAndSwap(nil, b) {
		b.watch()
	} else if !l.due.Load() && !l.due.Swap(true) {
		time.AfterFunc(grace, l.round)
	}
}

func (l *leakWatcher) round() {
	l.due.Store(false)
	for i := range l.slots {
		if b := l.slots[i].Swap(nil); b != nil {
			b.watch()
		}
	}
}
