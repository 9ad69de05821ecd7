package concurrency

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

// between is during from one time until another, and otherwise usual.
func between(from, until time.Duration, usual, during service) service {
	return changing(from, usual, changing(until, during, usual))
}

func TestAnUnprotectedDependencyIsKeptAtItsKnee(t *testing.T) {
	for _, clients := range []int{1, 4} {
		for _, mean := range []time.Duration{20 * ms, 50 * ms} {
			test := func(t *testing.T, s *sim) {
				capacity, shared, flows := 8/mean.Seconds(), &pool{slots: 8}, make([]*flow, clients)
				for i := range flows {
					flows[i] = &flow{service: fixed(mean), pool: shared, deadline: sec, told: true, stubborn: true, limiter: s.client()}
					flows[i].rate = func(now time.Duration) float64 {
						if now >= 5*sec && now < 35*sec {
							return 3 * capacity / float64(clients)
						}
						return capacity / 2 / float64(clients)
					}
				}
				s.run(42*sec, flows...)
				wantGood(t, measure(5*sec, 35*sec, flows...), 0.95*capacity, sec)
				if r := measure(36*sec, 42*sec, flows...); r.served < r.offered*(101-clients)/100 {
					t.Errorf("a second after the flood, served %d of %d", r.served, r.offered)
				}
			}
			seeded(t, fmt.Sprint(clients, "/", mean), test)
			// With these, one client's probe meets the backlog of the others.
			for _, seed := range []uint64{6, 13} {
				t.Run(fmt.Sprint(clients, "/", mean, "/seed=", seed), func(t *testing.T) { test(t, newSim(seed)) })
			}
		}
	}
}

func TestCallsDoNotPileUpBehindAVerySlowDependency(t *testing.T) {
	for name, deadline := range map[string]time.Duration{"served": 30 * sec, "timing out": 3 * sec} {
		seeded(t, name, func(t *testing.T, s *sim) {
			f := &flow{rate: steady(100), service: between(5*sec, 35*sec, fixed(50*ms), fixed(5*sec)), deadline: deadline, limiter: s.client()}
			for at := 5 * sec; at < 35*sec; at += 100 * ms {
				s.at(at, func() {
					if g := f.route.gate.Load(); g.inFlight()+g.queue.len > 85 {
						t.Fatalf("at %v, %d calls are in flight and %d wait", at, g.inFlight(), g.queue.len)
					}
				})
			}
			s.run(40*sec, f)
			if r := measure(36*sec+100*ms, 40*sec, f); r.served < r.offered {
				t.Errorf("a second after it was quick again, served %d of %d", r.served, r.offered)
			}
		})
	}
}

func TestADependencyThatIsSlowerAndHasRoomLosesNothing(t *testing.T) {
	for _, mean := range []time.Duration{2 * ms, 50 * ms, 150 * ms, sec} {
		for _, perSecond := range []float64{20, 500} {
			slower := shapes(5 * mean)
			for shape, service := range shapes(mean) {
				seeded(t, fmt.Sprint(mean, "/", perSecond, "/", shape), func(t *testing.T, s *sim) {
					f := &flow{rate: steady(perSecond), service: changing(10*sec, service, slower[shape]), limiter: s.client()}
					s.run(15*sec+10*mean, f)
					wantNoneLost(t, f)
					wantWaitAtMost(t, measure(10*sec, time.Hour, f), 100*ms+5*mean)
				})
			}
		}
	}
}

func TestALatencyThatLastsBecomesTheUsualOne(t *testing.T) {
	seeded(t, "50 ms to 2 s", func(t *testing.T, s *sim) {
		f := &flow{rate: steady(100), service: changing(5*sec, fixed(50*ms), fixed(2*sec)), limiter: s.client()}
		s.run(60*sec, f)
		if during, after := measure(7*sec, 20*sec, f), measure(35*sec, 60*sec, f); during.refused < during.offered/2 || after.refused > 0 {
			t.Errorf("refused %d of %d calls at first, and %d later", during.refused, during.offered, after.refused)
		}
	})
}

func TestCallsAfterAHangAreServed(t *testing.T) {
	for _, calling := range []bool{false, true} {
		for _, deadline := range []time.Duration{500 * ms, 10 * sec} {
			seeded(t, fmt.Sprint("calling=", calling, "/", deadline), func(t *testing.T, s *sim) {
				hang := func(r *rand.Rand, now time.Duration) time.Duration { return 8*sec - now + fixed(20*ms)(r, now) }
				f := &flow{rate: steady(200), service: between(5*sec, 8*sec, fixed(20*ms), hang), deadline: deadline}
				if calling {
					f.limiter = s.client()
				}
				s.run(12*sec, f)
				if r := measure(8*sec+50*ms, 12*sec, f); r.served < r.offered {
					t.Errorf("served %d of %d", r.served, r.offered)
				}
			})
		}
	}
}
