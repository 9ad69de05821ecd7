// Package limit counts calls against rates. Times are durations since an
// origin of the caller's choosing.
package limit

import (
	"math"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Algorithm is how a limit counts.
type Algorithm uint8

// The algorithms.
const (
	// Bucket is a token bucket. With a Burst of 1 and a MaxWait, it is a paced queue.
	Bucket Algorithm = iota
	SlidingWindow
	FixedWindow
)

// Spec holds a limit's settings. State lives apart from it, so a new Spec
// reaches existing keys and keeps what they have spent. It must not change.
type Spec struct {
	Algorithm Algorithm
	PerSecond float64
	// Burst is a bucket's size, or the count of a window.
	Burst int
	// Overdraft lets a full bucket admit a call that costs up to this much,
	// which later calls then wait for.
	Overdraft       int
	MaxWait, WarmUp time.Duration
	// Phase is the origin's Unix time, which aligns fixed windows to the clock.
	Phase time.Duration
	// Generation orders the policies that Specs come from, and Since is when this
	// one took effect.
	Generation uint64
	Since      time.Duration
	// Own marks a key's own rate, which can change within a generation.
	Own bool
}

// MaxCost is the dearest call that the limit can ever admit.
func (s *Spec) MaxCost() int { return max(s.Burst, s.Overdraft) }

// Claim is one call's demand on a limit.
type Claim struct {
	Spec *Spec
	Now  time.Duration
	Cost int
	// Patience is the longest that the call can queue, at most Spec.MaxWait.
	Patience time.Duration
}

// Verdict answers a Claim. If OK, the call goes ahead after Wait. If not, Wait
// is the time until it could, or zero if it never can.
type Verdict struct {
	OK   bool
	Wait time.Duration
}

// Limiter is the state of a limit with no keys. Its zero value is ready.
type Limiter struct {
	mu sync.Mutex
	meter
}

// Take spends the claim's cost, or refuses and spends nothing.
func (l *Limiter) Take(c Claim) Verdict {
	l.mu.Lock()
	v := l.take(c, fineGrain)
	l.mu.Unlock()
	return v
}

// Peek returns how long the claim would be told to wait, and spends nothing.
func (l *Limiter) Peek(c Claim) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.peek(c)
}

// Refund gives back what Take spent at the given time.
func (l *Limiter) Refund(cost int, at time.Duration) {
	l.mu.Lock()
	l.refund(cost, at)
	l.mu.Unlock()
}

// Idle reports whether the limiter is as good as new.
func (l *Limiter) Idle(now time.Duration) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return now >= l.idleAt
}

// meter is what one key has spent.
type meter struct {
	spec   *Spec
	bucket rate.Limiter
	window
	last time.Duration
	// idleAt is when the meter will be as good as new.
	idleAt time.Duration
	// nextAt is when the next token comes, once a refusal has worked it out.
	nextAt   time.Duration
	warmFrom time.Duration
	scale    float32
	// throttled is set from a refusal until idleAt.
	throttled bool
}

func (m *meter) take(c Claim, grain time.Duration) Verdict {
	m.align(&c)
	if m.spec == c.Spec && c.Cost == 1 && m.nextAt-c.Now > c.Patience {
		m.last = c.Now
		return Verdict{Wait: m.nextAt - c.Now - c.Patience}
	}
	if c.Cost > c.Spec.MaxCost() {
		return Verdict{}
	}
	if c.Now >= m.idleAt {
		m.throttled = false
	}
	if m.spec != c.Spec || c.Spec.WarmUp > 0 {
		m.tune(c.Spec, c.Now)
	}
	m.last = c.Now

	var v Verdict
	if c.Spec.Algorithm >= SlidingWindow {
		v = m.takeWindow(c, grain)
	} else {
		v = m.takeBucket(c)
	}
	if !v.OK {
		m.throttled = true
		if c.Cost == 1 && m.scale == 1 {
			m.nextAt = c.Now + v.Wait + c.Patience
		}
	}
	return v
}

// align brings a claim that is out of date up to the meter.
func (m *meter) align(c *Claim) {
	// Callers read the clock before they get the lock, and x/time/rate credits
	// time twice if it runs backwards.
	c.Now = max(c.Now, m.last)
	if m.spec != nil && c.Spec.Generation < m.spec.Generation { // a call from before a reload
		c.Spec = m.spec
	}
}

func (m *meter) peek(c Claim) time.Duration {
	if m.align(&c); m.spec == nil {
		return 0
	}
	if m.spec != c.Spec {
		m.tune(c.Spec, c.Now)
		m.last = c.Now
	}
	if c.Spec.Algorithm >= SlidingWindow {
		return m.windowWait(c)
	}
	return max(m.bucketWait(c, m.burst())-c.Patience, 0)
}

// tune brings the meter to a new Spec, or to the next step of its warm-up.
func (m *meter) tune(spec *Spec, now time.Duration) {
	fresh := m.spec == nil || (m.spec.Algorithm >= SlidingWindow) != (spec.Algorithm >= SlidingWindow)
	if m.spec == nil || now-m.idleAt >= spec.WarmUp {
		m.warmFrom = now
	}
	scale := float32(1)
	if warm := now - m.warmFrom; warm < spec.WarmUp {
		const coldest, steps = 1.0 / 3, 50
		scale = float32(coldest + (1-coldest)*math.Floor(steps*float64(warm)/float64(spec.WarmUp))/steps)
	}
	if spec == m.spec && scale == m.scale {
		return
	}
	reloaded := m.spec != nil && (spec.Generation > m.spec.Generation || spec != m.spec && (spec.Own || m.spec.Own))
	if reloaded { // The key has been under the new Spec for all the time that it was idle.
		now = min(max(spec.Since, m.last), now)
	}
	m.spec, m.scale, m.nextAt = spec, scale, 0
	switch {
	case fresh:
		m.window = window{}
		m.bucket = *rate.NewLimiter(rate.Limit(m.perSecond()), m.burst())
	case spec.Algorithm >= SlidingWindow:
		// A window that was shortened must not hold calls for its old length.
		for i := range m.marks {
			m.marks[i].expires = min(m.marks[i].expires, m.expiry(now, m.length()))
		}
	case reloaded:
		m.reloadBucket(now)
	default:
		m.warmBucket(now)
	}
}

func (m *meter) perSecond() float64 { return m.spec.PerSecond * float64(m.scale) }

func (m *meter) burst() int {
	return int(math.Ceil(float64(m.spec.Burst) * float64(m.scale)))
}

func (m *meter) refund(cost int, at time.Duration) {
	if m.spec == nil {
		return
	}
	m.nextAt = 0
	if m.spec.Algorithm >= SlidingWindow {
		m.refundWindow(cost, at)
		return
	}
	// A negative reservation returns tokens whole, which Reservation.Cancel
	// does not once later calls have reserved theirs.
	m.bucket.ReserveN(anchor.Add(m.last), -cost)
	m.idleAt -= seconds(float64(cost) / m.perSecond())
}

// seconds rounds up, and saturates far beyond any real wait.
func seconds(s float64) time.Duration {
	return time.Duration(min(math.Ceil(s*float64(time.Second)), 1<<60))
}
