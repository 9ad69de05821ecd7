package fallback

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"
)

const (
	// grace is how long followers wait for a body once its headers have come. The
	// leader reads it at its own pace, and it may be an endless one.
	grace = 250 * time.Millisecond
	// spacing is the least time between two identical reads in flight. Without it,
	// a steady run of writes would leave nothing to collapse.
	spacing = 10 * time.Millisecond
)

// Flights lets identical reads share one call. A read never joins one that set
// out before a write had finished, whatever that wrote to: nothing tells which
// reads a write can change.
type Flights struct {
	open *xsync.Map[Key, *Flight]
	// count is the flights that may be joined. While there are none, a write
	// changes no memory that calls share.
	count  atomic.Int64
	writes atomic.Uint64
}

// NewFlights returns an empty set. It holds one entry for each read in flight.
func NewFlights() *Flights { return &Flights{open: xsync.NewMap[Key, *Flight]()} }

// Wrote says that a call which may have changed something has been answered, or
// given up. It must come before its caller learns of that.
func (s *Flights) Wrote() {
	if s.count.Load() > 0 {
		s.writes.Add(1)
	}
}

// Flight is a read that others are waiting for.
type Flight struct {
	set *Flights
	key Key
	// start is when it may set out, unless ahead is closed first.
	start time.Duration
	ahead <-chan struct{}
	// writes is one more than the count of writes when it set out, and 0 before that.
	writes atomic.Uint64

	begun, ended    chan struct{}
	closed, settled sync.Once
	result          SharedResult
	// blocked is set before begun is closed.
	blocked func() bool
}

// SharedResult is what a flight's leader has for its followers.
type SharedResult struct {
	// Entry is nil if there is nothing that they may have.
	Entry *Entry
	// Again says that the leader gave up, so that one of them should lead.
	Again bool
	// Late says that the follower gave up on a slow body.
	Late bool
}

// Join returns the flight for key, and whether the caller is to lead it. A
// leader must call Start before it sends anything, and Share at the end.
func (s *Flights) Join(key Key, now time.Duration) (f *Flight, lead bool) {
	f, _ = s.open.Compute(key, func(last *Flight, flying bool) (*Flight, xsync.ComputeOp) {
		if flying && last.current() {
			return last, xsync.CancelOp
		}
		lead = true
		s.count.Add(1)
		next := &Flight{set: s, key: key, start: now, begun: make(chan struct{}), ended: make(chan struct{})}
		if flying {
			next.start, next.ahead = min(max(now, last.start+spacing), now+spacing), last.ended
		}
		return next, xsync.UpdateOp
	})
	return f, lead
}

// current reports whether the flight will see every write that has finished.
func (f *Flight) current() bool {
	writes := f.writes.Load()
	return writes == 0 || writes == f.set.writes.Load()+1
}

// Start lets the leader set out. If an identical read has only just left, it first
// waits a moment for others that are too late for that one, and reports true.
// A leader with little time left does not wait.
func (f *Flight) Start(ctx context.Context, now, left time.Duration) (waited bool) {
	waited = f.start > now && left > 10*spacing
	if waited {
		timer := time.NewTimer(f.start - now)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-f.ahead:
		case <-ctx.Done():
		}
	}
	f.writes.Store(f.set.writes.Load() + 1)
	return waited
}

// Begun says that the answer has begun to come. Later callers start afresh.
// blocked reports whether the leader is waiting for more of it.
func (f *Flight) Begun(blocked func() bool) {
	f.blocked = blocked
	f.close()
	close(f.begun)
}

// Share ends the flight. Only the first call counts.
func (f *Flight) Share(result SharedResult) {
	f.settled.Do(func() {
		f.close()
		f.result = result
		close(f.ended)
	})
}

// close lets nobody else join.
func (f *Flight) close() {
	f.closed.Do(func() {
		f.set.open.Compute(f.key, func(last *Flight, _ bool) (*Flight, xsync.ComputeOp) {
			if last == f {
				return nil, xsync.DeleteOp
			}
			return last, xsync.CancelOp
		})
		f.set.count.Add(-1)
	})
}

// Wait returns the result, which is empty if ctx ends first.
func (f *Flight) Wait(ctx context.Context) SharedResult {
	begun := f.begun
	var late <-chan time.Time
	for {
		select {
		case <-f.ended:
			return f.result
		case <-begun:
			begun, late = nil, time.After(grace)
		case <-late:
			// With little time left, a call of its own would only end later.
			if at, ok := ctx.Deadline(); !ok || time.Until(at) > 10*grace || !f.blocked() {
				return SharedResult{Late: true}
			}
			late = time.After(grace)
		case <-ctx.Done():
			return SharedResult{}
		}
	}
}
