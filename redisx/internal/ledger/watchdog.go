package ledger

import (
	"sync"
	"time"
)

// watchdog is a deadline for one task after another, each no earlier than the
// last. Its timer is left running between tasks, because setting one can wake a
// thread.
type watchdog struct {
	// grace is the last part of the time, which is counted anew. If this process
	// was held up, as by a CPU quota, it can then read an answer that has arrived.
	grace time.Duration

	mu       sync.Mutex
	running  bool
	deadline time.Time
	warned   bool
	bite     func()
}

func (w *watchdog) arm(deadline time.Time, bite func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.deadline, w.bite, w.warned = deadline, bite, false
	if !w.running {
		w.running = true
		time.AfterFunc(time.Until(deadline)-w.grace, w.wake)
	}
}

func (w *watchdog) wake() {
	w.mu.Lock()
	bite := w.bite
	if bite != nil && !w.warned {
		wait := time.Until(w.deadline) - w.grace
		if wait <= 0 {
			w.warned, wait = true, w.grace
		}
		time.AfterFunc(wait, w.wake)
		w.mu.Unlock()
		return
	}
	w.running, w.bite = false, nil
	w.mu.Unlock()
	if bite != nil {
		bite()
	}
}

// disarm reports whether it came in time.
func (w *watchdog) disarm() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	inTime := w.bite != nil
	w.bite = nil
	return inTime
}
