package deadline

import (
	"context"
	"errors"
	"sync"
	"time"
)

// Watchdog is a context that times out unless it is disarmed first. It bounds
// the wait for headers or a first message, and then spares the body or stream.
// It is a local timer: its Deadline is always its parent's.
type Watchdog struct {
	context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
	limit  time.Duration

	mu       sync.Mutex
	disarmed bool
}

// Watch starts a Watchdog.
func Watch(parent context.Context, limit time.Duration) *Watchdog {
	w := &Watchdog{limit: limit}
	w.Context, w.cancel = context.WithCancelCause(parent)
	w.timer = time.AfterFunc(limit, func() { w.cancel(context.DeadlineExceeded) })
	return w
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
		w.disarmed = true
		w.timer.Stop()
	}
}

// Cancel ends the context.
func (w *Watchdog) Cancel() {
	w.Disarm()
	w.cancel(nil)
}
