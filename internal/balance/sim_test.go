package balance_test

import (
	"container/heap"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/spillway/spillway/internal/balance"
)

const (
	ms       = time.Millisecond
	deadline = 500 * ms
)

var origin = time.Unix(0, 0)

// server is a simulated replica: a pool of workers with a queue.
type server struct {
	// free is when each worker is next free.
	free     []time.Duration
	work     func() time.Duration
	failing  float64
	hung     bool
	calls    int
	released int
}

func (s *server) Release() { s.released++ }

func fixed(d time.Duration) func() time.Duration { return func() time.Duration { return d } }

type ending struct {
	at, began time.Duration
	ticket    balance.Ticket
	outcome   balance.Outcome
}

type endings []*ending

func (e endings) Len() int           { return len(e) }
func (e endings) Less(i, j int) bool { return e[i].at < e[j].at }
func (e endings) Swap(i, j int)      { e[i], e[j] = e[j], e[i] }
func (e *endings) Push(x any)        { *e = append(*e, x.(*ending)) }
func (e *endings) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

// world runs clients against servers in virtual time, with random arrivals.
type world struct {
	random  *rand.Rand
	now     time.Duration
	rate    float64
	servers []*server
	// clients holds each client's places.
	clients [][]*balance.Group
	// blind ignores the picks and goes round the servers, as with no balancer.
	blind   bool
	sent    int
	pending endings
}

// newWorld has a place of each size, with replicas of 4 × 10 ms.
func newWorld(seed uint64, rate float64, clients int, sizes ...int) *world {
	w := &world{random: rand.New(rand.NewPCG(seed, 1)), rate: rate, clients: make([][]*balance.Group, clients)}
	for place, size := range sizes {
		for range size {
			w.servers = append(w.servers, &server{free: make([]time.Duration, 4), work: fixed(10 * ms)})
		}
		for i := range w.clients {
			g := balance.NewGroup(fmt.Sprint("place", place), origin, w.random.Uint64())
			g.Update(members(w.servers[len(w.servers)-size:]), origin)
			w.clients[i] = append(w.clients[i], g)
		}
	}
	return w
}

func members(servers []*server) (all []balance.Member) {
	for i, s := range servers {
		all = append(all, balance.Member{Name: fmt.Sprint(i), Ready: true, Conn: s})
	}
	return all
}

// figures are of the calls that ended in one stretch of time.
type figures struct {
	calls, failed, unexcused, ejections int
	latencies                           []time.Duration
}

func (f figures) p99() time.Duration {
	slices.Sort(f.latencies)
	return f.latencies[len(f.latencies)*99/100]
}

func (f figures) String() string {
	return fmt.Sprintf("%d of %d failed (%d unexcused), p99 %v, %d ejections", f.failed, f.calls, f.unexcused, f.p99().Round(ms), f.ejections)
}

func (w *world) run(length time.Duration) (f figures) {
	for _, s := range w.servers {
		s.calls = 0
	}
	for end := w.now + length; w.now < end; {
		w.now += time.Duration(w.random.ExpFloat64() / w.rate * float64(time.Second))
		for len(w.pending) > 0 && w.pending[0].at <= w.now {
			f.count(heap.Pop(&w.pending).(*ending))
		}
		w.send()
	}
	return f
}

func (f *figures) count(e *ending) {
	report := e.ticket.End(e.outcome, origin.Add(e.at))
	f.calls++
	f.latencies = append(f.latencies, e.at-e.began)
	if e.outcome != balance.Success {
		f.failed++
		if !report.Excused {
			f.unexcused++
		}
	}
	for _, change := range report.Changes {
		if change.Ejected {
			f.ejections++
		}
	}
}

func (w *world) send() {
	ticket, _ := balance.Pick(w.clients[w.random.IntN(len(w.clients))], nil, false, origin.Add(w.now))
	s := ticket.Conn().(*server)
	if w.blind {
		s = w.servers[w.sent%len(w.servers)]
	}
	w.sent++
	s.calls++
	e := &ending{at: w.now + deadline, began: w.now, ticket: ticket, outcome: balance.Timeout}
	switch {
	case s.hung:
	case w.random.Float64() < s.failing:
		e.at, e.outcome = w.now+ms/5, balance.Failure
	default:
		worker := slices.Index(s.free, slices.Min(s.free))
		done := max(s.free[worker], w.now) + s.work()
		if done < e.at {
			e.at, e.outcome = done, balance.Success
		}
		s.free[worker] = max(s.free[worker], e.at)
	}
	heap.Push(&w.pending, e)
}

// share is the part of the last run's calls that went to these servers.
func (w *world) share(servers ...*server) float64 {
	sum := func(servers []*server) (n float64) {
		for _, s := range servers {
			n += float64(s.calls)
		}
		return n
	}
	return sum(servers) / sum(w.servers)
}

type fault func(w *world)

func failing(n int, ratio float64) fault {
	return func(w *world) {
		for _, s := range w.servers[:n] {
			s.failing = ratio
		}
	}
}

func hanging(n int) fault {
	return func(w *world) {
		for _, s := range w.servers[:n] {
			s.hung = true
		}
	}
}

func slower(n int, times time.Duration) fault {
	return func(w *world) {
		for _, s := range w.servers[:n] {
			s.work = fixed(times * 10 * ms)
		}
	}
}

func mend(w *world) {
	for _, s := range w.servers {
		s.failing, s.hung, s.work = 0, false, fixed(10*ms)
	}
}
