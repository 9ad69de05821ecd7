package main

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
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

// nominal is the calls a second that it could serve if they cost nothing else.
func (w workload) nominal() float64 {
	if w.rate > 0 {
		return w.rate
	}
	return float64(w.slots+w.cores) / w.service.Seconds()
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
	// warmUp leaves the stage out of the figures.
	warmUp bool
	// slowdown multiplies service times.
	slowdown float64
	// pause stops the server for so long as the stage begins.
	pause time.Duration
}

// A flow is calls that go on beside the stages' own, from the first stage to the last.
type flow struct {
	name  string
	route route
	// load is a multiple of the capacity of its bottleneck. Over 1, it is halfLoad
	// during a warm-up.
	load float64
	// own is its bottleneck, if that is not the scenario's.
	own *workload
	// otherClient sends it from another address.
	otherClient bool
}

const halfLoad = 0.5

// flows begins with the stages' own calls.
func (s scenario) flows() []flow { return append([]flow{{route: ordinaryRoute}}, s.beside...) }

func (f flow) workload(s scenario) workload { return *cmp.Or(f.own, &s.workload) }

// capacity takes that of the scenario's bottleneck.
func (f flow) capacity(shared float64) float64 {
	if f.own != nil {
		return f.own.nominal()
	}
	return shared
}

func (f flow) loadIn(st stage) float64 {
	if st.warmUp && f.load > 1 {
		return halfLoad
	}
	return cmp.Or(f.load, st.load)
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
	beside    []flow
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

	peers := []guard{spillway, failsafeGo, concurrencyLimits}
	warmUp := stage{load: halfLoad, length: sec, warmUp: true}
	step := func(load float64) []stage {
		if load < 2 { // A queue takes longer to build.
			return []stage{warmUp, {load: load, length: 6 * sec}}
		}
		return []stage{warmUp, {load: load, length: 4 * sec}}
	}
	for _, t := range []transport{overHTTP, overGRPC} {
		for _, w := range []workload{pool, cpu} {
			for _, load := range []float64{1.1, 1.3, 2, 5, 10} {
				s := scenario{stages: step(load), guards: peers}
				switch {
				case load < 2 && w.cores > 0:
					continue
				case t == overHTTP && load >= 2:
					s.guards = append(slices.Clone(peers), unguarded)
				case t == overGRPC && load != 1.3 && load != 5:
					s.guards = nil
				}
				add(fmt.Sprintf("step-%gx", load), w, t, s)
			}
			add("cold-5x", w, t, scenario{stages: step(5)[1:]})
			add("priority", w, t, scenario{stages: step(5), beside: []flow{{name: "critical", route: criticalRoute, load: halfLoad}}})
		}
		add("cold-10x", pool, t, scenario{stages: step(10)[1:]})
		add("fair", pool, t, scenario{stages: step(5), beside: []flow{{name: "other client", route: ordinaryRoute, load: 0.4, otherClient: true}}})
		add("routes", pool, t, scenario{stages: step(5), beside: []flow{
			{name: "second pool", route: secondRoute, load: 3, own: &workload{slots: 4, service: 50 * ms}},
			{name: "healthy", route: healthyRoute, load: 1, own: &workload{service: 10 * ms, sigma: 0.5, rate: 200}},
		}})
	}
	add("hedge", workload{name: "stragglers", service: 10 * ms, rate: 500, straggles: true}, overHTTP,
		scenario{stages: []stage{{load: 1, length: sec, warmUp: true}, {load: 1, length: 3 * sec}}, guards: []guard{spillway, unguarded}})

	other := []stage{{load: 3, length: 6 * sec}}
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
		add("harm-bursts", w, overHTTP, scenario{stages: []stage{{load: 0.7, length: 5 * sec}}, burst: 20, deadline: patient})
		add("harm-pause", w, overHTTP, scenario{stages: []stage{{load: 0.6, length: 2 * sec}, {load: 0.6, length: 2 * sec, pause: 300 * ms}}, deadline: patient})
	}
	add("harm-spike", pool, overHTTP, scenario{stages: []stage{{load: halfLoad, length: sec}, {load: 2.5, length: sec}}, deadline: patient})
	add("harm-mix", workload{name: "1ms-100ms-3s", mix: []time.Duration{ms, 100 * ms, 3 * sec}, rate: 300}, overHTTP,
		scenario{stages: []stage{{load: 1, length: 4 * sec}}, deadline: patient})
	add("harm-tenfold", roomy, overGRPC, scenario{stages: []stage{{load: 1, length: 2 * sec}, {load: 10, length: 3 * sec}}, deadline: patient})
	add("harm-idle", roomy, overHTTP, scenario{stages: []stage{{load: 1, length: sec}, {length: 3 * sec}, {load: 10, length: 2 * sec}}, deadline: patient})
	add("harm-slower", roomy, overHTTP, scenario{stages: []stage{{load: 5, length: 2 * sec}, {load: 5, length: 4 * sec, slowdown: 5}}, deadline: patient})
	return all
}
