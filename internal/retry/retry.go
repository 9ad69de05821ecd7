// Package retry decides how long to wait before another attempt, and whether a
// target can afford one. Times are durations since an origin of the caller's
// choosing.
package retry

import (
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

// MaxWait is the longest pushback worth waiting for.
const MaxWait = 10 * time.Second

// Backoff returns a random wait before the nth retry, counting from 1, of up
// to base doubled each time and never over ceiling.
func Backoff(base, ceiling time.Duration, n int) time.Duration {
	bound := time.Duration(min(math.Ldexp(float64(base), n-1), float64(min(ceiling, MaxWait))))
	if bound <= 0 {
		return 0
	}
	return rand.N(bound)
}

// Jitter returns a wait that a peer asked for, made longer at random so that its
// callers do not all come back at once: by up to a quarter, and at most by spare.
func Jitter(wait, spare time.Duration) time.Duration {
	const share = 4
	if most := min(wait/share, spare, MaxWait-wait); most > 0 {
		return wait + rand.N(most)
	}
	return wait
}

// DefaultRatio is what each call earns, unless a policy says otherwise.
const DefaultRatio = 0.1

const (
	// memory is how long what a call earned can be spent. It is short, so that
	// a healthy hour does not pay for a storm.
	memory = 2 * time.Second
	// A quiet client has floorSize retries in hand, and regains one a second.
	floorSize = 10
	unit      = 1 << 20
)

// Budget bounds the retries to one target. Its zero value is ready.
type Budget struct {
	// earned is what calls have earned since last.
	earned, last atomic.Int64

	mu        sync.Mutex
	balance   float64
	floorUsed float64
}

// Earn credits one call with ratio of a retry. It seldom takes a lock.
func (b *Budget) Earn(ratio float64, now time.Duration) {
	if now-time.Duration(b.last.Load()) > memory/20 {
		b.mu.Lock()
		b.age(now)
		b.mu.Unlock()
	}
	b.earned.Add(int64(ratio * unit))
}

func (b *Budget) age(now time.Duration) {
	elapsed := max(now-time.Duration(b.last.Load()), 0)
	b.last.Add(int64(elapsed))
	b.balance = (b.balance + float64(b.earned.Swap(0))/unit) * math.Exp(-float64(elapsed)/float64(memory))
	b.floorUsed = max(b.floorUsed-elapsed.Seconds(), 0)
}

// Spend takes one retry, or reports that there is none.
func (b *Budget) Spend(now time.Duration) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.age(now)
	switch {
	case b.balance >= 1:
		b.balance--
	case b.floorUsed <= floorSize-1:
		b.floorUsed++
	default:
		return false
	}
	return true
}
