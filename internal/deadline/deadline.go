// Package deadline holds the arithmetic of deadlines, and a timeout that
// covers only the wait for an answer to begin.
package deadline

import (
	"context"
	"errors"
	"sync"
	"time"
)

const (
	// Least is the time under which a call is not worth beginning.
	Least = time.Millisecond
	// Default is how long a call with no deadline waits for an answer.
	Default = 30 * time.Second
)

// Share returns what a downstream call gets of the time left. The reserve lets
// its caller answer, or fall back, before its own deadline.
func Share(left time.Duration) time.Duration {
	return left - min(max(left/10, time.Millisecond), 250*time.Millisecond)
}

// Fair reports whether a call that timed out after being allowed so long says
// something about its dependency, whose usual latency may be unknown (zero).
func Fair(allowed, usual time.Duration) bool {
	if usual == 0 {
		return allowed >= 250*time.Millisecond
	}
	return allowed >= max(4*usual, 10*time.Millisecond)
}

// Watchdog is a context that times out unless it is stopped first. It bounds
// the wait for headers or a first message, and then spares the body or stream.
type Watchdog struct {
	context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
	limit  time.Duration
	shown  time.Time

	mu sync.Mutex
	// lifted is set if it was disarmed in time.
	disarmed, lifted bool
}

// Watch starts a Watchdog. Its Deadline is shown, or the parent's if that is
// zero, or once it has been disarmed in time.
func Watch(parent context.Context, limit time.Duration, shown time.Time) *Watchdog {
	w := &Watchdog{limit: limit, shown: shown}
	w.Context, w.cancel = context.WithCancelCause(parent)
	w.timer = time.AfterFunc(limit, func() { w.cancel(context.DeadlineExceeded) })
	return w
}

// Deadline implements context.Context.
func (w *Watchdog) Deadline() (time.Time, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.shown.IsZero() || w.lifted {
		return w.Context.Deadline()
	}
	return w.shown, true
}

// Beyond returns the deadline that will be left when the given one lifts, and
// reports false if that is not the one that it shows.
func (w *Watchdog) Beyond(at time.Time) (later time.Time, bounded, lifts bool) {
	later, bounded = w.Context.Deadline()
	return later, bounded, at.Equal(w.shown)
}

// Err implements context.Context.
func (w *Watchdog) Err() error {
	err := w.Context.Err()
	if err != nil && errors.Is(context.Cause(w.Context), context.DeadlineExceeded) {
		return context.DeadlineExceeded
	}
	return err
}

// Stop stops the clock.
func (w *Watchdog) Stop() { w.timer.Stop() }

// Restart starts the clock afresh, unless it is disarmed.
func (w *Watchdog) Restart() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.disarmed {
		w.timer.Reset(w.limit)
	}
}

// Disarm stops the clock for good. An upload may go on after the answer begins.
func (w *Watchdog) Disarm() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.disarmed {
		w.timer.Stop()
		w.disarmed, w.lifted = true, w.Context.Err() == nil
	}
}

// Cancel ends the context.
func (w *Watchdog) Cancel() {
	w.Disarm()
	w.cancel(nil)
}
