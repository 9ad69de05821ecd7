package deadline

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// Lazy is context.WithDeadline, put off until something waits on it. The timer and
// the link to the parent are most of what a call costs, and code that only computes
// needs neither. If both the deadline and the parent have ended by the time that
// anything asks, the parent's reason is the one given.
type Lazy struct {
	parent context.Context
	at     time.Time
	hidden bool
	// armed is set once timed is, which then stands for the whole context.
	armed atomic.Bool

	mu     sync.Mutex
	timed  context.Context
	cancel context.CancelFunc
	// ended is why the context ended before it was armed, if it did.
	ended error
}

// Until returns a context that ends at a deadline earlier than its parent's. It is a
// value, so that it can share an allocation.
func Until(parent context.Context, at time.Time) Lazy { return Lazy{parent: parent, at: at} }

// Hidden is Until for a parent with no deadline. It shows none either, so that
// none is sent to a peer.
func Hidden(parent context.Context, at time.Time) *Lazy {
	return &Lazy{parent: parent, at: at, hidden: true}
}

// Deadline implements context.Context.
func (l *Lazy) Deadline() (time.Time, bool) {
	if l.hidden {
		return time.Time{}, false
	}
	return l.at, true
}

// Done implements context.Context.
func (l *Lazy) Done() <-chan struct{} { return l.arm().Done() }

// Err implements context.Context.
func (l *Lazy) Err() error {
	if !l.armed.Load() && l.peek() == nil {
		return nil
	}
	return l.arm().Err()
}

// Value implements context.Context. Package context finds the armed context
// through it, and so needs no goroutine for a child.
func (l *Lazy) Value(key any) any {
	if l.armed.Load() {
		return l.timed.Value(key)
	}
	return l.parent.Value(key)
}

// Cancel ends the context.
func (l *Lazy) Cancel() {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.armed.Load():
		l.cancel()
	case l.ended != nil || l.parent.Err() != nil:
	case time.Until(l.at) <= 0:
		l.ended = context.DeadlineExceeded
	default:
		l.ended = context.Canceled
	}
}

// peek returns an error if the context has ended, without arming it.
func (l *Lazy) peek() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended != nil {
		return l.ended
	}
	if time.Until(l.at) <= 0 {
		return context.DeadlineExceeded
	}
	return l.parent.Err()
}

func (l *Lazy) arm() context.Context {
	if l.armed.Load() {
		return l.timed
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.armed.Load():
	case l.ended == nil:
		l.timed, l.cancel = context.WithDeadline(l.parent, l.at)
	case l.ended == context.Canceled: //nolint:errorlint // Cancel stored this very value.
		l.timed, l.cancel = context.WithCancel(context.WithoutCancel(l.parent))
		l.cancel()
	default:
		l.timed, l.cancel = context.WithDeadline(context.WithoutCancel(l.parent), l.at)
	}
	l.armed.Store(true)
	return l.timed
}
