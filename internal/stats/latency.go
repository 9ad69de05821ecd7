package stats

import (
	"math/bits"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Buckets are an eighth of a doubling wide, from a microsecond to minutes.
	perDoubling = 8
	buckets     = 26 * perDoubling
	unitBits    = 10

	refresh = 100 * time.Millisecond
	memory  = 3 * time.Second
	// minWeight keeps a quiet method's samples from fading to nothing.
	minWeight = 100
)

// Latency is a histogram that favours recent calls. Its zero value is ready,
// and recording takes no lock.
type Latency struct {
	fresh [buckets]atomic.Uint32
	Average

	mu      sync.Mutex
	recent  *[buckets]float32
	weight  float32
	updated time.Duration
}

// Add counts one call.
func (t *Latency) Add(took time.Duration) { t.fresh[bucket(took)].Add(1) }

// Quantile returns the time within which share q of recent calls ended, at
// most an eighth too high, and how many calls that rests on.
func (t *Latency) Quantile(q float64, now time.Duration) (took time.Duration, samples int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.recent == nil {
		t.recent = new([buckets]float32)
	}
	if now-t.updated >= refresh || t.weight < minWeight {
		t.absorb(now)
	}
	rest := t.weight * float32(1-q)
	for i := buckets - 1; i >= 0; i-- {
		rest -= t.recent[i]
		if rest < 0 {
			return upperBound(i), int(t.weight)
		}
	}
	return 0, 0
}

func (t *Latency) absorb(now time.Duration) {
	keep := float32(Decay(now-t.updated, memory))
	keep = min(max(keep, minWeight/max(t.weight, 1)), 1)
	t.updated, t.weight = now, 0
	for i := range t.fresh {
		t.recent[i] *= keep
		if t.fresh[i].Load() != 0 {
			t.recent[i] += float32(t.fresh[i].Swap(0))
		}
		t.weight += t.recent[i]
	}
}

func bucket(took time.Duration) int {
	n := uint64(max(took, 0)) >> unitBits
	shift := max(bits.Len64(n)-4, 0)
	return min(shift*perDoubling+int(n>>shift), buckets-1)
}

func upperBound(i int) time.Duration {
	shift := max(i/perDoubling-1, 0)
	return time.Duration(i-shift*perDoubling+1) << shift << unitBits
}
