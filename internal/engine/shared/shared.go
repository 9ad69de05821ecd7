// Package shared hands out one value per key for as long as anyone holds it.
package shared

import (
	"maps"
	"sync"
	"weak"
)

// Registry keeps its values weakly, so it never grows much beyond those in
// use and never forgets one of them. Its zero value is ready.
type Registry[K comparable, V any] struct {
	mu      sync.Mutex
	values  map[K]weak.Pointer[V]
	sweepAt int
}

// Get returns the key's value, which starts as the zero V.
func (r *Registry[K, V]) Get(key K) *V {
	r.mu.Lock()
	defer r.mu.Unlock()
	if v := r.values[key].Value(); v != nil {
		return v
	}
	if r.values == nil {
		r.values = map[K]weak.Pointer[V]{}
	}
	if len(r.values) >= r.sweepAt {
		maps.DeleteFunc(r.values, func(_ K, v weak.Pointer[V]) bool { return v.Value() == nil })
		r.sweepAt = 2*len(r.values) + 64
	}
	v := new(V)
	r.values[key] = weak.Make(v)
	return v
}
