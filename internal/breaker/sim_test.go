package breaker_test

import (
	"container/heap"
	"math/rand/v2"
	"time"

	"github.com/spillway/spillway/internal/breaker"
)

const ms = time.Millisecond

func automatic() *breaker.Settings {
	return &breaker.Settings{
		Window: 10 * time.Second, MinCalls: 20, SlowRatio: 0.5, Consecutive: breaker.Auto,
		OpenFor: breaker.Auto, MaxOpenFor: time.Minute, Probes: 1, RampUp: breaker.Auto,
	}
}

// world runs events in the order of their times.
type world struct {
	now    time.Duration
	events events
	count  int
	random *rand.Rand
}

type event struct {
	at    time.Duration
	order int
	run   func()
}

type events []event

func (e events) Len() int      { return len(e) }
func (e events) Swap(i, j int) { e[i], e[j] = e[j], e[i] }
func (e events) Less(i, j int) bool {
	return e[i].at < e[j].at || e[i].at == e[j].at && e[i].order < e[j].order
}
func (e *events) Push(x any) { *e = append(*e, x.(event)) }
func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

func newWorld(seed uint64) *world { return &world{random: rand.New(rand.NewPCG(seed, 1))} }

func (w *world) after(wait time.Duration, run func()) {
	w.count++
	heap.Push(&w.events, event{w.now + wait, w.count, run})
}

func (w *world) run() {
	for len(w.events) > 0 {
		next := heap.Pop(&w.events).(event)
		w.now = next.at
		next.run()
	}
}

// steadily makes calls at a rate, until a time.
func (w *world) steadily(rate float64, until time.Duration, call func()) {
	w.after(time.Duration(float64(time.Second)/rate), func() {
		if w.now < until {
			call()
			w.steadily(rate, until, call)
		}
	})
}

// reply is what a dependency does with a call.
type reply struct {
	failed, unreachable bool
	took                time.Duration
}

// service takes a call to one of its endpoints, and answers it in time.
type service func(endpoint int, answer func(reply))

func (w *world) serve(behave func(endpoint int) reply) service {
	return func(endpoint int, answer func(reply)) {
		r := behave(endpoint)
		w.after(r.took, func() { answer(r) })
	}
}

// client calls a service through a circuit for each endpoint.
type client struct {
	*world
	settings  *breaker.Settings
	usual     time.Duration
	service   service
	target    breaker.Breaker
	endpoints [16]breaker.Breaker

	sent, lost     [16]int
	inFlight, peak int
	changes        []breaker.Change
}

func (w *world) client(usual time.Duration, to service) *client {
	return &client{world: w, settings: automatic(), usual: usual, service: to}
}

func (c *client) call() { c.send(0, func(reply) {}) }

func (c *client) send(endpoint int, answer func(reply)) {
	circuit := breaker.Circuit{Endpoint: &c.endpoints[endpoint], Target: &c.target}
	end := func(r reply) {
		c.drain(circuit)
		if r.failed {
			c.lost[endpoint]++
		}
		answer(reply{failed: r.failed})
	}
	arrived := c.now
	var ask func()
	ask = func() {
		began := c.now
		permit, decision := circuit.Allow(&breaker.Call{
			Settings: c.settings, Now: began, Usual: c.usual, Waited: began - arrived, MayWait: time.Hour,
		})
		switch decision.Action {
		case breaker.Wait:
			c.after(decision.After, ask)
		case breaker.Refuse:
			end(reply{failed: true})
		default:
			c.sent[endpoint]++
			c.inFlight++
			c.peak = max(c.peak, c.inFlight)
			c.service(endpoint, func(r reply) {
				c.inFlight--
				result := breaker.Result{
					Settings: c.settings, Began: began, Now: c.now, Took: c.now - began,
					Verdict: breaker.Success, Unreachable: r.unreachable,
				}
				if r.failed {
					result.Verdict = breaker.Failure
				}
				circuit.Record(permit, &result)
				end(r)
			})
		}
	}
	ask()
}

func (c *client) drain(circuit breaker.Circuit) {
	for _, b := range []*breaker.Breaker{circuit.Target, circuit.Endpoint} {
		b.Drain(func(change breaker.Change) { c.changes = append(c.changes, change) })
	}
}

func (c *client) trips() (trips int) {
	for _, change := range c.changes {
		if change.To == breaker.Open {
			trips++
		}
	}
	return trips
}

func sum(counts [16]int) (total int) {
	for _, n := range counts {
		total += n
	}
	return total
}

// downtime is a dependency that fails between two times.
type downtime struct {
	from, length   time.Duration
	usual, failing time.Duration
	unreachable    bool
	// reached counts the calls that came while it was down.
	reached int
}

func (d *downtime) covers(now time.Duration) bool { return now >= d.from && now < d.from+d.length }

func (d *downtime) in(w *world) service {
	return w.serve(func(int) reply {
		if !d.covers(w.now) {
			return reply{took: d.usual}
		}
		d.reached++
		return reply{failed: true, unreachable: d.unreachable, took: d.failing}
	})
}

// allowed is the most calls that may be lost where so many are with no breaker.
func allowed(without int, rate float64) int {
	return int(1.25*float64(without) + max(2, rate*0.05))
}
