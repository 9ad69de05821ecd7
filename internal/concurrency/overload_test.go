package concurrency

import (
	"fmt"
	"testing"
	"time"
)

func wantGood(t *testing.T, r result, goodput float64, p99 time.Duration) {
	t.Helper()
	if r.goodput < goodput || r.p99 > p99 {
		t.Errorf("goodput %.0f/s and p99 %v, want at least %.0f/s and at most %v", r.goodput, r.p99, goodput, p99)
	}
}

// pooled is 8 slots of 20 ms, which serve 400 calls a second.
func pooled(r rate) *flow {
	return &flow{rate: r, service: fixed(20 * ms), pool: &pool{slots: 8}, deadline: 500 * ms}
}

// burning is 2 ms of CPU, which serves 500 calls a second.
func burning(r rate) *flow {
	return &flow{rate: r, service: fixed(2 * ms), burns: true, deadline: 500 * ms}
}

func TestAFloodIsHeldFromItsFirstCall(t *testing.T) {
	for _, told := range []bool{false, true} {
		for start, at := range map[string]time.Duration{"cold": 0, "step": 2 * sec} {
			for _, load := range []float64{1.1, 1.3, 2, 5, 10} {
				seeded(t, fmt.Sprintf("pool/%s/%gx/told=%v", start, load, told), func(t *testing.T, s *sim) {
					f, whole, settled := pooled(stepping(at, 200, 400*load)), 50*ms, 38*ms
					if load <= 2 {
						whole = 200 * ms
					}
					if load < 2 {
						settled = 62 * ms
					}
					f.told = told
					s.run(at+8*sec, f)
					wantGood(t, measure(at, at+8*sec, f), 0.95*400, whole)
					wantGood(t, measure(at+2*sec, at+8*sec, f), 0.95*400, settled)
				})
			}
			for _, load := range []float64{2, 5, 10} {
				seeded(t, fmt.Sprintf("cpu/%s/%gx/told=%v", start, load, told), func(t *testing.T, s *sim) {
					f := burning(stepping(at, 250, 500*load))
					f.told = told
					s.run(at+5*sec, f)
					// Reading a call takes CPU, whether it is served or not.
					capacity := 500 * (1 - 500*load*overhead.Seconds())
					wantGood(t, measure(at, at+5*sec, f), 0.95*capacity, 60*ms)
					wantGood(t, measure(at+2*sec, at+5*sec, f), 0.95*capacity, 30*ms)
				})
			}
		}
	}
}

func TestEachBottleneckIsKeptBusy(t *testing.T) {
	for start, at := range map[string]time.Duration{"cold": 0, "step": 2 * sec} {
		for _, load := range []float64{1.5, 3} {
			seeded(t, fmt.Sprint(start, "/", load), func(t *testing.T, s *sim) {
				a := pooled(stepping(at, 200, 2000))
				b := &flow{rate: stepping(at, 40, 80*load), service: fixed(50 * ms), pool: &pool{slots: 4}, deadline: 500 * ms}
				healthy := &flow{rate: steady(200), service: exponential(10 * ms), deadline: 500 * ms}
				s.run(at+8*sec, a, b, healthy)
				wantGood(t, measure(at, at+8*sec, a), 0.95*400, 60*ms)
				wantGood(t, measure(at, at+8*sec, b), 0.92*80, 500*ms)
				wantNoneLost(t, healthy)
			})
		}
	}
}

func TestTenantsWithinTheirShareLoseNothing(t *testing.T) {
	for name, kind := range map[string]func(rate) *flow{"pool": pooled, "cpu": burning} {
		for _, c := range []struct {
			tenants   int
			perSecond float64
			sameRoute bool
		}{{1, 160, true}, {1, 160, false}, {10, 200, true}, {200, 200, true}} {
			seeded(t, fmt.Sprintf("%s/%+v", name, c), func(t *testing.T, s *sim) {
				flood, others := kind(stepping(2*sec, 0, 3000)), kind(steady(c.perSecond))
				flood.route, flood.tenant, others.tenants, others.pool = new(Route), "greedy", c.tenants, flood.pool
				if c.sameRoute {
					others.route = flood.route
				}
				s.at(7*sec, func() {
					if top := s.limiter.Heaviest(3); top[0].Name != "greedy" || top[0].Wanted < 0.8 || top[0].Refused < 1000 {
						t.Errorf("Heaviest = %+v", top)
					}
				})
				s.run(8*sec, flood, others)
				if r := measure(0, 8*sec, others); float64(r.served) < 0.995*float64(r.offered) {
					t.Errorf("served %d of %d", r.served, r.offered)
				}
				wantGood(t, measure(2*sec, 8*sec, flood, others), 380, 200*ms)
			})
		}
	}
}

func TestCapacityIsSharedByTimeInService(t *testing.T) {
	for _, tenant := range []string{"", "other"} {
		seeded(t, "tenant="+tenant, func(t *testing.T, s *sim) {
			slow, quick := pooled(stepping(2*sec, 10, 500)), pooled(steady(300))
			slow.service, slow.tenant, quick.service, quick.pool = fixed(80*ms), tenant, fixed(5*ms), slow.pool
			s.run(10*sec, slow, quick)
			if r := measure(3*sec, 10*sec, quick); float64(r.served) < 0.99*float64(r.offered) {
				t.Errorf("served %d of %d quick calls", r.served, r.offered)
			}
			wantGood(t, measure(3*sec, 10*sec, slow), 0.9*6.5/0.08, 250*ms)
		})
	}
}

func TestTenantsTakeBoundedMemory(t *testing.T) {
	seeded(t, "each call a new one", func(t *testing.T, s *sim) {
		f := pooled(steady(4000))
		f.tenants = 1 << 30
		s.at(4*sec, func() {
			if q := &f.route.gate.Load().queue; len(q.tenants) > maxTenants+100 {
				t.Errorf("%d tenants are remembered, and %d calls wait", len(q.tenants), q.len)
			}
		})
		s.run(5*sec, f)
		wantGood(t, measure(0, 5*sec, f), 0.95*400, 50*ms)
	})
}

func TestCapacityIsFoundWhateverThePool(t *testing.T) {
	for _, p := range []struct {
		slots int
		mean  time.Duration
	}{{2, ms}, {2, 200 * ms}, {16, 5 * ms}, {32, 100 * ms}, {200, 200 * ms}} {
		for shape, service := range shapes(p.mean) {
			seeded(t, fmt.Sprintf("%dx%v/%s", p.slots, p.mean, shape), func(t *testing.T, s *sim) {
				capacity, deadline, p99 := float64(p.slots)/p.mean.Seconds(), 500*ms, 2*p.mean+p.mean/2+5*ms
				settled := max(2*sec, 40*p.mean, seconds(200/capacity))
				if shape != "fixed" {
					// From a cold start, it takes many calls to learn so uneven a latency.
					deadline, p99, settled = max(deadline, 30*p.mean), 20*p.mean+5*ms, max(settled, 80*p.mean)
				}
				end := settled + max(seconds(2000/capacity), 100*p.mean)
				f := &flow{rate: steady(3 * capacity), service: service, pool: &pool{slots: p.slots}, deadline: deadline}
				s.run(end, f)
				wantGood(t, measure(settled, end, f), 0.85*capacity, p99)
			})
		}
	}
}

func TestASlowdownThatFillsThePoolIsShed(t *testing.T) {
	seeded(t, "5x", func(t *testing.T, s *sim) {
		f := pooled(steady(280))
		f.service = changing(2*sec, f.service, fixed(100*ms))
		s.run(12*sec, f)
		wantGood(t, measure(6*sec, 12*sec, f), 0.9*80, 220*ms)
	})
}

func TestAHandlerThatIgnoresDeadlinesRecovers(t *testing.T) {
	seeded(t, "5x", func(t *testing.T, s *sim) {
		f := pooled(steady(2000))
		f.deadline = 0
		s.run(10*sec, f)
		wantGood(t, measure(2*sec, 9*sec, f), 0.95*400, 40*ms)
	})
}

func TestLongOverloadIsNotLearnedAsNormal(t *testing.T) {
	for name, f := range map[string]*flow{"pool": pooled(stepping(120*sec, 800, 280)), "cpu": burning(stepping(120*sec, 1000, 350))} {
		t.Run(name, func(t *testing.T) {
			s := newSim(1)
			s.at(119*sec, func() {
				if got := s.limiter.Status(s.now); got.Refused < 0.4 || got.Refused > 0.6 || got.Limit < 1 || got.Limit > 16 {
					t.Errorf("at twice capacity, Status = %+v", got)
				}
			})
			s.run(130*sec, f)
			wantGood(t, measure(110*sec, 120*sec, f), 380, 40*ms)
			if r := measure(121*sec+500*ms, 130*sec, f); r.refused > 0 {
				t.Errorf("refused %d calls after load fell", r.refused)
			}
			if got := s.limiter.Status(s.now + 2*sec); got != (Status{}) {
				t.Errorf("after load fell, Status = %+v", got)
			}
		})
	}
}

func TestSheddingStopsThoughLighterLoadIsBursty(t *testing.T) {
	for name, kind := range map[string]func(rate) *flow{"pool": pooled, "cpu": burning} {
		seeded(t, name, func(t *testing.T, s *sim) {
			flood, bursts := kind(stepping(4*sec, 2000, 0)), kind(stepping(4*sec, 0, 280))
			flood.route = new(Route)
			bursts.route, bursts.pool, bursts.batch = flood.route, flood.pool, 20
			s.run(15*sec, flood, bursts)
			if r := measure(7*sec, 15*sec, bursts); r.refused > 0 {
				t.Errorf("refused %d calls after the flood", r.refused)
			}
		})
	}
}

func TestTheLimitFollowsCapacity(t *testing.T) {
	for name, c := range map[string]struct {
		slots   int
		service time.Duration
	}{
		"more slots": {24, 20 * ms}, "fewer slots": {3, 20 * ms},
		"quicker": {8, 8 * ms}, "slower": {8, 60 * ms}, "slower with more slots": {40, 100 * ms},
	} {
		seeded(t, name, func(t *testing.T, s *sim) {
			f := pooled(steady(2000))
			f.service = changing(4*sec, f.service, fixed(c.service))
			s.at(4*sec, func() { f.pool.slots = c.slots })
			s.run(16*sec, f)
			wantGood(t, measure(11*sec, 16*sec, f), 0.9*float64(c.slots)/c.service.Seconds(), 2*c.service+5*ms)
		})
	}
}

func TestHigherPrioritiesAreServedThroughAFlood(t *testing.T) {
	for name, kind := range map[string]func(rate) *flow{"pool": pooled, "cpu": burning} {
		capacity := map[string]float64{"pool": 400, "cpu": 500}[name]
		for _, c := range []struct{ flood, vital int }{{0, 3}, {0, 1}, {2, 3}} {
			seeded(t, fmt.Sprintf("%s/%d over %d", name, c.vital, c.flood), func(t *testing.T, s *sim) {
				flood, vital := kind(stepping(sec, 0, 5*capacity)), kind(steady(capacity/2))
				flood.priority, vital.priority, vital.pool = c.flood, c.vital, flood.pool
				s.run(11*sec, flood, vital)
				if r := measure(0, 11*sec, vital); r.served < r.offered {
					t.Errorf("served %d of %d, refused %d", r.served, r.offered, r.refused)
				}
				wantGood(t, measure(3*sec, 11*sec, flood, vital), 380, 150*ms)
			})
		}
	}
}

// Neither route has ever been seen with no queue.
func TestHigherPrioritiesAreServedFromAColdStart(t *testing.T) {
	for name, kind := range map[string]func(rate) *flow{"pool": pooled, "cpu": burning} {
		seeded(t, name, func(t *testing.T, s *sim) {
			flood, vital := kind(steady(2000)), kind(steady(200))
			vital.priority, vital.pool = Priorities-1, flood.pool
			s.run(6*sec, flood, vital)
			if r := measure(0, 6*sec, vital); r.served < r.offered {
				t.Errorf("served %d of %d, refused %d", r.served, r.offered, r.refused)
			}
			wantGood(t, measure(3*sec, 6*sec, flood, vital), 340, 500*ms)
		})
	}
}

func TestPrioritiesDoNotJoinTwoBottlenecks(t *testing.T) {
	seeded(t, "pools", func(t *testing.T, s *sim) {
		a := pooled(stepping(2*sec, 200, 2000))
		b := &flow{rate: stepping(2*sec, 40, 240), service: fixed(50 * ms), pool: &pool{slots: 4}, deadline: 500 * ms, priority: Priorities - 1}
		s.run(22*sec, a, b)
		wantGood(t, measure(2*sec, 22*sec, a), 0.9*400, 100*ms)
		wantGood(t, measure(2*sec, 22*sec, b), 0.9*80, 500*ms)
	})
}

func TestAFloodOfCriticalCallsIsShedToo(t *testing.T) {
	seeded(t, "pool", func(t *testing.T, s *sim) {
		flood, low := pooled(stepping(sec, 100, 2000)), pooled(steady(100))
		flood.priority, low.priority, low.pool = 3, 0, flood.pool
		s.run(6*sec, flood, low)
		wantGood(t, measure(2*sec, 6*sec, flood), 0.95*400, 45*ms)
	})
}

func TestRoutesOutsideTheQueueAreServed(t *testing.T) {
	seeded(t, "pool", func(t *testing.T, s *sim) {
		flood := pooled(stepping(3*sec, 100, 2000))
		quick := &flow{rate: steady(500), service: exponential(ms)}
		slow := &flow{rate: steady(100), service: lognormal(300*ms, 0.3)}
		s.run(10*sec, flood, quick, slow)
		wantGood(t, measure(5*sec, 10*sec, flood), 0.95*400, 40*ms)
		wantRefusedAtMost(t, 0, quick, slow)
	})
}

func TestManyRoutesShareOneBottleneck(t *testing.T) {
	seeded(t, "40 routes", func(t *testing.T, s *sim) {
		shared, flows := &pool{slots: 8}, make([]*flow, 40)
		for i := range flows {
			flows[i] = pooled(stepping(2*sec, 5, 50))
			flows[i].pool = shared
		}
		s.run(9*sec, flows...)
		wantGood(t, measure(5*sec, 9*sec, flows...), 0.95*400, 45*ms)
	})
}

func TestOtherCallsOnTheRouteDoNotHideTheQueue(t *testing.T) {
	for name, other := range map[string]flow{
		"cache hits": {rate: steady(2000), service: fixed(ms / 2), deadline: 500 * ms},
		"long polls": {rate: steady(40), service: fixed(30 * sec)},
	} {
		seeded(t, name, func(t *testing.T, s *sim) {
			flood, other := pooled(stepping(2*sec, 200, 2000)), other
			flood.route = new(Route)
			other.route = flood.route
			s.run(12*sec, flood, &other)
			wantGood(t, measure(5*sec, 12*sec, flood), 0.9*400, 100*ms)
		})
	}
}

func TestAPoolThatServesInNoOrderIsShed(t *testing.T) {
	for _, load := range []float64{2, 5} {
		for _, deadline := range []time.Duration{500 * ms, 5 * sec, 0} {
			for start, at := range map[string]time.Duration{"cold": 0, "step": 10 * sec} {
				seeded(t, fmt.Sprintf("%s/%gx/deadline=%v", start, load, deadline), func(t *testing.T, s *sim) {
					f := pooled(stepping(at, 200, 400*load))
					f.deadline, f.pool.random = deadline, true
					s.run(at+12*sec, f)
					wantGood(t, measure(at+6*sec, at+12*sec, f), 0.95*400, 100*ms)
				})
			}
		}
	}
}

func TestOverloadBehindAHandlersOwnTimeoutIsShed(t *testing.T) {
	for _, timeout := range []time.Duration{100 * ms, 300 * ms} {
		seeded(t, timeout.String(), func(t *testing.T, s *sim) {
			f := pooled(stepping(10*sec, 200, 800))
			f.deadline, f.inner = timeout, true
			s.run(22*sec, f)
			wantGood(t, measure(16*sec, 22*sec, f), 0.9*400, 45*ms)
		})
	}
}

func TestASlowServiceWithPatientCallersIsShed(t *testing.T) {
	seeded(t, "4x500ms", func(t *testing.T, s *sim) {
		f := &flow{rate: stepping(20*sec, 4, 16), service: fixed(500 * ms), pool: &pool{slots: 4}, deadline: 5 * sec}
		s.run(200*sec, f)
		wantGood(t, measure(100*sec, 200*sec, f), 6, 2*sec)
	})
}
