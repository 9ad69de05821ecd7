package concurrency

import (
	"flag"
	"fmt"
	"testing"
	"time"
)

var seeds = flag.Uint64("seeds", 1, "seeds to run each simulation with")

// rareSeeds always run, since each meets a chance that few seeds do.
var rareSeeds = map[string][]uint64{
	// A new route's latency rises by itself, like a queue's.
	"TestAServerWithRoomAddsLittleWait/300ms/even":                     {39},
	"TestAServerWithRoomAddsLittleWait/300ms/exponential":              {15},
	"TestASlowerDependencyIsNotOverload/120ms/sigma=0.5/3000":          {15},
	"TestASlowerDependencyIsNotOverload/120ms/sigma=0.7/3000":          {26},
	"TestASlowerDependencyIsNotOverload/200ms/exponential/deadline=0s": {39},
	// A call waits long in a queue that is about to clear.
	"TestBurstsBelowCapacityAreServed/2x200ms/fixed/batch=3":       {16, 32},
	"TestBurstsBelowCapacityAreServed/2x200ms/exponential/batch=3": {6},
	// A route joins a gate in the middle of its first probe.
	"TestHigherPrioritiesAreServedThroughAFlood/cpu/3 over 0": {17, 19},
}

func seeded(t *testing.T, name string, test func(t *testing.T, s *sim)) {
	t.Helper()
	run := func(seed uint64) {
		t.Run(fmt.Sprintf("%s/seed=%d", name, seed), func(t *testing.T) { test(t, newSim(seed)) })
	}
	for seed := range *seeds {
		run(seed)
	}
	for _, seed := range rareSeeds[t.Name()+"/"+name] {
		if seed >= *seeds {
			run(seed)
		}
	}
}

func wantRefusedAtMost(t *testing.T, share float64, flows ...*flow) {
	t.Helper()
	r := measure(0, time.Hour, flows...)
	if r.offered == 0 || float64(r.refused) > share*float64(r.offered) {
		t.Errorf("refused %d of %d calls, want at most %g%%", r.refused, r.offered, 100*share)
	}
}

func wantNoneLost(t *testing.T, flows ...*flow) {
	t.Helper()
	if r := measure(0, time.Hour, flows...); r.offered == 0 || r.served < r.offered {
		t.Errorf("served %d of %d calls, and refused %d", r.served, r.offered, r.refused)
	}
}

func wantWaitAtMost(t *testing.T, r result, most time.Duration) {
	t.Helper()
	if r.longestWait > most {
		t.Errorf("a call waited %v, want at most %v", r.longestWait, most)
	}
}

func TestASpikeThatCanBeClearedIsServed(t *testing.T) {
	for _, c := range []struct {
		calls, background float64
		length, deadline  time.Duration
	}{{1000, 0, sec, 30 * sec}, {1000, 200, sec, 30 * sec}, {1800, 0, 10 * ms, 0}, {1000, 280, 100 * ms, 0}, {200, 200, 10 * ms, 800 * ms}} {
		seeded(t, fmt.Sprintf("%+v", c), func(t *testing.T, s *sim) {
			f := pooled(func(now time.Duration) float64 {
				if now >= 2*sec && now < 2*sec+c.length {
					return c.background + c.calls/c.length.Seconds()
				}
				return c.background
			})
			f.deadline, f.told = c.deadline, c.deadline > 0
			s.run(12*sec, f)
			wantNoneLost(t, f)
		})
	}
}

func TestWorkersThatWaitForTheirAnswersAreServed(t *testing.T) {
	for workers, deadline := range map[int]time.Duration{20: 200 * ms, 100: 500 * ms, 400: 0, 1000: 30 * sec} {
		for name, kind := range map[string]func(rate) *flow{"pool": pooled, "cpu": burning} {
			seeded(t, fmt.Sprint(name, "/", workers), func(t *testing.T, s *sim) {
				f := kind(nil)
				f.workers, f.deadline = workers, deadline
				s.run(12*sec, f)
				wantNoneLost(t, f)
				wantGood(t, measure(4*sec, 12*sec, f), 380, 4*sec)
			})
		}
	}
}

func TestAServerWithRoomAddsLittleWait(t *testing.T) {
	for _, mean := range []time.Duration{2 * ms, 20 * ms, 50 * ms, 300 * ms} {
		services := shapes(mean)
		services["even"] = lognormal(mean, 0.5)
		for shape, service := range services {
			seeded(t, fmt.Sprint(mean, "/", shape), func(t *testing.T, s *sim) {
				f := &flow{rate: stepping(10*sec, 200, 2000), service: service}
				s.run(13*sec, f)
				wantWaitAtMost(t, measure(3*sec, 10*sec, f), 0)
				wantWaitAtMost(t, measure(10*sec, 13*sec, f), 100*ms)
				wantWaitAtMost(t, measure(0, 3*sec, f), 500*ms)
			})
		}
	}
}

func TestLoadJustUnderCapacityIsServed(t *testing.T) {
	seeded(t, "95%", func(t *testing.T, s *sim) {
		f := pooled(steady(380))
		s.run(40*sec, f)
		wantNoneLost(t, f)
	})
}

// shapes are three spreads of service time with one mean.
func shapes(mean time.Duration) map[string]service {
	return map[string]service{"fixed": fixed(mean), "exponential": exponential(mean), "heavy": lognormal(mean, 1.2)}
}

func TestBurstsBelowCapacityAreServed(t *testing.T) {
	for _, p := range []struct {
		slots, batch int
		mean         time.Duration
	}{{2, 50, ms}, {2, 3, 200 * ms}, {8, 1, 20 * ms}, {8, 20, 20 * ms}, {32, 20, 100 * ms}, {200, 50, 200 * ms}} {
		for shape, service := range shapes(p.mean) {
			seeded(t, fmt.Sprintf("%dx%v/%s/batch=%d", p.slots, p.mean, shape, p.batch), func(t *testing.T, s *sim) {
				perSecond := 0.7 * float64(p.slots) / p.mean.Seconds()
				f := &flow{rate: steady(perSecond), batch: p.batch, service: service, pool: &pool{slots: p.slots}}
				s.run(seconds(min(10_000/perSecond, 300)), f)
				wantRefusedAtMost(t, 0, f)
			})
		}
	}
	for shape, service := range shapes(2 * ms) {
		seeded(t, "cpu/"+shape, func(t *testing.T, s *sim) {
			f := &flow{rate: steady(350), batch: 20, service: service, burns: true}
			s.run(30*sec, f)
			wantRefusedAtMost(t, 0, f)
		})
	}
	seeded(t, "cpu/beside critical calls", func(t *testing.T, s *sim) {
		f := &flow{rate: steady(300), batch: 20, service: fixed(2 * ms), burns: true}
		vital := &flow{rate: steady(50), service: fixed(2 * ms), burns: true, priority: 3}
		s.run(30*sec, f, vital)
		wantRefusedAtMost(t, 0, f, vital)
	})
	seeded(t, "on and off", func(t *testing.T, s *sim) {
		f := &flow{service: fixed(20 * ms), pool: &pool{slots: 8}, rate: func(now time.Duration) float64 {
			if now%sec < 250*ms {
				return 800
			}
			return 106
		}}
		s.run(30*sec, f)
		wantRefusedAtMost(t, 0, f)
	})
}

func TestAServerWithNoBottleneckRefusesNothing(t *testing.T) {
	services := shapes(200 * ms)
	services["quick"] = lognormal(5*ms, 0.3)
	services["seconds"] = lognormal(2*sec, 0.3)
	services["mixed"] = oneOf(fixed(ms), fixed(100*ms), lognormal(3*sec, 0.4))
	for shape, service := range services {
		for name, rate := range map[string]rate{
			"cold":    steady(500),
			"light":   steady(3),
			"tenfold": stepping(5*sec, 80, 800),
			"idle": func(now time.Duration) float64 {
				if now > 2*sec && now < 9*sec {
					return 0
				}
				return 600
			},
		} {
			seeded(t, shape+"/"+name, func(t *testing.T, s *sim) {
				f := &flow{rate: rate, service: service}
				s.run(12*sec, f)
				wantRefusedAtMost(t, 0, f)
			})
		}
	}
}

func TestAPauseRefusesNothing(t *testing.T) {
	for _, pause := range []time.Duration{50 * ms, 300 * ms, sec} {
		for name, f := range map[string]func() *flow{
			"pool":  func() *flow { return &flow{rate: steady(280), service: fixed(20 * ms), pool: &pool{slots: 8}} },
			"cpu":   func() *flow { return &flow{rate: steady(350), service: fixed(2 * ms), burns: true} },
			"roomy": func() *flow { return &flow{rate: steady(1000), service: exponential(50 * ms)} },
		} {
			seeded(t, fmt.Sprint(name, "/", pause), func(t *testing.T, s *sim) {
				s.pauseAt, s.pauseEnd = 2*sec, 2*sec+pause
				f := f()
				s.run(7*sec, f)
				wantRefusedAtMost(t, 0, f)
			})
		}
	}
}

func TestASlowerDependencyIsNotOverload(t *testing.T) {
	for _, mean := range []time.Duration{2 * ms, 20 * ms, 80 * ms, 200 * ms} {
		slower := shapes(5 * mean)
		for shape, service := range shapes(mean) {
			for _, deadline := range []time.Duration{0, 500 * ms} {
				if shape == "fixed" && deadline > 0 && 5*mean > deadline {
					continue // every call times out: see the next test
				}
				seeded(t, fmt.Sprintf("%v/%s/deadline=%v", mean, shape, deadline), func(t *testing.T, s *sim) {
					f := &flow{rate: steady(500), service: changing(3*sec, service, slower[shape]), deadline: deadline}
					s.run(9*sec, f)
					wantRefusedAtMost(t, 0, f)
				})
			}
		}
	}
	// The last of the quicker calls end one later than another, like a queue.
	for _, mean := range []time.Duration{20 * ms, 50 * ms, 120 * ms} {
		for _, sigma := range []float64{0.2, 0.35, 0.5, 0.7} {
			for _, perSecond := range []float64{300, 1000, 3000} {
				seeded(t, fmt.Sprintf("%v/sigma=%g/%g", mean, sigma, perSecond), func(t *testing.T, s *sim) {
					f := &flow{rate: steady(perSecond), service: changing(sec, lognormal(mean, sigma), lognormal(5*mean, sigma))}
					s.run(sec+8*mean, f)
					wantRefusedAtMost(t, 0, f)
				})
			}
		}
	}
	seeded(t, "gradually", func(t *testing.T, s *sim) {
		f := &flow{rate: steady(500), service: gradual(3*sec, 9*sec, 100*ms, 500*ms)}
		s.run(12*sec, f)
		wantRefusedAtMost(t, 0, f)
	})
}

func TestErrorsAreNotOverload(t *testing.T) {
	for _, share := range []float64{0.3, 0.95, 1} {
		for _, after := range []time.Duration{ms, 100 * ms, 500 * ms} {
			seeded(t, fmt.Sprint(share, "/", after), func(t *testing.T, s *sim) {
				f := &flow{rate: steady(200), service: changing(5*sec, fixed(100*ms), fixed(after)), fails: stepping(5*sec, 0, share)}
				s.run(15*sec, f)
				wantRefusedAtMost(t, 0, f)
			})
		}
	}
}

// A steep, even slowdown looks just like a queue until fewer calls are tried.
func TestASlowdownMistakenForAQueueIsSoonLetGo(t *testing.T) {
	seeded(t, "tenfold", func(t *testing.T, s *sim) {
		f := &flow{rate: steady(500), service: gradual(3*sec, 6*sec, 100*ms, sec)}
		s.run(20*sec, f)
		if r := measure(12*sec, 20*sec, f); r.refused > 0 {
			t.Errorf("refused %d calls long after the slowdown", r.refused)
		}
	})
}

func TestAHungDependencyIsTriedOnceAndLeftAlone(t *testing.T) {
	seeded(t, "hung", func(t *testing.T, s *sim) {
		f := &flow{rate: steady(100), service: changing(3*sec, fixed(20*ms), fixed(time.Minute)), deadline: 500 * ms}
		s.run(100*sec, f)
		if r := measure(8*sec, 100*sec, f); r.refused > 0 {
			t.Errorf("refused %d calls after the first few seconds", r.refused)
		}
	})
}

func TestLongPollsAreNotOverload(t *testing.T) {
	seeded(t, "cancelled", func(t *testing.T, s *sim) {
		route := new(Route)
		polls := &flow{rate: stepping(sec, 0, 200), service: fixed(time.Minute), deadline: 2 * sec, route: route}
		quick := &flow{rate: steady(100), service: fixed(2 * ms), route: route}
		s.run(20*sec, polls, quick)
		wantRefusedAtMost(t, 0, polls, quick)
	})
	seeded(t, "gone quiet", func(t *testing.T, s *sim) {
		f := &flow{rate: steady(50), service: changing(20*sec, exponential(sec), exponential(100*sec)), deadline: 5 * sec}
		s.run(100*sec, f)
		wantRefusedAtMost(t, 0, f)
	})
}

func TestAFewCallsThatHangAreNotOverload(t *testing.T) {
	for _, share := range []float64{0.01, 0.05, 0.4} {
		seeded(t, fmt.Sprint(share), func(t *testing.T, s *sim) {
			route := new(Route)
			hung := &flow{rate: stepping(2*sec, 0, 2000*share), service: fixed(time.Minute), deadline: sec, route: route}
			rest := &flow{rate: steady(2000), service: lognormal(10*ms, 0.3), deadline: sec, route: route}
			s.run(20*sec, hung, rest)
			wantRefusedAtMost(t, 0, hung, rest)
		})
	}
}

func TestImpatientCallersCostTheOthersNothing(t *testing.T) {
	seeded(t, "170 of 200 ms", func(t *testing.T, s *sim) {
		route := new(Route)
		hasty := &flow{rate: stepping(5*sec, 0, 400), service: fixed(200 * ms), deadline: 170 * ms, route: route}
		patient := &flow{rate: steady(100), service: fixed(200 * ms), deadline: 5 * sec, route: route}
		s.run(20*sec, hasty, patient)
		wantRefusedAtMost(t, 0, hasty, patient)
	})
}

func TestABatchJobInTheProcessIsNotOverload(t *testing.T) {
	seeded(t, "16 goroutines", func(t *testing.T, s *sim) {
		// As under Go's preemption, each runs for 10 ms, and the network is read.
		var work func(slices int) func() time.Duration
		work = func(slices int) func() time.Duration {
			return func() time.Duration {
				if s.poll(); slices > 1 {
					s.runnable = append(s.runnable, work(slices-1))
				}
				return 10 * ms
			}
		}
		for at := 4 * sec; at < 30*sec; at += 6 * sec {
			s.at(at, func() {
				for range 16 {
					s.runnable = append(s.runnable, work(10))
				}
				if !s.working {
					s.schedule()
				}
			})
		}
		f := &flow{rate: steady(200), service: fixed(ms), burns: true}
		s.run(30*sec, f)
		wantRefusedAtMost(t, 0, f)
	})
}
