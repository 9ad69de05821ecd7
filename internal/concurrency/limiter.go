// Package concurrency bounds the calls in flight: to a fixed number with a
// Bulkhead, and to what a server or a dependency can take with a Limiter.
//
// A Limiter queues before it refuses, so that a wrong guess costs a wait and not
// a call. Every route has a gate with a limit, and a call beyond it waits in the
// gate's queue. While calls wait, the limit is an experiment (control.go). A call
// is refused only once that has found the knee, where more calls in flight add
// latency and no throughput, and only if waiting would not serve it (gate.go).
// Routes that prove to share a bottleneck come to share a gate (route.go).
//
// Calls bring the time with them, as a duration since an origin of the caller's
// choosing. There is no goroutine, and a timer runs only while calls wait.
package concurrency

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// tick is how often a gate looks at the time.
	tick = 10 * time.Millisecond
	// samplesPerTick bounds the healthy calls of a route that take the lock.
	samplesPerTick = 8

	// A limit is never below its floor until a queue is suspected. The serving
	// side's is low, to hold a flood from its first call. The calling side's lets
	// a program fan out at once.
	servingFloor = 16
	callingFloor = 64
)

// Never is the Due of a call with no deadline.
const Never = time.Duration(math.MaxInt64)

// Priorities is how many there are. They count from 0, the lowest.
const Priorities = 4

// A Limiter guards the routes of one server, or the endpoints of one dependency.
// Its zero value is for a dependency. It is safe for concurrent use.
type Limiter struct {
	// cpu is set on the serving side.
	cpu *cpuWatch
	// after replaces the timer in simulations.
	after func(wait time.Duration, f func(now time.Duration))

	mu sync.Mutex
	// busy holds the gates that are holding calls back.
	busy map[*gate]struct{}
	// lead is the gate that a delayed route joins.
	lead *gate
}

// NewServer returns a Limiter for the serving side.
func NewServer() *Limiter { return &Limiter{cpu: newCPUWatch()} }

func (l *Limiter) serving() bool { return l.cpu != nil }

func (l *Limiter) floor() float64 {
	if l.serving() {
		return servingFloor
	}
	return callingFloor
}

// A Call is what the queue needs to know about one.
type Call struct {
	Priority int
	// Tenant names who shares capacity equally with other tenants.
	Tenant string
	// Due is the call's deadline, or Never.
	Due time.Duration
	// Hurried makes the call Refused if it would have to wait.
	Hurried bool
	// Pooled says that a pool ahead of the Limiter hides the calls that wait for it,
	// so that they pile up even if those in flight are no more than usual.
	Pooled bool
	// Shadow lets the call through at once, whatever the Verdict.
	Shadow bool
}

// A Verdict is what becomes of a call.
type Verdict uint8

// The verdicts.
const (
	Admitted Verdict = iota
	Refused
	// Abandoned is a call whose context ended while it waited.
	Abandoned
	queued
)

// An Outcome is how a call ended.
type Outcome uint8

// The outcomes.
const (
	Served Outcome = iota
	// Failed is an error, which tells of the bottleneck only if it was slow.
	Failed
	// Expired is a call that ran out of time, or whose caller gave up.
	Expired
	// Ignored says nothing of latency: the call is a stream, or was never sent.
	Ignored
)

// A Permit is one call's place in flight. The zero value holds none.
type Permit struct {
	gate  *gate
	route *Route
	// lane is charged for the call, if it came while its gate was shut.
	lane  *lane
	start time.Duration
	// level is the calls in flight as it started, and before those that had ended.
	before int64
	level  int32
	// yielded is the time that the call spent waiting for a processor.
	yielded time.Duration
	// round is the number of the round that measures the call, or 0.
	round uint32
	// held is 1 until Release. It is no atomic type so that a Permit can be moved.
	held uint32
}

// TryAcquire admits a call if its route has room to spare, which needs no
// knowledge of the call. Otherwise the caller goes on to Acquire.
func (l *Limiter) TryAcquire(p *Permit, r *Route, now time.Duration) bool {
	if !l.pass(p, r, now) {
		return false
	}
	l.yield(p)
	return true
}

func (l *Limiter) pass(p *Permit, r *Route, now time.Duration) bool {
	if int64(now) >= r.nextTick.Load() && l.mu.TryLock() {
		l.tick(r, now)
		l.mu.Unlock()
	}
	g := r.gate.Load()
	if g == nil || g.shut.Load() {
		return false
	}
	started, ended := g.started.Add(1), g.ended.Load()
	inFlight := started - ended
	if inFlight > g.bound.Load() {
		g.started.Add(-1)
		return false
	}
	if inFlight > g.peak.Load() {
		g.peak.Store(inFlight)
	}
	*p = Permit{gate: g, route: r, start: now, before: ended, level: int32(inFlight), held: 1}
	return true
}

// Acquire admits a call, at once or after a wait in the queue, or refuses it.
// Release must follow if it is Admitted or a Shadow.
func (l *Limiter) Acquire(ctx context.Context, p *Permit, r *Route, c Call, now time.Duration) (_ Verdict, waited time.Duration) {
	verdict, w := l.enter(p, r, c, now, nil)
	if verdict == queued {
		began := time.Now()
		select {
		case <-w.decided:
		case <-ctx.Done():
			l.abandon(w, now+time.Since(began))
		}
		*p, verdict, waited = w.permit, w.verdict, time.Since(began)
	}
	if verdict == Admitted && !c.Shadow {
		l.yield(p)
	}
	return verdict, waited
}

// enter returns a waiter if the call is queued. Its verdict closes a channel, or
// in a simulation calls notify.
func (l *Limiter) enter(p *Permit, r *Route, c Call, now time.Duration, notify func()) (Verdict, *waiter) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r.priority = c.Priority
	l.tick(r, now)
	return r.gate.Load().enter(p, r, c, now, notify)
}

// abandon takes a call out of the queue, unless it has its verdict already.
func (l *Limiter) abandon(w *waiter, now time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w.verdict == queued {
		w.gate.abandon(w, now)
	}
}

// Release ends a call. Only a Permit's first Release counts, and any goroutine
// may make it.
func (p *Permit) Release(now time.Duration, o Outcome) {
	if p.gate == nil || !atomic.CompareAndSwapUint32(&p.held, 1, 0) {
		return
	}
	g, r, l := p.gate, p.route, p.gate.limiter
	g.ended.Add(1)
	switch {
	case g.shut.Load():
		l.mu.Lock()
	case r.samples.Load() >= samplesPerTick && int64(now) < r.nextTick.Load(), !l.mu.TryLock():
		return
	}
	defer l.mu.Unlock()
	g.finish(p, now, o)
	l.tick(r, now)
}

// schedule calls f after a tick, with the time.
func (l *Limiter) schedule(now time.Duration, f func(now time.Duration)) {
	locked := func(now time.Duration) {
		l.mu.Lock()
		defer l.mu.Unlock()
		f(now)
	}
	if l.after != nil {
		l.after(tick, locked)
		return
	}
	began := time.Now()
	time.AfterFunc(tick, func() { locked(now + time.Since(began)) })
}
