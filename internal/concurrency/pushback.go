package concurrency

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/internal/stats"
)

const (
	pushbackMemory = time.Second
	// pushbackFor is the time without an overloaded answer that ends it.
	pushbackFor = 3 * time.Second
	// fewAnswers is added to the count of answers, so that a few prove little.
	fewAnswers = 10
	// mostDropped leaves some calls to find out that the peer has recovered.
	mostDropped = 0.9
)

// Pushback drops the share of calls that the peer has lately refused as overloaded.
// A larger share would starve this client wherever the peer refuses a fixed part
// of whatever it is sent. Its zero value is ready, and idle it takes no lock.
type Pushback struct {
	activeUntil atomic.Int64

	mu       sync.Mutex
	last     time.Duration
	answered float64
	offered  [Priorities]float64
	refused  [Priorities]float64
}

// Allow reports whether a call should be sent.
func (b *Pushback) Allow(priority int, now time.Duration) bool {
	if now >= time.Duration(b.activeUntil.Load()) {
		return true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.fade(now)
	b.offered[priority]++

	// A priority is spared while the peer serves it and all above it.
	if sum(b.refused[priority:]) < 1 {
		return true
	}
	excess := min(sum(b.refused[:])/(b.answered+fewAnswers), mostDropped) * sum(b.offered[:])
	share := (excess - sum(b.offered[:priority])) / b.offered[priority]
	return rand.Float64() >= min(share, mostDropped)
}

// Record counts the peer's answer to a call.
func (b *Pushback) Record(priority int, now time.Duration, overloaded bool) {
	if !overloaded && now >= time.Duration(b.activeUntil.Load()) {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.fade(now)
	b.answered++
	if overloaded {
		b.refused[priority]++
		b.activeUntil.Store(int64(now + pushbackFor))
	}
}

func (b *Pushback) fade(now time.Duration) {
	if now-b.last < tick {
		return
	}
	keep := stats.Decay(now-b.last, pushbackMemory)
	b.last = now
	b.answered *= keep
	for p := range Priorities {
		b.offered[p] *= keep
		b.refused[p] *= keep
	}
}

func sum(counts []float64) (total float64) {
	for _, n := range counts {
		total += n
	}
	return total
}
