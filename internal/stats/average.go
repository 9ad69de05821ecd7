package stats

import (
	"sync/atomic"
	"time"
)

// leastStep is the smallest change that is worth writing to a shared cache line.
const leastStep = 10 * time.Microsecond

// Average follows the time that healthy calls take. Its zero value is ready.
type Average struct{ usual atomic.Int64 }

// Learn shapes Usual by a healthy call.
func (a *Average) Learn(took time.Duration) {
	// Racing updates lose a sample, which an average can spare. Changes too
	// small to matter are not written, to keep the cache line shared.
	usual := time.Duration(a.usual.Load())
	if usual == 0 {
		a.usual.Store(int64(max(took, 1)))
	} else if step := (took - usual) / 16; step.Abs() > leastStep {
		a.usual.Store(int64(usual + step))
	}
}

// Usual returns the moving average of healthy calls, or 0 before the first.
func (a *Average) Usual() time.Duration { return time.Duration(a.usual.Load()) }
