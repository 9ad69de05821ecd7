package breaker_test

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/spillway/spillway/internal/breaker"
)

func (w *world) between(low, high float64) float64 {
	return low * math.Pow(high/low, w.random.Float64())
}

func (w *world) lasting(low, high time.Duration) time.Duration {
	return time.Duration(w.between(float64(low), float64(high)))
}

func TestAnOutageCostsAtMostAQuarterMoreAndIsOneTrip(t *testing.T) {
	const mostCalls = 20_000
	const seeds = 200
	// While slow answers are still arriving, an outage looks like failures at
	// random, and one endpoint can meet a streak of its own.
	unlucky := 0
	for seed := range uint64(seeds) {
		w := newWorld(seed)
		rate, hops, endpoints := w.between(1, 10_000), 1+w.random.IntN(3), 1+w.random.IntN(2)*w.random.IntN(12)
		d := &downtime{
			from: 500 * ms, length: w.lasting(20*ms, min(10*time.Minute, time.Duration(mostCalls/rate*float64(time.Second)))),
			usual: w.lasting(ms, 300*ms), failing: w.lasting(ms/10, 5*ms), unreachable: seed%2 == 0,
		}
		chain := []*client{w.client(d.usual, d.in(w))}
		for len(chain) < hops {
			chain = append(chain, w.client(d.usual, chain[len(chain)-1].send))
		}
		front, without := chain[hops-1], 0
		w.steadily(rate, d.from+d.length*3/2+2*time.Second+time.Duration(5/rate*float64(time.Second)), func() {
			if d.covers(w.now) {
				without++
			}
			front.send(w.random.IntN(endpoints), func(reply) {})
		})
		w.run()

		name := fmt.Sprintf("seed %d, %.0f/s, %d hops, %d endpoints, %+v", seed, rate, hops, endpoints, *d)
		if lost := sum(front.lost); lost > allowed(without, rate) {
			t.Errorf("%s: lost %d, and %d with no breaker", name, lost, without)
		}
		if d.length >= 30*time.Second && rate >= 100 && d.reached > without/50 {
			t.Errorf("%s: %d of %d calls reached it", name, d.reached, without)
		}
		for _, c := range chain {
			if c.trips() > min(endpoints, 2) || len(c.changes) != 3*c.trips() {
				t.Errorf("%s: %d trips in %d changes", name, c.trips(), len(c.changes))
			}
		}
		unlucky += front.trips() / 2
	}
	if unlucky > seeds/100 {
		t.Errorf("%d outages made two trips", unlucky)
	}
}

func TestALongOutageIsSparedAndProbesThinOut(t *testing.T) {
	for _, rate := range []float64{100, 1000, 10_000} {
		for _, endpoints := range []int{1, 8} {
			w := newWorld(1)
			d := &downtime{from: time.Second, length: 30 * time.Second, usual: 10 * ms, failing: ms}
			c := w.client(d.usual, d.in(w))
			w.steadily(rate, d.from+d.length, func() { c.send(w.random.IntN(endpoints), func(reply) {}) })
			var marks []int
			for _, at := range []time.Duration{100 * ms, 2100 * ms, 28 * time.Second, 30 * time.Second} {
				w.after(d.from+at, func() { marks = append(marks, d.reached) })
			}
			w.run()
			if float64(d.reached) > 0.02*30*rate || marks[1]-marks[0] < 3*(marks[3]-marks[2]) {
				t.Errorf("%.0f/s, %d endpoints: %d calls reached it, by steps of %v", rate, endpoints, d.reached, marks)
			}
		}
	}
}

func TestFailuresAtRandomDoNotOpenIt(t *testing.T) {
	for _, share := range []float64{0.05, 0.3, 0.5, 0.7} {
		w := newWorld(2)
		c := w.client(ms, w.serve(func(int) reply { return reply{failed: w.random.Float64() < share, took: ms} }))
		w.steadily(100, 10*time.Minute, c.call)
		w.run()
		if c.trips() > 0 {
			t.Errorf("%v of calls fail: %d trips", share, c.trips())
		}
	}
}

func TestADependencyThatSeldomAnswersDoesNotFloodTheLog(t *testing.T) {
	for _, share := range []float64{0.9, 0.97, 0.995} {
		w := newWorld(3)
		c := w.client(ms, w.serve(func(int) reply { return reply{failed: w.random.Float64() < share, took: ms} }))
		w.steadily(100, 5*time.Minute, c.call)
		w.run()
		if c.trips() > 10 {
			t.Errorf("%v of calls fail: %d trips", share, c.trips())
		}
	}
}

func TestFailuresWithOneCauseCountAsOne(t *testing.T) {
	w := newWorld(4)
	c := w.client(time.Second, w.serve(func(int) reply {
		return reply{failed: true, took: time.Second + w.lasting(1, 5*ms) - w.now}
	}))
	w.steadily(500, time.Second, c.call)
	w.run()
	if c.lost[0] < 499 || c.trips() != 0 {
		t.Errorf("%d failures, %d trips", c.lost[0], c.trips())
	}
}

func TestTrafficReturnsAsItSucceeds(t *testing.T) {
	w := newWorld(5)
	d := &downtime{length: time.Second, usual: 10 * ms, failing: ms}
	c := w.client(d.usual, d.in(w))
	w.steadily(100, time.Second, c.call)
	w.run()
	lost := c.lost[0]
	w.after(time.Second, func() {
		c.peak = 0
		for range 300 {
			c.call()
		}
	})
	for round, most := range []int{1, 4, 16, 64} {
		w.after(time.Second+time.Duration(round+1)*d.usual-1, func() {
			if c.peak > most {
				t.Errorf("round %d: %d calls in flight, want at most %d", round, c.peak, most)
			}
		})
	}
	w.run()
	if c.lost[0] > lost+lost/20 {
		t.Errorf("%d of the crowd were lost, after %d in the outage", c.lost[0]-lost, lost)
	}
}

func TestSlowAnswersDoNotProlongAnOutage(t *testing.T) {
	w := newWorld(6)
	d := &downtime{length: 3 * time.Second, usual: 20 * time.Second, failing: ms}
	c := w.client(d.usual, d.in(w))
	w.steadily(100, time.Minute, c.call)
	w.run()
	if c.trips() != 1 || c.lost[0] > allowed(300, 100) {
		t.Errorf("%d trips, and %d calls lost of 300", c.trips(), c.lost[0])
	}
}

func TestALoopDoesNotSpendItsWorkOnRefusals(t *testing.T) {
	w := newWorld(7)
	d := &downtime{length: 200 * ms, usual: ms, failing: ms}
	c := w.client(d.usual, d.in(w))
	left := 5000
	var next func(reply)
	next = func(reply) {
		if left--; left > 0 {
			w.after(time.Microsecond, func() { c.send(0, next) })
		}
	}
	next(reply{})
	w.run()
	if c.trips() != 1 || c.lost[0] > allowed(200, 1000) {
		t.Errorf("%d trips, and %d calls lost where 200 would be", c.trips(), c.lost[0])
	}
}

func TestBrokenEndpointsCostTheHealthyNothing(t *testing.T) {
	for seed := range uint64(40) {
		w := newWorld(seed)
		broken := 1 + w.random.IntN(4)
		c := w.client(5*ms, w.serve(func(endpoint int) reply { return reply{failed: endpoint > 0, took: 5 * ms} }))
		w.steadily(w.between(0.2, 100), 30*time.Second, c.call)
		w.steadily(100*float64(broken), 30*time.Second, func() { c.send(1+w.random.IntN(broken), func(reply) {}) })
		w.run()
		if reached := sum(c.sent) - c.sent[0]; c.lost[0] > 0 || reached > 300*broken {
			t.Errorf("seed %d: %d healthy calls lost, and %d sent to %d broken endpoints", seed, c.lost[0], reached, broken)
		}
	}
}

func TestAQuietEndpointComesBackWithoutTheBusyOne(t *testing.T) {
	w := newWorld(8)
	c := w.client(ms, w.serve(func(endpoint int) reply { return reply{failed: endpoint == 0 || w.now < 10*time.Second, took: ms} }))
	w.steadily(200, time.Minute, func() { c.send(w.random.IntN(10)/9, func(reply) {}) })
	w.after(0, func() { c.send(1, func(reply) {}) })
	w.run()
	if c.lost[1] > allowed(200, 20) {
		t.Errorf("%d calls lost where 200 would be", c.lost[1])
	}
}

func TestATargetThatCannotBeReachedIsCutOffWhole(t *testing.T) {
	for _, unreachable := range []bool{true, false} {
		w := newWorld(9)
		c := w.client(ms, (&downtime{length: time.Hour, failing: ms, unreachable: unreachable}).in(w))
		w.steadily(100, 150*ms, c.call)
		w.after(141*ms, func() { c.send(1, func(reply) {}) })
		w.run()
		if cutOff := c.target.State() != breaker.Closed && c.sent[1] == 0; cutOff != unreachable || c.trips() != 1 {
			t.Errorf("unreachable is %v: cut off is %v, after %d trips", unreachable, cutOff, c.trips())
		}
	}
}
