package shed

import (
	"math"
	"runtime/metrics"
	"sync/atomic"
	"time"
)

// A meter counts calls without a lock. Its counts only grow.
type meter struct {
	stripes  [16]stripe
	assigned atomic.Uint32

	latencies [buckets]atomic.Uint32
	failed    atomic.Int64
	erred     atomic.Int64
	prompt    atomic.Int64
	usual     atomic.Int64
	yields    atomic.Int64
	waited    atomic.Int64
	// lastServed is a ring of latencies, indexed by servedSlowly.
	lastServed   [12]atomic.Int64
	servedSlowly atomic.Uint32
}

// A stripe has a cache line to itself, so that routes do not slow each other.
type stripe struct {
	_              [40]byte
	started, ended atomic.Int64
	critical       atomic.Int64
}

// A reading is the meter at one tick.
type reading struct {
	started, inFlight int64
	// critical counts those started that had the highest priority.
	critical int64
	// latencies holds the late calls. Of those, failed counts the ones that
	// expired, erred those that Failed, and usual sums what their classes usually take.
	latencies     histogram
	failed, erred int64
	usual         time.Duration
	// lastServed is the quickest of the latest slow calls that were served.
	lastServed time.Duration
	// prompt counts the calls that were on time though their class has late ones.
	prompt int64
	// yields counts the calls that yielded, and waited sums how long it took.
	yields int64
	waited time.Duration
	// runnable is the goroutines waiting for a processor, or 0 if they are few.
	runnable int
}

func (m *meter) stripe(c *Class) *stripe {
	i := c.stripe.Load()
	if i == 0 {
		i = m.assigned.Add(1)
		c.stripe.Store(i)
	}
	return &m.stripes[i%uint32(len(m.stripes))]
}

func (m *meter) start(c *Class, p Priority) {
	s := m.stripe(c)
	s.started.Add(1)
	if p.rank() == priorities-1 {
		s.critical.Add(1)
	}
}

func (m *meter) late(latency, usual time.Duration, o Outcome) {
	m.latencies[bucketOf(latency)].Add(1)
	m.usual.Add(int64(usual))
	switch o {
	case Expired:
		m.failed.Add(1)
	case Failed:
		m.erred.Add(1)
	}
}

func (m *meter) served(latency time.Duration) {
	if latency > burst/2 {
		m.lastServed[m.servedSlowly.Add(1)%uint32(len(m.lastServed))].Store(int64(latency))
	}
}

func (m *meter) yielded(waited time.Duration) {
	m.yields.Add(1)
	m.waited.Add(int64(waited))
}

func (m *meter) read() reading {
	r := reading{
		failed:     m.failed.Load(),
		erred:      m.erred.Load(),
		lastServed: math.MaxInt64,
		usual:      time.Duration(m.usual.Load()),
		prompt:     m.prompt.Load(),
		yields:     m.yields.Load(),
		waited:     time.Duration(m.waited.Load()),
	}
	for i := range m.stripes {
		ended := m.stripes[i].ended.Load()
		started := m.stripes[i].started.Load()
		r.started += started
		r.critical += m.stripes[i].critical.Load()
		r.inFlight += started - ended
	}
	for i := range m.lastServed {
		r.lastServed = min(r.lastServed, time.Duration(m.lastServed[i].Load()))
	}
	for i := range m.latencies {
		r.latencies[i] = m.latencies[i].Load()
	}
	return r
}

// newRunQueue reads the scheduler's own queue, which fills whether the CPU is
// short through load, a container's quota or a neighbour. It reads no cgroup file.
func newRunQueue() func() (waiting, procs int) {
	samples := []metrics.Sample{
		{Name: "/sched/goroutines/runnable:goroutines"},
		{Name: "/sched/gomaxprocs:threads"},
	}
	return func() (waiting, procs int) {
		metrics.Read(samples)
		return int(samples[0].Value.Uint64()), int(samples[1].Value.Uint64())
	}
}
