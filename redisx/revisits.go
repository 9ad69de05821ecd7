package redisx

import (
	"math/rand/v2"
	"sync"
	"time"
)

const (
	minAside = time.Second
	maxAside = time.Minute
)

// asideFor returns how long a call waits once it has been set aside so many
// times in a row.
func asideFor(times int) time.Duration {
	wait := min(minAside<<min(times-1, 16), maxAside)
	return wait - rand.N(wait/2)
}

// revisits paces a worker's replays of calls that were set aside. From a failure
// until the next success they go one at a time, which leaves the other slots to
// calls that may do better.
type revisits struct {
	mu       sync.Mutex
	underWay int
	// next is zero while they succeed.
	next time.Time
}

// allowed returns how many may start now, given the free slots.
func (r *revisits) allowed(free int) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.next.IsZero():
		return free
	case r.underWay > 0 || time.Now().Before(r.next):
		return 0
	}
	return 1
}

// count notes that one has begun (1) or ended (-1).
func (r *revisits) count(change int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.underWay += change
}

func (r *revisits) succeeded() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.next = time.Time{}
}

func (r *revisits) failed() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.next = time.Now().Add(minBackoff)
}
