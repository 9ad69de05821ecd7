package deadline

import (
	"context"
	"errors"
	"sync"
	"time"
)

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
	// A deadline that shows must end as any other does. That costs more.
	if shown.IsZero() {
		w.Context, w.cancel = context.WithCancelCause(parent)
	} else {
		w.Context, w.cancel = withFuse(parent)
	}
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

// Hidden shows no deadline. One that is set below it outlasts the lifting of a
// Watchdog's, where package context would take that earlier one to be final.
type Hidden struct{ context.Context }

// Deadline implements context.Context.
func (Hidden) Deadline() (time.Time, bool) { return time.Time{}, false }
