package main

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// A bench runs scenarios.
type bench struct {
	seed       uint64
	speed      float64
	capacities map[string]float64
}

func newBench(seed uint64) *bench {
	// The generator's own collections would count as the server's latency.
	debug.SetGCPercent(-1)
	debug.SetMemoryLimit(1 << 30)
	return &bench{seed: seed, speed: burnSpeed(), capacities: map[string]float64{}}
}

// A call is planned before the run and filled in by it.
type call struct {
	// flow is its place in the scenario's flows.
	flow      int
	due, work time.Duration
	outcome   outcome
	// latency counts from when the call was due, however late it left.
	latency time.Duration
}

func (b *bench) run(ctx context.Context, s scenario, g guard) (*trial, error) {
	capacity, err := b.capacity(ctx, s)
	if err != nil {
		return nil, err
	}
	t := &trial{scenario: s, guard: g, capacity: capacity, calls: plan(s, capacity, b.seed)}
	debug.FreeOSMemory()
	server, err := start(ctx, s, g, b.speed)
	if err != nil {
		return nil, err
	}
	defer server.stop()

	var group errgroup.Group
	flows := s.flows()
	began, at := time.Now(), time.Duration(0)
	for _, st := range s.stages {
		if from := at; st.pause > 0 {
			group.Go(func() error {
				time.Sleep(from)
				return server.pause(st.pause)
			})
		}
		at += st.length
	}
	for i := 0; i < len(t.calls) && ctx.Err() == nil; i++ {
		c := &t.calls[i]
		due := began.Add(c.due)
		time.Sleep(time.Until(due))
		group.Go(func() error {
			ctx, cancel := context.WithDeadline(ctx, due.Add(s.deadline))
			defer cancel()
			c.outcome = server.clientFor(flows[c.flow]).send(ctx, flows[c.flow].route, c.work)
			c.latency = time.Since(due)
			if c.outcome == served && c.latency > s.deadline {
				c.outcome = failed
			}
			return nil
		})
	}
	err = errors.Join(group.Wait(), ctx.Err())
	t.sent = int(server.sent.Load())
	return t, err
}

// plan draws Poisson arrivals, which take no notice of how the server is doing.
func plan(s scenario, capacity float64, seed uint64) []call {
	r := rand.New(rand.NewPCG(seed, 0))
	burst := max(s.burst, 1)
	var calls []call
	var from time.Duration
	for _, st := range s.stages {
		for i, f := range s.flows() {
			w, perSecond := f.workload(s), f.loadIn(st)*f.capacity(capacity)
			gap := func() float64 { return r.ExpFloat64() * float64(burst) / perSecond }
			for at := gap(); at < st.length.Seconds(); at += gap() {
				for range burst {
					work := float64(w.draw(r)) * max(st.slowdown, 1)
					calls = append(calls, call{flow: i, due: from + time.Duration(at*float64(sec)), work: time.Duration(work)})
				}
			}
		}
		from += st.length
	}
	slices.SortStableFunc(calls, func(a, b call) int { return cmp.Compare(a.due, b.due) })
	return calls
}

// capacity is the calls a second that an unguarded server answers when its
// callers keep it just busy, with every call taking the mean time. A CPU's is
// measured for each scenario, because a shared machine's speed drifts.
func (b *bench) capacity(ctx context.Context, s scenario) (float64, error) {
	w := s.workload
	key := s.name
	if w.cores == 0 {
		key = w.name
	}
	if known := cmp.Or(w.rate, b.capacities[key]); known > 0 {
		return known, nil
	}
	server, err := start(ctx, s, unguarded, b.speed)
	if err != nil {
		return 0, err
	}
	defer server.stop()

	warm, length := max(200*ms, 2*w.service+w.service/2), max(sec, 10*w.service)
	ctx, cancel := context.WithTimeout(ctx, warm+length)
	defer cancel()
	from := time.Now().Add(warm)
	callers := 2*w.slots + 4*w.cores
	var answers atomic.Int64
	var group sync.WaitGroup
	for i := range callers {
		group.Go(func() {
			// Calls that all ended together would make the count jump.
			time.Sleep(w.service * time.Duration(i) / time.Duration(max(w.slots, callers/2)))
			for ctx.Err() == nil {
				if server.send(ctx, ordinaryRoute, w.service) == served && time.Now().After(from) {
					answers.Add(1)
				}
			}
		})
	}
	group.Wait()
	if answers.Load() == 0 {
		return 0, errors.New("the unguarded server answered nothing")
	}
	b.capacities[key] = float64(answers.Load()) / length.Seconds()
	return b.capacities[key], nil
}
