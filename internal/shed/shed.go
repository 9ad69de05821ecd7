// Package shed finds a server's capacity and refuses the calls beyond it.
//
// A Shedder sets no bound until its detector has seen a queue build up. It then
// sends the classes of call that were caught in the queue through a gate, whose
// limit on calls in flight keeps the bottleneck busy and its queue short, until
// demand falls below capacity again.
//
// There is no goroutine or timer: calls bring the time with them, and the first
// to arrive in each tick does that tick's thinking. Times are durations since an
// origin of the caller's choosing.
package shed

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// tick is how often the detector and the limiter look at what has happened.
const tick = 20 * time.Millisecond

// A Shedder decides which calls a server takes on. It is safe for concurrent use.
type Shedder struct {
	// runQueue reports the goroutines waiting for a processor, and the processors.
	runQueue func() (waiting, procs int)

	nextTick atomic.Int64
	yielding atomic.Bool
	// episode numbers the overload under way. It is 0 when there is none.
	episode atomic.Uint32
	// draining says that the backlog which began the episode has yet to clear.
	draining atomic.Bool
	meter    meter

	// mu is taken once a tick, and by calls that pass through the gate.
	mu         sync.Mutex
	closed     bool
	episodes   uint32
	yieldUntil time.Duration
	detector   detector
	gate       *gate
	level      level
}

// New returns a Shedder that sets no bound yet.
func New() *Shedder {
	return &Shedder{runQueue: newRunQueue()}
}

// Close makes the Shedder admit every call from now on.
func (s *Shedder) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.yielding.Store(false)
	s.release()
}

// Admit reports whether to serve a call. If so, the caller must call Done.
// While goroutines are queueing for a processor, Admit yields to them once.
func (s *Shedder) Admit(t *Ticket, class *Class, p Priority, now time.Duration) bool {
	if !s.enter(t, class, p, now) {
		return false
	}
	if !s.mustYield(class) {
		return true
	}
	// Calls that are short of CPU wait in the scheduler, where nothing counts
	// them. Going to the back of that queue makes them wait as calls in flight.
	began := time.Now()
	runtime.Gosched()
	return s.resume(t, p, time.Since(began))
}

// Calm reports that priorities make no difference just now, so that a caller
// need not pay to find out a call's.
func (s *Shedder) Calm() bool { return s.episode.Load() == 0 && !s.yielding.Load() }

// State returns the share of calls lately refused, and the bound on calls in
// flight, which is 0 while there is none.
func (s *Shedder) State(now time.Duration) (level float64, limit int) {
	s.advance(now)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.gate == nil {
		return 0, 0
	}
	return s.level.share(), s.gate.limiter.bound()
}

func (s *Shedder) enter(t *Ticket, class *Class, p Priority, now time.Duration) bool {
	s.advance(now)
	t.class, t.start, t.waited, t.place = class, now, 0, nil
	if e := s.episode.Load(); e != 0 && class.joins(e, s.draining.Load()) && !s.passGate(t, p) {
		return false
	}
	s.meter.start(class, p)
	t.live.Store(true)
	return true
}

func (s *Shedder) passGate(t *Ticket, p Priority) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.gate == nil || s.gate.admit(t, p) {
		return true
	}
	s.level.refused++
	return false
}

func (s *Shedder) mustYield(class *Class) bool {
	return s.yielding.Load() && class.costly()
}

// resume decides on a call that is back from yielding. Those that queued up
// before the gate closed are dropped here, which clears the backlog at once.
func (s *Shedder) resume(t *Ticket, p Priority, waited time.Duration) bool {
	t.waited = waited
	s.meter.yielded(waited)
	if s.episode.Load() == 0 || t.place != nil && !s.draining.Load() || waited <= p.patience() {
		return true
	}
	s.Detach(t)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.level.refused++
	return false
}

// advance runs the tick, if one is due and no other call is running it.
func (s *Shedder) advance(now time.Duration) {
	if int64(now) < s.nextTick.Load() || !s.mu.TryLock() {
		return
	}
	defer s.mu.Unlock()
	if s.closed || int64(now) < s.nextTick.Load() {
		return
	}
	s.nextTick.Store(int64(now.Truncate(tick) + tick))

	r := s.meter.read()
	if waiting, procs := s.runQueue(); waiting > 2*procs {
		r.runnable = waiting
		s.yieldUntil = now + time.Second
	}
	s.yielding.Store(now < s.yieldUntil)
	s.level.update(now, r.started)

	if a, ok := s.detector.observe(now, &r); ok && !s.draining.Load() {
		s.engage(now, a)
	} else if s.gate != nil {
		s.steer(now)
	}
}

func (s *Shedder) engage(now time.Duration, a alarm) {
	if s.gate == nil {
		s.episodes++
	}
	s.gate = newGate(now, a)
	s.draining.Store(true)
	s.episode.Store(s.episodes)
}

func (s *Shedder) steer(now time.Duration) {
	switch s.gate.advance(now) {
	case overloaded:
		s.draining.Store(s.gate.limiter.phase == draining)
	case mistaken:
		s.detector.mute(now)
		s.release()
	case recovered:
		s.release()
	}
}

func (s *Shedder) release() {
	s.gate = nil
	s.draining.Store(false)
	s.episode.Store(0)
}
