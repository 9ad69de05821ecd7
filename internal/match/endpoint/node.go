package endpoint

import "sync/atomic"

const (
	// maxNames is how many names may follow one segment before they are taken
	// for ids. After a plural it is maxMembers.
	maxNames   = 64
	maxMembers = 8
	// established is the calls after which a name stands out from the ids around it.
	established = 16
)

// node is one segment of a learned path. Calls read it with no lock; the
// Learner's lock guards every change to the shape of a tree.
type node[T any] struct {
	segment
	children atomic.Pointer[[]*node[T]]
	value    atomic.Pointer[T]
	// crowd is set once too many names have followed this segment.
	crowd atomic.Pointer[crowd]
	// calls stops at established, and used is set once between sweeps, so that
	// a busy endpoint's calls write nothing.
	calls atomic.Uint32
	used  atomic.Bool
}

func (n *node[T]) list() []*node[T] {
	if children := n.children.Load(); children != nil {
		return *children
	}
	return nil
}

func (n *node[T]) child(hash uint64) *node[T] {
	for _, child := range n.list() {
		if child.hash == hash {
			return child
		}
	}
	return nil
}

func (n *node[T]) touch() {
	if !n.used.Load() {
		n.used.Store(true)
	}
	if n.calls.Load() < established {
		n.calls.Add(1)
	}
}

func (n *node[T]) room() int {
	if n.plural {
		return maxMembers
	}
	return maxNames
}

func (n *node[T]) full() bool { return len(n.list()) >= n.room() }

// each reports whether yield accepted every value at n and below.
func (n *node[T]) each(yield func(*T) bool) bool {
	if value := n.value.Load(); value != nil && !yield(value) {
		return false
	}
	for _, child := range n.list() {
		if !child.each(yield) {
			return false
		}
	}
	return true
}

// size counts the nodes below n.
func (n *node[T]) size() int {
	total := 0
	for _, child := range n.list() {
		total += 1 + child.size()
	}
	return total
}

// crowd finds the names that recur among ids, as "me" does in /users/me. Each
// slot holds a majority vote: the top of a hash, over a count.
type crowd []atomic.Uint64

const voteMask = 0xff

// recurs counts one sight of a name, and reports whether it has stood out.
// Racing calls may lose a vote, which only delays that.
func (c crowd) recurs(hash uint64) bool {
	slot := &c[hash>>1%uint64(len(c))]
	name, held := hash&^voteMask, slot.Load()
	switch votes := held & voteMask; {
	case votes == 0:
		slot.Store(name | 1)
	case held&^voteMask != name:
		slot.Store(held - 1)
	case votes < established:
		slot.Store(held + 1)
	default:
		slot.Store(0)
		return true
	}
	return false
}
