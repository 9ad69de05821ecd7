package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// trial is one scenario under one contender, and its figures.
type trial struct {
	scenario  scenario
	contender contender
	seed      uint64

	ejections atomic.Int64
	failed    failures
	latencies []time.Duration
	intervals [][]int
}

// failures are the calls that were lost.
type failures struct {
	mu  sync.Mutex
	all []string
}

func (f *failures) add(at time.Duration, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.all = append(f.all, fmt.Sprintf("at %v: %v", at.Round(time.Millisecond), err))
}

func (t *trial) run(network network) error {
	s := t.scenario
	var fleet []*replica
	site := site{network: network, ejections: &t.ejections}
	for i := range s.replicas {
		r := &replica{
			network: network, overHTTP: t.contender.overHTTP, workers: make(chan struct{}, workers),
			random: rand.New(rand.NewPCG(t.seed, uint64(i+1))),
		}
		r.condition.Store(&condition{work: workTime})
		if err := r.start(); err != nil {
			return err
		}
		defer func() { r.stop() }()
		fleet, site.addresses = append(fleet, r), append(site.addresses, r.address)
	}
	var clients []client
	for range s.clients {
		c, err := t.contender.connect(site)
		if err != nil {
			return fmt.Errorf("%s: %w", t.contender.name, err)
		}
		defer c.close()
		clients = append(clients, c)
	}

	random := rand.New(rand.NewPCG(t.seed, 0))
	var calls, background sync.WaitGroup
	t.offer(clients, random, s.warm, &calls, new(failures))
	var faultErr error
	background.Go(func() { faultErr = s.fault(fleet) })
	background.Go(func() { t.watch(fleet) })
	t.latencies = t.offer(clients, random, s.length, &calls, &t.failed)
	calls.Wait()
	background.Wait()
	return faultErr
}

// offer starts calls at random moments, whatever becomes of earlier ones. It
// returns their latencies, which are known when the calls have ended.
func (t *trial) offer(clients []client, random *rand.Rand, length time.Duration, calls *sync.WaitGroup, failed *failures) []time.Duration {
	moments := make([]time.Duration, int(t.scenario.rate*length.Seconds()))
	for i := range moments {
		moments[i] = time.Duration(random.Int64N(int64(length)))
	}
	slices.Sort(moments)
	latencies := make([]time.Duration, len(moments))
	start := time.Now()
	for i, moment := range moments {
		time.Sleep(t.scenario.resumes(moment) - time.Since(start))
		c := clients[random.IntN(len(clients))]
		calls.Go(func() {
			began := time.Now()
			ctx, cancel := context.WithTimeout(context.Background(), deadline)
			defer cancel()
			if err := c.call(ctx); err != nil {
				failed.add(moment, err)
			}
			latencies[i] = time.Since(began)
		})
	}
	return latencies
}

func (t *trial) watch(fleet []*replica) {
	take := func() []int {
		calls := make([]int, len(fleet))
		for i, r := range fleet {
			calls[i] = int(r.calls.Swap(0))
		}
		return calls
	}
	take()
	for range t.scenario.length/interval - 1 {
		time.Sleep(interval)
		t.intervals = append(t.intervals, take())
	}
}

func (t *trial) figures() string {
	if t.scenario.countsEjections {
		return fmt.Sprintf("%d ejected", t.ejections.Load())
	}
	slices.Sort(t.latencies)
	text := fmt.Sprintf("%d, %d ms", len(t.failed.all), t.latencies[len(t.latencies)*99/100].Round(time.Millisecond).Milliseconds())
	if t.scenario.note != nil {
		text += ", " + t.scenario.note(t.intervals)
	}
	return text
}
