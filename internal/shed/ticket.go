package shed

import (
	"sync/atomic"
	"time"
)

// A Ticket follows one call. The zero value is ready for Admit, and must not be
// copied afterwards.
type Ticket struct {
	live    atomic.Bool
	shedder *Shedder
	class   *Class
	start   time.Duration
	// waited is the time that Admit spent yielding.
	waited time.Duration
	// gate is the one that the call passed through, if any.
	gate *gate

	// The rest place the call in its gate's list, under the Shedder's lock.
	listed     bool
	prev, next *Ticket
}

// Done ends the call. Served is false if it failed, panicked or was cancelled.
// Done does nothing to a Ticket that is unused, refused, detached or done.
func (t *Ticket) Done(now time.Time, served bool) {
	if t.end() {
		t.shedder.finish(t, now.Sub(t.shedder.epoch), served)
	}
}

// Detach forgets a call that turned out to be long-lived: it gives up its room
// and teaches no latency. It may be called at any time, from any goroutine.
func (t *Ticket) Detach() {
	if t.end() && t.gate != nil {
		t.shedder.mu.Lock()
		defer t.shedder.mu.Unlock()
		t.gate.remove(t)
	}
}

// end reports whether this is the first end of an admitted call.
func (t *Ticket) end() bool {
	if !t.live.CompareAndSwap(true, false) {
		return false
	}
	t.shedder.meter.stripe(t.class).ended.Add(1)
	return true
}

func (s *Shedder) finish(t *Ticket, now time.Duration, served bool) {
	s.advance(now)
	latency := max(now-t.start, 0)
	episode := s.episode.Load()
	member := episode != 0 && t.class.episode.Load() == episode
	t.class.weigh(latency - t.waited)
	needed := latency
	if !served {
		// A deadline may have cut it short.
		needed *= 2
	}
	usual := t.class.learn(now, needed, member)

	switch {
	case t.gate != nil || member:
		s.mu.Lock()
		defer s.mu.Unlock()
		if t.gate != nil {
			t.gate.finish(t, now, served)
		} else if s.gate != nil {
			s.gate.limiter.straggle(served)
		}
	case needed > lateAfter(usual):
		s.meter.late(latency, usual, served)
	case t.class.delayed():
		s.meter.prompt.Add(1)
	}
}
