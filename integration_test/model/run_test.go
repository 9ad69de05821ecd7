package model_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway/spillway/internal/testserver/memnet"
	"github.com/spillway/spillway/policy"
)

// protocol is what several kinds of call have in common.
type protocol int

const (
	overHTTP protocol = iota
	overGRPC
	inProcess
)

// kind is one way for calls to travel.
type kind struct {
	name     string
	protocol protocol
	transport
	// static is the body of a static fallback, and rules what a policy must say of the calls.
	static, rules string
}

// transport builds the services of a run. An engine is nil where there is no Spillway.
type transport interface {
	// serveStore and serveGateway listen at the node's address.
	serveStore(r *run, at *node)
	serveGateway(r *run, at, next *node)
	dial(r *run, from, to *node) handler
	// replayer is the client of the queue's worker.
	replayer(r *run, from, to *node) policy.Replayer
}

var kinds = slices.Concat(httpKinds, grpcKinds, funcKinds, sqlKinds)

const (
	// patience is when a caller with no deadline gives up.
	patience = time.Minute
	// settling outlasts any work that nobody waits for.
	settling = 2 * time.Minute
)

// run is one playing of a draw, and the record that the rules read.
type run struct {
	*draw
	protected bool
	// without is the same draw's run with no Spillway, if this one has it.
	without *run

	began   time.Time
	network memnet.Network
	nodes   []*node
	store   *store
	spool   *spool
	// calls is in the order of their ids, which count from 1.
	calls []*call
	// order numbers the beginnings and ends of calls, many of which share an instant.
	order atomic.Int64
	// mended ends all troubles.
	mended   atomic.Bool
	cleanups []func()
	// quotaLeft is how many more calls the store's quota admitted after the run.
	quotaLeft int
}

// node is a hop while it runs.
type node struct {
	*hop
	addr   string
	engine *policy.Engine
	// made counts the calls that it made, and ended those whose end the engine reported.
	made, ended atomic.Int64
	// status is the engine's, once all is quiet.
	status policy.Status
}

// call is a step, and how it turned out.
type call struct {
	step
	buffer
	err                   error
	began, returned       time.Duration
	beganNth, returnedNth int64
	deadline              time.Time
	arrivals              []*arrival
}

var errAbandoned = errors.New("the caller read no further")

func (c *call) write(part []byte) error {
	if c.abandons {
		return errAbandoned
	}
	return c.buffer.write(part)
}

func (r *run) now() time.Duration { return time.Since(r.began) }

func (r *run) cleanup(f func()) { r.cleanups = append(r.cleanups, f) }

func (r *run) play(t *testing.T) {
	r.began = time.Now()
	r.store = &store{run: r, workers: make(chan struct{}, r.style.workers), versions: map[string]int{}, attempts: map[int]int{}}
	r.spool = newSpool()
	r.build(t)
	client, last := r.nodes[0], r.nodes[len(r.nodes)-1]
	send := r.kind.dial(r, client, r.nodes[1])

	var events sync.WaitGroup
	at := func(when time.Duration, f func()) {
		events.Go(func() {
			time.Sleep(when)
			f()
		})
	}
	for _, trouble := range r.troubles {
		for _, address := range r.struck(trouble) {
			if trouble.begin != nil {
				at(trouble.from, func() { trouble.begin(&r.network, address) })
			}
			if trouble.end != nil {
				at(trouble.until, func() { trouble.end(&r.network, address) })
			}
		}
	}
	for _, n := range r.nodes {
		for i, v := range n.versions {
			if i > 0 && n.engine != nil {
				at(v.at, func() { n.apply(t, v.text) })
			}
		}
	}
	stopWorker := r.spool.work(func() policy.Replayer { return r.kind.replayer(r, client, r.nodes[1]) }, client)
	for _, steps := range r.callers {
		from := len(r.calls)
		for _, s := range steps {
			r.calls = append(r.calls, &call{step: s})
		}
		calls := r.calls[from:]
		events.Go(func() {
			for _, c := range calls {
				time.Sleep(c.pause)
				client.made.Add(1)
				r.make(c, send)
			}
		})
	}
	events.Wait()

	r.mended.Store(true)
	r.drainQueue(t)
	stopWorker()
	time.Sleep(settling)
	synctest.Wait()
	for _, n := range r.nodes {
		if n.engine != nil {
			n.status = n.engine.Status()
		}
	}
	for _, a := range r.store.arrivals {
		if a.id > 0 && a.id <= len(r.calls) {
			r.calls[a.id-1].arrivals = append(r.calls[a.id-1].arrivals, a)
		}
	}
	r.spendQuota(t, last)
	for _, f := range slices.Backward(r.cleanups) {
		f()
	}
	time.Sleep(settling)
}

// build starts every service, the dependency first.
func (r *run) build(t *testing.T) {
	r.nodes = make([]*node, len(r.hops))
	for i, h := range slices.Backward(r.hops) {
		n := &node{hop: h, addr: h.name + ":80"}
		r.nodes[i] = n
		if r.protected && h.versions != nil {
			r.protect(t, n)
		}
		switch {
		case i == len(r.hops)-1:
			for _, address := range r.addresses() {
				r.kind.serveStore(r, &node{hop: h, addr: address, engine: n.engine})
			}
		case i > 0:
			r.kind.serveGateway(r, n, r.nodes[i+1])
		}
	}
}

func (r *run) protect(t *testing.T, n *node) {
	count := policy.ObserverFunc(func(_ context.Context, e policy.Event) {
		if e.Kind == policy.EventCall && e.Route.Direction == policy.Outbound {
			n.ended.Add(1)
		}
	})
	engine, err := policy.New(parse(t, n.versions[0].text),
		policy.WithLogger(slog.New(slog.DiscardHandler)), policy.WithObserver(count), policy.WithSpool(r.spool))
	if err != nil {
		t.Fatalf("seed %d: %v\n%v", r.seed, err, r.draw)
	}
	n.engine = engine
	r.cleanup(func() { engine.Close() })
}

func parse(t *testing.T, text string) policy.Config {
	cfg, err := policy.Parse([]byte(text))
	if err != nil {
		t.Errorf("%v\n%s", err, text)
	}
	return cfg
}

func (n *node) apply(t *testing.T, text string) {
	err := n.engine.Apply(parse(t, text))
	if err != nil {
		t.Errorf("%v\n%s", err, text)
	}
}

// make makes a call, and records how it turned out.
func (r *run) make(c *call, send handler) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer time.AfterFunc(cmp.Or(c.cancelAfter, patience), cancel).Stop()
	if c.timeout > 0 {
		c.deadline = time.Now().Add(c.timeout)
		var stop context.CancelFunc
		ctx, stop = context.WithDeadline(ctx, c.deadline)
		defer stop()
	}
	if c.op == putIf {
		c.version = r.store.version(c.key)
	}
	c.began, c.beganNth = r.now(), r.order.Add(1)
	c.err = send(ctx, c.request, c)
	c.returned, c.returnedNth = r.now(), r.order.Add(1)
	if c.err != nil && c.status == 0 {
		c.status = statusOf(c.err)
	}
}

// drainQueue lifts every policy that could hold the worker back, and waits for it.
func (r *run) drainQueue(t *testing.T) {
	if r.spool.empty() {
		return
	}
	for _, n := range r.nodes {
		if n.engine != nil {
			n.apply(t, r.spell(n.hop, version{inbound: map[string]string{}, outbound: map[string]string{}}))
		}
	}
	for range 600 {
		if !r.spool.empty() {
			time.Sleep(time.Second)
		}
	}
}

// spendQuota finds how much of the store's quota is left, by using it up.
func (r *run) spendQuota(t *testing.T, store *node) {
	if store.engine == nil || store.quota == 0 {
		return
	}
	store.apply(t, r.spell(store.hop, version{inbound: map[string]string{}}))
	send := r.kind.dial(r, &node{}, store)
	for range store.quota + 1 {
		probe := &call{op: get, user: "probe", endpoint: "items", key: "1"}
		r.make(probe, send)
		if probe.status == http.StatusTooManyRequests {
			return
		}
		r.quotaLeft++
	}
}

// history tells what happened to the first calls, and at the dependency.
func (r *run) history() string {
	const most = 200
	var b strings.Builder
	for _, c := range r.calls[:min(len(r.calls), most)] {
		fmt.Fprintf(&b, "%v to %v: %v: %s\n", c.began, c.returned, c.step, c.outcome())
		for _, a := range c.arrivals[:min(len(c.arrivals), 8)] {
			fmt.Fprintf(&b, "    arrives at %v at %s%s%s%s%s\n", a.at, a.address, when(a.replay, " as a replay"), when(a.met != "", "; the dependency "+a.met),
				when(a.verdict != 0, fmt.Sprint("; the work comes to ", a.verdict)), when(a.write != 0, fmt.Sprint(", as write ", a.write)))
		}
	}
	return b.String()
}

func (c *call) outcome() string {
	return fmt.Sprintf("%d, %d bytes", c.status, len(c.body)) + when(c.fallback() != "", ", "+c.fallback()) + when(c.err != nil, fmt.Sprint(", ", c.err))
}
