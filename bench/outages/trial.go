package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway/spillway/internal/testserver/memnet"
)

// trial is one draw of a scenario. Every contender meets the same arrivals.
type trial struct {
	flows  []flow
	length time.Duration
	// latency is how long a healthy call takes.
	latency time.Duration
	faults  []fault
	// newService, if set, makes the dependency's work, in place of a wait of latency.
	newService func() service
	// proxies is how many services lie between the client and the dependency.
	// Each has the contender on its client, and Spillway on its server too.
	proxies int
	// guardServer puts the contender on the dependency's server, and not on its client.
	guardServer bool
	// peerSheds puts Spillway on the dependency's server, whatever the contender.
	peerSheds bool
	// workers, if set, is how many calls the client can work on at once.
	workers    int
	idempotent bool
	seed       uint64
}

// flow is calls that arrive at random, at a mean rate.
type flow struct {
	// endpoint is empty for work that needs only a worker, for the trial's latency.
	endpoint string
	rate     float64
	// from and until bound it, and a zero until is the end of the trial.
	from, until time.Duration
	// timeout is each call's deadline, if it has one.
	timeout time.Duration
	// bystander says that none of its calls need be lost.
	bystander bool
}

type faultKind string

const (
	// erring answers every call with a 503 or UNAVAILABLE, and flaky a share of them.
	erring faultKind = "errs"
	flaky  faultKind = "is flaky"
	// dead cuts connections and refuses new ones, and cut does only the first.
	dead faultKind = "is dead"
	cut  faultKind = "is cut"
	// hung answers no call until the fault ends.
	hung faultKind = "hangs"
	// slow answers after the fault's latency.
	slow faultKind = "is slow"
)

// failingTakes is how long an error takes to come.
const failingTakes = time.Millisecond

type fault struct {
	kind         faultKind
	from, length time.Duration
	// endpoint is the only one that it touches, if set.
	endpoint string
	share    float64
	latency  time.Duration
}

func (tr *trial) rate() (total float64) {
	for _, f := range tr.flows {
		total += f.rate
	}
	return total
}

func (tr trial) String() string {
	text := fmt.Sprintf("%.1f/s of %v on %d endpoints, idempotent %v", tr.rate(), tr.latency.Round(time.Millisecond), len(tr.flows), tr.idempotent)
	if len(tr.faults) > 0 {
		text += fmt.Sprintf(", %s for %v", tr.faults[0].kind, tr.faults[0].length.Round(time.Millisecond))
	}
	return text
}

// run is one contender's go at a trial.
type run struct {
	*trial
	began   time.Time
	network memnet.Network
	work    service

	mu     sync.Mutex
	random *rand.Rand
	score  score
}

const dependency = "dependency:80"

func (tr *trial) run(t *testing.T, p protocol, c contender) score {
	r := &run{trial: tr, random: rand.New(rand.NewPCG(tr.seed, 0))}
	synctest.Test(t, func(t *testing.T) {
		r.began = time.Now()
		r.work = func(ctx context.Context, _ string) error { return wait(ctx, tr.latency) }
		if tr.newService != nil {
			r.work = tr.newService()
		}
		call := r.onWorkers(r.connect(t, p, c))
		var calls sync.WaitGroup
		calls.Go(r.breakConnections)
		for i, f := range tr.flows {
			calls.Go(func() { r.offer(f, rand.New(rand.NewPCG(tr.seed, uint64(i)+1)), call, &calls) })
		}
		calls.Wait()
		time.Sleep(backlogLasts)
	})
	return r.score
}

// backlogLasts outlasts the work that a dependency has left when its callers have gone.
const backlogLasts = time.Minute

func (r *run) onWorkers(call service) service {
	if r.workers == 0 {
		return call
	}
	workers := make(chan struct{}, r.workers)
	return func(ctx context.Context, endpoint string) error {
		if err := take(ctx, workers); err != nil {
			return err
		}
		defer func() { <-workers }()
		if endpoint == "" {
			return wait(ctx, r.latency)
		}
		return call(ctx, endpoint)
	}
}

// connect builds the chain from the dependency up, and returns its first client.
func (r *run) connect(t *testing.T, p protocol, c contender) service {
	below := &hop{address: dependency, serve: r.serve, sending: r.sending, dead: r.dead}
	if r.peerSheds {
		below.server = newEngine(t)
	}
	if r.guardServer {
		if c.newGuard == nil {
			below.server = newEngine(t)
		} else {
			below.serve = c.around(r.serve)
		}
		c = contenders[none]
	}
	for i := 0; ; i++ {
		below.T, below.network, below.idempotent = t, &r.network, r.idempotent
		if c.newGuard == nil {
			below.client = newEngine(t)
		}
		call := c.around(p.connect(below))
		if i == r.proxies {
			return call
		}
		below = &hop{
			address: fmt.Sprintf("proxy%d:80", i), serve: call, server: below.client,
			sending: func(string) {}, dead: func() bool { return false },
		}
	}
}

func (c contender) around(next service) service {
	if c.newGuard == nil {
		return next
	}
	guard := c.newGuard()
	return func(ctx context.Context, endpoint string) error {
		return guard(func() error { return next(ctx, endpoint) })
	}
}

type idKey struct{}

// idOf returns the id that goes in a call's path.
func idOf(ctx context.Context) int {
	id, _ := ctx.Value(idKey{}).(int)
	return id
}

func (r *run) offer(f flow, arrivals *rand.Rand, call service, calls *sync.WaitGroup) {
	if f.until == 0 {
		f.until = r.length
	}
	for at, id := f.from, 0; ; id++ {
		at += seconds(arrivals.ExpFloat64() / f.rate)
		if at >= f.until {
			return
		}
		time.Sleep(at - time.Since(r.began))
		calls.Go(func() {
			ctx, cancel := context.WithCancel(context.WithValue(context.Background(), idKey{}, id))
			defer cancel()
			if f.timeout > 0 {
				ctx, cancel = context.WithTimeout(ctx, f.timeout)
				defer cancel()
			}
			_, troubled := r.faultOn(f.endpoint)
			well := f.bystander || !troubled && len(r.faults) > 0 && at >= r.faults[0].from
			result := score{calls: 1}
			if call(ctx, f.endpoint) != nil {
				result.lost = 1
				if well {
					result.needless = 1
				}
			}
			r.count(result)
		})
	}
}

func (r *run) count(s score) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.score.add(s)
}

// faultOn returns the fault that an endpoint has now.
func (r *run) faultOn(endpoint string) (fault, bool) {
	now := time.Since(r.began)
	i := slices.IndexFunc(r.faults, func(f fault) bool {
		return now >= f.from && now < f.from+f.length && (f.endpoint == "" || f.endpoint == endpoint)
	})
	if i < 0 {
		return fault{}, false
	}
	return r.faults[i], true
}

func (r *run) sending(endpoint string) {
	if f, ok := r.faultOn(endpoint); ok && f.kind != flaky && (f.kind != slow || r.workers > 0) {
		r.count(score{sent: 1})
	}
}

func (r *run) dead() bool {
	f, _ := r.faultOn("")
	return f.kind == dead
}

func (r *run) serve(ctx context.Context, endpoint string) error {
	switch f, _ := r.faultOn(endpoint); {
	case f.kind == erring, f.kind == flaky && r.chance(f.share):
		time.Sleep(failingTakes)
		return errFailed
	case f.kind == slow:
		return wait(ctx, f.latency)
	case f.kind == hung:
		if err := wait(ctx, f.from+f.length-time.Since(r.began)); err != nil {
			return err
		}
	}
	return r.work(ctx, endpoint)
}

func (r *run) chance(share float64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.random.Float64() < share
}

func (r *run) breakConnections() {
	for _, f := range r.faults {
		time.Sleep(f.from - time.Since(r.began))
		switch f.kind {
		case cut:
			r.network.Cut(dependency)
		case dead:
			r.network.Down(dependency)
			time.Sleep(f.length)
			r.network.Up(dependency)
		}
	}
}

func wait(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	return await(ctx, timer.C)
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
