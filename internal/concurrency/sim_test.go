package concurrency

import (
	"cmp"
	"container/heap"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"
)

const (
	ms  = time.Millisecond
	sec = time.Second
)

// A service draws the time that a call starting now will take.
type service func(r *rand.Rand, now time.Duration) time.Duration

func fixed(d time.Duration) service { return lognormal(d, 0.02) }

func exponential(mean time.Duration) service {
	return func(r *rand.Rand, _ time.Duration) time.Duration { return seconds(r.ExpFloat64() * mean.Seconds()) }
}

func lognormal(mean time.Duration, sigma float64) service {
	return func(r *rand.Rand, _ time.Duration) time.Duration {
		return seconds(mean.Seconds() * math.Exp(sigma*r.NormFloat64()-sigma*sigma/2))
	}
}

func oneOf(services ...service) service {
	return func(r *rand.Rand, now time.Duration) time.Duration { return services[r.IntN(len(services))](r, now) }
}

func changing(at time.Duration, before, after service) service {
	return func(r *rand.Rand, now time.Duration) time.Duration {
		if now < at {
			return before(r, now)
		}
		return after(r, now)
	}
}

// A rate gives the calls a second at a time.
type rate func(now time.Duration) float64

func steady(perSecond float64) rate { return func(time.Duration) float64 { return perSecond } }

func stepping(at time.Duration, before, after float64) rate {
	return func(now time.Duration) float64 {
		if now < at {
			return before
		}
		return after
	}
}

// A pool serves calls in order of arrival, so many at a time.
type pool struct {
	slots, busy int
	queue       []*call
	// random serves them in no order, as database/sql does.
	random bool
}

// A flow is a stream of calls of one kind.
type flow struct {
	rate    rate
	service service
	// batch is the calls that arrive together. Default: 1.
	batch int
	pool  *pool
	// burns makes the service time CPU time, on the sim's one processor.
	burns    bool
	route    *Route
	priority int
	// tenants is how many send the calls, which are named after tenant. Default: 1.
	tenant  string
	tenants int
	// workers, if set, replaces rate: each calls again once it has its answer.
	workers int
	// told makes the deadline known to the limiter.
	told bool
	// stubborn makes the pool finish calls whose callers have gone.
	stubborn bool
	// limiter replaces the sim's own.
	limiter *Limiter
	// deadline is when a caller gives up, which also ends its wait for the pool.
	deadline time.Duration
	// inner makes the deadline the handler's own: it frees the pool, and is an error.
	inner bool
	// fails gives the share of calls that are answered with an error.
	fails rate

	calls []*call
}

type call struct {
	Permit
	waiter                   *waiter
	flow                     *flow
	due, waited, latency     time.Duration
	refused, running, served bool
	over                     bool
}

type event struct {
	at  time.Duration
	run func()
}

type events []event

func (e events) Len() int           { return len(e) }
func (e events) Less(i, j int) bool { return e[i].at < e[j].at }
func (e events) Swap(i, j int)      { e[i], e[j] = e[j], e[i] }
func (e *events) Push(x any)        { *e = append(*e, x.(event)) }
func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

// A sim runs a Limiter in front of a modelled server, in virtual time.
type sim struct {
	limiter *Limiter
	length  time.Duration
	rand    *rand.Rand
	now     time.Duration
	events  events
	// Nothing runs from pauseAt until pauseEnd.
	pauseAt, pauseEnd time.Duration

	// As in Go's scheduler, the network is read when nothing else can run, or
	// when it has not been for 10 ms.
	unread   []*call
	runnable []func() (busy time.Duration)
	working  bool
	polled   time.Duration
}

func newSim(seed uint64) *sim {
	s := &sim{limiter: NewServer(), rand: rand.New(rand.NewPCG(seed, 1))}
	s.limiter.cpu.runQueue = func() (int, int) { return len(s.runnable), 1 }
	s.limiter.after = s.after
	return s
}

// client returns a Limiter for the calling side.
func (s *sim) client() *Limiter { return &Limiter{after: s.after} }

func (s *sim) after(wait time.Duration, f func(time.Duration)) { s.at(s.now+wait, func() { f(s.now) }) }

func (s *sim) at(t time.Duration, run func()) { heap.Push(&s.events, event{t, run}) }

func (s *sim) run(length time.Duration, flows ...*flow) {
	for _, f := range flows {
		if f.route == nil {
			f.route = new(Route)
		}
		f.limiter = cmp.Or(f.limiter, s.limiter)
		for i := range f.workers {
			due := sec * time.Duration(i) / time.Duration(f.workers) / 10
			s.at(due, func() { s.arrive(&call{flow: f, due: due}) })
		}
		if f.workers == 0 {
			s.generate(f, 0, length)
		}
	}
	s.length = length
	for len(s.events) > 0 {
		e := heap.Pop(&s.events).(event)
		s.now = e.at
		if s.now >= s.pauseAt && s.now < s.pauseEnd {
			s.now = s.pauseEnd
		}
		e.run()
	}
}

func (s *sim) generate(f *flow, from, until time.Duration) {
	batch := max(f.batch, 1)
	// Spend an exponential amount of arrivals, a millisecond's worth at a time.
	for left := s.rand.ExpFloat64(); from < until; from += ms {
		perSecond := f.rate(from) / float64(batch)
		if left > perSecond/1000 {
			left -= perSecond / 1000
			continue
		}
		due := from + seconds(left/perSecond)
		s.at(due, func() {
			for range batch {
				s.arrive(&call{flow: f, due: due})
			}
			s.generate(f, due, until)
		})
		return
	}
}

func (s *sim) arrive(c *call) {
	f := c.flow
	f.calls = append(f.calls, c)
	if f.deadline > 0 {
		s.at(s.now+f.deadline, func() { s.expire(c) })
	}
	if f.burns {
		s.unread = append(s.unread, c)
		s.wake()
		return
	}
	s.acquire(c, func() {
		if f.pool == nil {
			s.start(c)
			return
		}
		f.pool.queue = append(f.pool.queue, c)
		s.dispatch(f.pool)
	})
}

// acquire runs admitted if the call is, at once or later.
func (s *sim) acquire(c *call, admitted func()) {
	f, began := c.flow, s.now
	decided := func(v Verdict) {
		if c.waiter, c.waited = nil, s.now-began; v == Admitted {
			admitted()
			return
		}
		c.refused = v == Refused
		s.end(c, false)
	}
	if f.limiter.pass(&c.Permit, f.route, s.now) {
		decided(Admitted)
		return
	}
	told := Call{Priority: f.priority, Tenant: f.tenant, Due: Never}
	if f.tenants > 1 {
		told.Tenant += strconv.Itoa(s.rand.IntN(f.tenants))
	}
	if f.told {
		told.Due = c.due + f.deadline
	}
	var verdict Verdict
	verdict, c.waiter = f.limiter.enter(&c.Permit, f.route, told, s.now, func() {
		s.at(s.now, func() {
			c.Permit = c.waiter.permit
			decided(c.waiter.verdict)
		})
	})
	if verdict != queued {
		decided(verdict)
	}
}

func (s *sim) expire(c *call) {
	switch f := c.flow; {
	case c.over:
	case c.waiter != nil:
		f.limiter.abandon(c.waiter, s.now)
	case f.burns:
	case !c.running || f.pool == nil || f.stubborn:
		s.end(c, false)
	case f.inner:
		s.end(c, false)
		s.vacate(c)
	}
}

func (s *sim) wake() {
	if !s.working {
		s.schedule()
	}
}

// overhead is the CPU time that it takes to read a call and to refuse it.
const overhead = 25 * time.Microsecond

func (s *sim) poll() {
	for _, c := range s.unread {
		s.runnable = append(s.runnable, func() time.Duration { return s.read(c) })
	}
	s.unread, s.polled = nil, s.now
}

func (s *sim) schedule() {
	if len(s.runnable) == 0 || s.now-s.polled > 10*ms {
		s.poll()
	}
	if s.working = len(s.runnable) > 0; s.working {
		run := s.runnable[0]
		s.runnable = s.runnable[1:]
		// What the goroutine does as it ends comes before the next one starts.
		s.at(s.now+run()+1, s.schedule)
	}
}

func (s *sim) read(c *call) (busy time.Duration) {
	f, reading := c.flow, true
	burn := func() time.Duration {
		work := f.service(s.rand, s.now)
		s.at(s.now+work, func() { s.end(c, f.deadline == 0 || s.now-c.due <= f.deadline) })
		return work
	}
	s.acquire(c, func() {
		if reading && !f.limiter.mustYield(f.route) {
			busy = burn()
			return
		}
		s.runnable = append(s.runnable, func() time.Duration {
			c.yielded = s.now - c.start
			return burn()
		})
		s.wake()
	})
	reading = false
	return busy + overhead
}

func (s *sim) dispatch(p *pool) {
	for p.busy < p.slots && len(p.queue) > 0 {
		if p.random {
			i := s.rand.IntN(len(p.queue))
			p.queue[0], p.queue[i] = p.queue[i], p.queue[0]
		}
		c := p.queue[0]
		p.queue = p.queue[1:]
		if !c.over || c.flow.stubborn {
			p.busy++
			s.start(c)
		}
	}
}

func (s *sim) start(c *call) {
	f := c.flow
	c.running = true
	s.at(s.now+f.service(s.rand, s.now), func() {
		s.end(c, f.deadline == 0 || s.now-c.due <= f.deadline)
		s.vacate(c)
	})
}

func (s *sim) vacate(c *call) {
	if p := c.flow.pool; p != nil && c.running {
		c.running = false
		p.busy--
		s.dispatch(p)
	}
}

func (s *sim) end(c *call, served bool) {
	if !c.over {
		c.over, c.served, c.latency = true, served, s.now-c.due
		outcome := Served
		if !served && !c.flow.inner {
			outcome = Expired
		} else if !served || c.flow.fails != nil && s.rand.Float64() < c.flow.fails(s.now) {
			outcome = Failed
		}
		c.Release(s.now, outcome)
		if again := s.now + ms; c.flow.workers > 0 && again < s.length {
			s.at(again, func() { s.arrive(&call{flow: c.flow, due: again}) })
		}
	}
}

// A result sums up the calls that were due in some interval.
type result struct {
	offered, refused, served int
	goodput                  float64
	p99, longestWait         time.Duration
}

func measure(from, to time.Duration, flows ...*flow) result {
	var r result
	var latencies []time.Duration
	for _, f := range flows {
		for _, c := range f.calls {
			if c.due < from || c.due >= to {
				continue
			}
			r.offered++
			r.longestWait = max(r.longestWait, c.waited)
			if c.refused {
				r.refused++
			}
			if c.served {
				latencies = append(latencies, c.latency)
			}
		}
	}
	r.served = len(latencies)
	r.goodput = float64(r.served) / (to - from).Seconds()
	if slices.Sort(latencies); r.served > 0 {
		r.p99 = latencies[r.served*99/100]
	}
	return r
}

// gradual moves from one service time to another between two times.
func gradual(from, to, before, after time.Duration) service {
	return func(r *rand.Rand, now time.Duration) time.Duration {
		done := min(max(float64(now-from)/float64(to-from), 0), 1)
		return fixed(before+time.Duration(done*float64(after-before)))(r, now)
	}
}
