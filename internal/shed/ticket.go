package shed

import (
	"sync/atomic"
	"time"
)

// A Ticket follows one call. The zero value is ready for Admit, and must not be
// copied afterwards.
type Ticket struct {
	live  atomic.Bool
	class *Class
	start time.Duration
	// waited is the time that Admit spent yielding.
	waited time.Duration
	// place is set if the call passed through a gate.
	place *place
}

// An Outcome is how a call ended.
type Outcome uint8

// The outcomes.
const (
	Served Outcome = iota
	// Declined is an error of the caller's, and Failed one of the server's.
	Declined
	Failed
	// Expired is a call that ran out of time, or whose caller gave up.
	Expired
)

// Done ends the call. It does nothing to a Ticket that is unused, refused,
// detached or done.
func (s *Shedder) Done(t *Ticket, now time.Duration, o Outcome) {
	if s.end(t) {
		s.finish(t, now, o)
	}
}

// Detach forgets a call that turned out to be long-lived: it gives up its room
// and teaches no latency. It may be called at any time, from any goroutine.
func (s *Shedder) Detach(t *Ticket) {
	if s.end(t) && t.place != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		t.place.gate.remove(t.place)
	}
}

// end reports whether this is the first end of an admitted call.
func (s *Shedder) end(t *Ticket) bool {
	if !t.live.CompareAndSwap(true, false) {
		return false
	}
	s.meter.stripe(t.class).ended.Add(1)
	return true
}

func (s *Shedder) finish(t *Ticket, now time.Duration, o Outcome) {
	s.advance(now)
	latency := max(now-t.start, 0)
	episode := s.episode.Load()
	member := episode != 0 && t.class.episode.Load() == episode
	t.class.weigh(latency - t.waited)
	if o < Failed {
		s.meter.served(latency)
	}
	needed, usual := latency, time.Duration(t.class.usual.Load())
	// A caller that gives up ahead of the usual time says nothing of a queue. A
	// later deadline may have cut the call short.
	impatient := o == Expired && latency < usual
	if !impatient {
		if o == Expired {
			needed *= 2
		}
		usual = t.class.learn(now, needed, member)
	}

	switch {
	case t.place != nil || member:
		s.mu.Lock()
		defer s.mu.Unlock()
		if t.place != nil {
			t.place.gate.finish(t, now, o)
		} else if s.gate != nil {
			s.gate.limiter.straggle(o)
		}
	case needed > lateAfter(usual):
		if s.meter.late(latency, usual, o); o >= Failed {
			t.class.troubledUntil.Store(int64(now + 2*time.Second))
		}
	case !impatient && (t.class.delayed() || int64(now) < t.class.troubledUntil.Load()):
		s.meter.prompt.Add(1)
	}
}
