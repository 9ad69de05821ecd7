package deadline

import (
	"sync/atomic"
	"time"
)

// Latest is a time on a Clock that only moves forward. Its zero value is the origin.
type Latest struct{ at atomic.Int64 }

// Extend moves it to t, if that is later.
func (l *Latest) Extend(t time.Duration) {
	for at := l.at.Load(); int64(t) > at && !l.at.CompareAndSwap(at, int64(t)); {
		at = l.at.Load()
	}
}

// After reports whether it is later than t.
func (l *Latest) After(t time.Duration) bool { return l.at.Load() > int64(t) }
