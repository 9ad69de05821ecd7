// Package endpoint learns which paths are one endpoint: /reports/41 and
// /reports/42 are, and /accounts/7 is another.
//
// A segment is an id if it looks like one, or if too many names have been seen
// in its place. In doubt, paths are kept apart. Paths can hold secrets, so only
// hashes are kept. Times are durations since an origin of the caller's choosing.
package endpoint

import (
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxDepth is the segments that tell endpoints apart.
	maxDepth = 8
	// maxTree bounds the segments kept for one Tree, and maxTotal for a Learner.
	maxTree  = 1 << 10
	maxTotal = 1 << 14
	// sweepEvery is the least time for which an idle endpoint is kept.
	sweepEvery = time.Minute
)

// Tree holds a T for each endpoint of one host or server. Its zero value is
// ready. It is always used with the same Learner.
type Tree[T any] struct {
	root node[T]
	size atomic.Int64
}

// All yields the value of each endpoint that is known.
func (t *Tree[T]) All() iter.Seq[*T] {
	return func(yield func(*T) bool) { t.root.each(yield) }
}

// Learner grows Trees within one bound on memory, and makes room by dropping
// idle endpoints. Its zero value is ready, and it is safe for concurrent use.
type Learner[T any] struct {
	// Keep, if set, reports whether an idle endpoint has something to remember.
	// It must not call the Learner.
	Keep func(value *T, now time.Duration) bool

	size, nextSweep atomic.Int64

	mu    sync.Mutex
	trees map[*Tree[T]]struct{}
}

// Find returns the value of a path's endpoint, which starts as the zero T, or
// nil while there is no room for a new one. For a known endpoint it takes no
// lock and allocates nothing.
func (l *Learner[T]) Find(tree *Tree[T], path string, now time.Duration) *T {
	at := &tree.root
	for range maxDepth {
		path = trim(path)
		if path == "" {
			break
		}
		var s segment
		s, path = cut(path)
		next := at.child(s.hash)
		if next == nil {
			next = l.place(tree, at, s, now)
		}
		if next == nil {
			return nil
		}
		next.touch()
		at = next
	}
	if at.value.Load() == nil {
		at.value.CompareAndSwap(nil, new(T))
	}
	return at.value.Load()
}

// place finds the node for a segment that parent has no child for.
func (l *Learner[T]) place(tree *Tree[T], parent *node[T], s segment, now time.Duration) *node[T] {
	if votes := parent.crowd.Load(); votes != nil && s.hash != variable {
		if !votes.recurs(s.hash) {
			s = segment{hash: variable}
		} else if parent.full() {
			l.sweep(now)
			s = segment{hash: variable}
		}
		if known := parent.child(s.hash); known != nil {
			return known
		}
	}
	if l.full(tree) {
		l.sweep(now)
		return parent.child(variable)
	}
	return l.add(tree, parent, s, now)
}

func (l *Learner[T]) full(tree *Tree[T]) bool {
	return tree.size.Load() >= maxTree || l.size.Load() >= maxTotal
}

func (l *Learner[T]) add(tree *Tree[T], parent *node[T], s segment, now time.Duration) *node[T] {
	l.mu.Lock()
	defer l.mu.Unlock()
	if s.hash != variable && parent.child(s.hash) == nil && parent.full() {
		votes := make(crowd, parent.room()/2)
		parent.crowd.Store(&votes)
		l.prune(tree, parent, now, func(n *node[T]) bool { return n.hash != variable && n.calls.Load() < established })
		s = segment{hash: variable}
	}
	if known := parent.child(s.hash); known != nil || l.full(tree) {
		return known
	}
	child := &node[T]{segment: s}
	children := append(slices.Clone(parent.list()), child)
	parent.children.Store(&children)
	if l.trees == nil {
		l.trees = map[*Tree[T]]struct{}{}
	}
	l.trees[tree] = struct{}{}
	l.resize(tree, 1)
	return child
}

func (l *Learner[T]) resize(tree *Tree[T], by int) {
	tree.size.Add(int64(by))
	l.size.Add(int64(by))
}

// prune drops parent's children that are spare, and have nothing to remember.
func (l *Learner[T]) prune(tree *Tree[T], parent *node[T], now time.Duration, spare func(*node[T]) bool) {
	forgettable := func(value *T) bool { return l.Keep == nil || !l.Keep(value, now) }
	children := slices.DeleteFunc(slices.Clone(parent.list()), func(n *node[T]) bool {
		if !spare(n) || !n.each(forgettable) {
			return false
		}
		l.resize(tree, -1-n.size())
		return true
	})
	parent.children.Store(&children)
}

// sweep drops the endpoints that have had no call since the last sweep.
func (l *Learner[T]) sweep(now time.Duration) {
	next := l.nextSweep.Load()
	if int64(now) < next || !l.nextSweep.CompareAndSwap(next, int64(now+sweepEvery)) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for tree := range l.trees {
		l.sweepBelow(tree, &tree.root, now)
		// A racing call may have added to a node that was already dropped.
		l.resize(tree, tree.root.size()-int(tree.size.Load()))
		if tree.size.Load() == 0 {
			delete(l.trees, tree)
		}
	}
}

func (l *Learner[T]) sweepBelow(tree *Tree[T], parent *node[T], now time.Duration) {
	if len(parent.list()) == 0 {
		return
	}
	l.prune(tree, parent, now, func(n *node[T]) bool { return !n.used.Swap(false) })
	for _, child := range parent.list() {
		l.sweepBelow(tree, child, now)
	}
}
