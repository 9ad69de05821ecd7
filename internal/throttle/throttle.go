// Package throttle drops calls locally while their peer says that it is
// overloaded. Times are durations since an origin of the caller's choosing.
package throttle

import (
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

// Priorities is how many there are. They count from 0, the lowest.
const Priorities = 4

const (
	memory = time.Second
	// calm is the time without an overloaded answer that ends throttling.
	calm = 3 * time.Second
	// doubt is added to the count of answers, so that a few prove little.
	doubt = 10
	// maxShare leaves some calls to find out that the peer has recovered.
	maxShare = 0.9
)

// Throttle drops the share of calls that the peer has lately refused. A larger
// share would starve this client wherever the peer refuses a fixed part of
// whatever it is sent. Its zero value is ready, and idle it takes no lock.
type Throttle struct {
	activeUntil atomic.Int64

	mu       sync.Mutex
	last     time.Duration
	answered float64
	offered  [Priorities]float64
	refused  [Priorities]float64
}

// Allow reports whether a call should be sent.
func (t *Throttle) Allow(priority int, now time.Duration) bool {
	if now >= time.Duration(t.activeUntil.Load()) {
		return true
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.fade(now)
	t.offered[priority]++

	// A priority is spared while the peer serves it and all above it.
	if sum(t.refused[priority:]) < 1 {
		return true
	}
	excess := min(sum(t.refused[:])/(t.answered+doubt), maxShare) * sum(t.offered[:])
	share := (excess - sum(t.offered[:priority])) / t.offered[priority]
	return rand.Float64() >= min(share, maxShare)
}

// Record counts the peer's answer to a call.
func (t *Throttle) Record(priority int, now time.Duration, overloaded bool) {
	if !overloaded && now >= time.Duration(t.activeUntil.Load()) {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.fade(now)
	t.answered++
	if overloaded {
		t.refused[priority]++
		t.activeUntil.Store(int64(now + calm))
	}
}

func (t *Throttle) fade(now time.Duration) {
	if now-t.last < memory/100 {
		return
	}
	keep := math.Exp(-float64(now-t.last) / float64(memory))
	t.last = now
	t.answered *= keep
	for p := range Priorities {
		t.offered[p] *= keep
		t.refused[p] *= keep
	}
}

func sum(counts []float64) (total float64) {
	for _, n := range counts {
		total += n
	}
	return total
}
