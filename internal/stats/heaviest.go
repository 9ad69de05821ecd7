package stats

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// trackedKeys is enough to find every key that makes over 1/32 of the calls.
	trackedKeys = 32
	// MaxName is the most bytes of a key's name that are kept.
	MaxName = 64
	// samplesPerStep is how many calls of a step are counted before only every
	// second one is, and so on.
	samplesPerStep = 256
	decayStep      = time.Second
	// faded is the count below which a key is forgotten.
	faded = 0.5
)

// Heaviest finds the keys that make most calls, by the Space-Saving algorithm.
// It takes 3 KiB however many keys there are, and it samples a flood. Its zero
// value is ready.
type Heaviest struct {
	// skip is how many calls pass, on average, for each one that is counted.
	skip atomic.Uint32

	mu      sync.Mutex
	keys    *[trackedKeys]heavyKey
	total   float32
	stepAt  time.Duration
	samples int
	// stepCalls counts the calls that the samples of this step stand for.
	stepCalls float32
}

type heavyKey struct {
	key uint64
	// count includes what the key took over from the one that it displaced.
	count, calls, refused float32
	length                uint8
	name                  [MaxName]byte
}

// HeavyKey is one key's part in the recent calls.
type HeavyKey struct {
	Key  uint64
	Name string
	// Share is of all calls, and Refused is of the key's own.
	Share, Refused float64
}

// Sample returns how many calls this one stands for, or 0 if it is not to be added.
func (h *Heaviest) Sample() int {
	skip := h.skip.Load()
	if skip != 0 && rand.Uint32()&skip != 0 {
		return 0
	}
	return int(skip) + 1
}

// Sighting is a call that was sampled.
type Sighting struct {
	Key     uint64
	Name    []byte
	Weight  int
	Refused bool
}

// Add counts a call. Counts fall by a factor of e in each memory.
func (h *Heaviest) Add(s Sighting, now, memory time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.keys == nil {
		h.keys = new([trackedKeys]heavyKey)
	}
	h.step(now, memory)
	weight := float32(s.Weight)
	h.total += weight
	h.stepCalls += weight
	h.samples++
	if h.samples%samplesPerStep == 0 {
		h.skip.Store(h.skip.Load()<<1 | 1)
	}

	k := h.place(s.Key)
	if k.key != s.Key || k.length == 0 {
		*k = heavyKey{key: s.Key, count: k.count}
		k.length = uint8(copy(k.name[:], s.Name))
	}
	k.count += weight
	k.calls += weight
	if s.Refused {
		k.refused += weight
	}
}

// place returns the key's own entry, or else the lightest.
func (h *Heaviest) place(key uint64) *heavyKey {
	lightest := &h.keys[0]
	for i := range h.keys {
		k := &h.keys[i]
		if k.key == key {
			return k
		}
		if k.count < lightest.count {
			lightest = k
		}
	}
	return lightest
}

// step decays the counts, and samples at the pace that the last step called for.
func (h *Heaviest) step(now, memory time.Duration) {
	elapsed := now - h.stepAt
	if elapsed < decayStep {
		return
	}
	keep := float32(Decay(elapsed, memory))
	h.total *= keep
	for i := range h.keys {
		k := &h.keys[i]
		k.count, k.calls, k.refused = k.count*keep, k.calls*keep, k.refused*keep
	}
	skip := uint32(0)
	for perStep := h.stepCalls / float32(elapsed/decayStep); perStep > samplesPerStep; perStep /= 2 {
		skip = skip<<1 | 1
	}
	h.skip.Store(skip)
	h.stepAt, h.samples, h.stepCalls = now, 0, 0
}

// Top returns at most n keys, the heaviest first. A share is never more than the
// key was seen to have.
func (h *Heaviest) Top(n int, now, memory time.Duration) (top []HeavyKey) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.keys == nil {
		return nil
	}
	h.step(now, memory)
	for i := range h.keys {
		k := &h.keys[i]
		if k.calls >= faded && k.length > 0 {
			top = append(top, HeavyKey{k.key, string(k.name[:k.length]), float64(k.calls / h.total), float64(k.refused / k.calls)})
		}
	}
	slices.SortFunc(top, func(a, b HeavyKey) int { return cmp.Or(cmp.Compare(b.Share, a.Share), cmp.Compare(a.Name, b.Name)) })
	return top[:min(n, len(top))]
}
