package httpmw

import (
	"math/rand/v2"
	"sync/atomic"
	"time"
)

// grace is the longest that a body goes unwatched.
const grace = 5 * time.Millisecond

// lookout has bodies watched for cancellation and abandonment. That costs a
// fifth of a call, and most bodies end within microseconds, so it first lets
// them wait in a seat. Its zero value is ready.
type lookout struct {
	seats [64]atomic.Pointer[body]
	due   atomic.Bool
}

func (l *lookout) add(b *body) {
	b.seat = &l.seats[rand.N(len(l.seats))]
	if !b.seat.CompareAndSwap(nil, b) {
		b.watch()
	} else if !l.due.Load() && !l.due.Swap(true) {
		time.AfterFunc(grace, l.round)
	}
}

func (l *lookout) round() {
	l.due.Store(false)
	for i := range l.seats {
		if b := l.seats[i].Swap(nil); b != nil {
			b.watch()
		}
	}
}
