package main

import (
	"math"
	"math/rand/v2"
	"time"
)

const (
	ms  = time.Millisecond
	sec = time.Second
)

// A workload is a server's bottleneck and the work that each call brings.
type workload struct {
	name string
	// slots is the size of the pool that calls share, and cores the cores that
	// they burn. With neither, a call only sleeps.
	slots, cores int
	// service is the mean time of a call.
	service time.Duration
	// sigma makes that time lognormal.
	sigma float64
	// mix replaces service: each call takes one of these.
	mix []time.Duration
	// rate is the calls a second that count as 1× when there is no bottleneck.
	rate float64
	// straggles makes the server take 20 times as long over 2% of calls.
	straggles bool
}

func (w workload) draw(r *rand.Rand) time.Duration {
	if w.mix != nil {
		return w.mix[r.IntN(len(w.mix))]
	}
	return time.Duration(float64(w.service) * math.Exp(w.sigma*r.NormFloat64()-w.sigma*w.sigma/2))
}

// A stage is a time of constant load.
type stage struct {
	// load is the calls offered, as a multiple of capacity.
	load   float64
	length time.Duration
	// skip is the start of the stage that its figures leave out.
	skip time.Duration
	// slowdown multiplies service times.
	slowdown float64
	// pause stops the server for so long as the stage begins.
	pause time.Duration
}

type transport string

const (
	overHTTP transport = "http"
	overGRPC transport = "grpc"
)

// A scenario is one experiment, run on a new server for each of its guards.
type scenario struct {
	name      string
	workload  workload
	transport transport
	stages    []stage
	guards    []guard
	// critical is a load of critical calls. It makes the stages' calls low.
	critical float64
	// burst is the calls that arrive together.
	burst int
	// deadline is 500 ms unless set.
	deadline time.Duration
}

func (s scenario) length() (total time.Duration) {
	for _, st := range s.stages {
		total += st.length
	}
	return total
}

var (
	pool = workload{name: "pool", slots: 8, service: 20 * ms}
	cpu  = workload{name: "cpu", cores: 1, service: 2 * ms}
)

func scenarios() []scenario {
	var all []scenario
	add := func(kind string, w workload, t transport, s scenario) {
		s.name, s.workload, s.transport = kind+"/"+w.name+"/"+string(t), w, t
		if s.guards == nil {
			s.guards = []guard{spillway}
		}
		if s.deadline == 0 {
			s.deadline = 500 * ms
		}
		all = append(all, s)
	}

	stairs := []stage{
		{load: 0.5, length: 1500 * ms}, {load: 0.9, length: 1500 * ms},
		{load: 2, length: 6 * sec, skip: 2 * sec}, {load: 5, length: 3500 * ms, skip: 500 * ms}, {load: 10, length: 3500 * ms, skip: 500 * ms},
	}
	cold := []stage{{load: 5, length: 5 * sec, skip: 2 * sec}}
	step := []stage{{load: 0.5, length: 2 * sec}, cold[0]}
	for _, w := range []workload{pool, cpu} {
		add("sweep", w, overHTTP, scenario{stages: stairs, guards: []guard{spillway, failsafeGo, concurrencyLimits, unguarded}})
		add("sweep", w, overGRPC, scenario{stages: stairs})
		for _, t := range []transport{overHTTP, overGRPC} {
			add("cold", w, t, scenario{stages: cold})
			add("step", w, t, scenario{stages: step})
			add("priority", w, t, scenario{stages: []stage{{length: sec}, {load: 5, length: 2 * sec}, {load: 5, length: 4 * sec}}, critical: 0.5})
		}
	}
	add("long-step", pool, overHTTP, scenario{
		stages: []stage{{load: 0.5, length: 3 * sec}, {load: 5, length: 30 * sec, skip: 25 * sec}},
		guards: []guard{spillway, failsafeGo, concurrencyLimits},
	})
	add("hedge", workload{name: "stragglers", service: 10 * ms, rate: 500, straggles: true}, overHTTP,
		scenario{stages: []stage{{load: 1, length: 5 * sec, skip: sec}}, guards: []guard{spillway, unguarded}})

	// No constant of the shedder was chosen on these.
	other := []stage{{load: 3, length: 6 * sec, skip: 3 * sec}}
	add("other", workload{name: "pool-3x1ms", slots: 3, service: ms}, overGRPC, scenario{stages: other})
	add("other", workload{name: "pool-2x40ms", slots: 2, service: 40 * ms}, overHTTP, scenario{stages: other})
	add("other", workload{name: "pool-200x150ms", slots: 200, service: 150 * ms}, overGRPC, scenario{stages: other})
	add("other", workload{name: "pool-50x200ms", slots: 50, service: 200 * ms}, overHTTP, scenario{stages: other})
	add("other", workload{name: "pool-24x30ms-tail", slots: 24, service: 30 * ms, sigma: 1}, overHTTP, scenario{stages: other})
	add("other", workload{name: "cpu-1ms", cores: 1, service: ms}, overGRPC, scenario{stages: other})
	add("other", workload{name: "cpu-15ms", cores: 1, service: 15 * ms}, overHTTP, scenario{stages: other})
	add("other", workload{name: "cpu-4ms-tail", cores: 1, service: 4 * ms, sigma: 1}, overHTTP, scenario{stages: other})
	add("other", workload{name: "cpu-5ms-2cores", cores: 2, service: 5 * ms}, overHTTP, scenario{stages: other})
	add("other", workload{name: "cpu-5ms-2cores", cores: 2, service: 5 * ms}, overGRPC, scenario{stages: other})

	// The server has room for every call of these, however long it has to wait.
	const patient = 10 * sec
	roomy := workload{name: "roomy", service: 50 * ms, sigma: 0.5, rate: 200}
	for _, w := range []workload{pool, cpu} {
		add("harm-bursts", w, overHTTP, scenario{stages: []stage{{load: 0.7, length: 10 * sec}}, burst: 20, deadline: patient})
		add("harm-pause", w, overHTTP, scenario{stages: []stage{{load: 0.6, length: 2 * sec}, {load: 0.6, length: 2 * sec, pause: 300 * ms}}, deadline: patient})
	}
	add("harm-mix", workload{name: "1ms-100ms-3s", mix: []time.Duration{ms, 100 * ms, 3 * sec}, rate: 300}, overHTTP,
		scenario{stages: []stage{{load: 1, length: 7 * sec}}, deadline: patient})
	add("harm-tenfold", roomy, overGRPC, scenario{stages: []stage{{load: 1, length: 2 * sec}, {load: 10, length: 3 * sec}}, deadline: patient})
	add("harm-idle", roomy, overHTTP, scenario{stages: []stage{{load: 1, length: sec}, {length: 3 * sec}, {load: 10, length: 2 * sec}}, deadline: patient})
	add("harm-slower", roomy, overHTTP, scenario{stages: []stage{{load: 5, length: 2 * sec}, {load: 5, length: 4 * sec, slowdown: 5}}, deadline: patient})
	return all
}
