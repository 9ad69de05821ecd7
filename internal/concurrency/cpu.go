package concurrency

import (
	"runtime"
	"runtime/metrics"
	"sync/atomic"
	"time"
)

const (
	// runQueueEvery is how often the scheduler's queue is read.
	runQueueEvery = 20 * time.Millisecond
	// yieldFor is how long calls go on yielding after that queue was last long.
	yieldFor = time.Second
	// worthRefusing is the handler time below which a refusal saves no CPU.
	worthRefusing = 200 * time.Microsecond

	// A route's weight rises by costlyStep with a call that is worth refusing and
	// falls by one with any other, so that a cheap handler which is preempted now
	// and then stays cheap.
	costlyStep   = 4
	costlyWeight = 2 * costlyStep
	maxWeight    = 64
)

// A cpuWatch notices that goroutines are queueing for a processor. Calls that
// are short of CPU wait in the scheduler, ahead of any middleware, where no limit
// counts them. If an admitted call goes to the back of that queue, it waits as a
// call in flight, and those behind it reach the gate.
type cpuWatch struct {
	// runQueue reports the goroutines waiting for a processor, and the processors.
	runQueue func() (waiting, procs int)

	short            atomic.Bool
	next, shortUntil time.Duration
}

// newCPUWatch reads the scheduler's own queue, which fills whether the CPU is
// short through load, a container's quota or a neighbour.
func newCPUWatch() *cpuWatch {
	samples := []metrics.Sample{
		{Name: "/sched/goroutines/runnable:goroutines"},
		{Name: "/sched/gomaxprocs:threads"},
	}
	return &cpuWatch{runQueue: func() (waiting, procs int) {
		metrics.Read(samples)
		return int(samples[0].Value.Uint64()), int(samples[1].Value.Uint64())
	}}
}

// look takes whether a gate is holding calls back, which may be all that keeps
// the scheduler's queue short.
func (c *cpuWatch) look(now time.Duration, holding bool) {
	if holding && c.short.Load() {
		c.shortUntil = now + yieldFor
	}
	if now < c.next {
		return
	}
	c.next = now + runQueueEvery
	if waiting, procs := c.runQueue(); waiting > 2*procs {
		c.shortUntil = now + yieldFor
	}
	c.short.Store(now < c.shortUntil)
}

func (l *Limiter) mustYield(r *Route) bool {
	return l.serving() && l.cpu.short.Load() && r.weight.Load() >= costlyWeight
}

func (l *Limiter) yield(p *Permit) {
	if l.mustYield(p.route) {
		began := time.Now()
		runtime.Gosched()
		p.yielded = time.Since(began)
	}
}

func (r *Route) weigh(handler time.Duration) {
	switch w := r.weight.Load(); {
	case handler >= worthRefusing && w < maxWeight:
		r.weight.Store(w + costlyStep)
	case handler < worthRefusing && w > 0:
		r.weight.Store(w - 1)
	}
}
