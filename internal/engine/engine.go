// Package engine enforces a policy. Its two pipelines are Admit, in inbound.go, and
// Send, in outbound.go. They know calls by their traits, and not by their protocols.
// Package policy is its public face, and package adapter its face for adapters.
package engine

import (
	"context"
	"hash/maphash"
	"log/slog"
	"sync"
	"time"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/backend"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/deadline"
	"github.com/spillway/spillway/internal/engine/callkey"
	"github.com/spillway/spillway/internal/engine/queueing"
	"github.com/spillway/spillway/internal/engine/ratelimit"
	"github.com/spillway/spillway/internal/engine/replicas"
	"github.com/spillway/spillway/internal/engine/route"
	"github.com/spillway/spillway/internal/engine/unmatched"
	"github.com/spillway/spillway/internal/fallback"
	"github.com/spillway/spillway/internal/retry/holdback"
	"github.com/spillway/spillway/observe"
)

// Options are what a program gives its engine beside the policy.
type Options struct {
	Observers  []func(context.Context, observe.Event)
	Store      backend.Store
	Spool      backend.Spool
	Log        *slog.Logger
	Keys       callkey.Funcs
	Quotas     ratelimit.Lookups
	Cost       func(context.Context, contract.Call) int
	Classifier func(observe.Route, classify.Result, error) classify.Result
	StaleBytes int
}

// Engine enforces one policy at a time. It is safe for concurrent use.
type Engine struct {
	options Options
	clock   deadline.Clock
	seed    maphash.Seed

	routes    *route.Table
	holds     holdback.Table
	meters    *ratelimit.Meters
	unmatched unmatched.Watch
	queues    *queueing.Watcher
	answers   *fallback.Cache
	flights   *fallback.Flights
	replicas  replicas.List

	life      context.Context
	end       context.CancelFunc
	running   sync.WaitGroup
	stopStore func()
	closeOnce sync.Once

	// reloading orders changes of policy. No call takes it.
	reloading sync.Mutex
	checks    map[config.Protocol]func(config.Config) error
	overrides *time.Timer

	historyMu sync.Mutex
	loaded    observe.PolicyStatus
	trips     []observe.Trip
}

// Init readies a zero Engine. Start or Abort must follow.
func (e *Engine) Init(options Options) {
	e.options, e.seed = options, maphash.MakeSeed()
	e.clock.Start()
	e.life, e.end = context.WithCancel(context.Background())
	e.meters = ratelimit.New(ratelimit.Settings{
		Clock: &e.clock, Cost: options.Cost, Store: options.Store, Stopped: e.life.Done(), StoreChanged: e.reportStore,
		Quotas: options.Quotas.Cached(e.life, options.Log),
	})
	e.routes = route.NewTable(&e.clock, e.meters, options.Keys, e.unmatched.Changed)
	e.unmatched = unmatched.Watch{Routes: e.routes.Names, Log: options.Log, Policy: func() *config.Config { return &e.Policy().Config }}
	e.answers, e.flights = fallback.NewCache(options.StaleBytes), fallback.NewFlights()
	e.checks = map[config.Protocol]func(config.Config) error{}
}

// Start puts the first policy in force.
func (e *Engine) Start(cfg config.Config, origin Origin) error {
	if err := e.install(cfg, origin); err != nil {
		return err
	}
	if e.options.Store != nil {
		e.stopStore = e.options.Store.Start(e.Policy().Service)
	}
	e.watchQueues()
	e.emit(e.life, observe.Event{Kind: observe.EventStart})
	return nil
}

// Go runs f until the engine is closed, which ends f's context and waits for it.
func (e *Engine) Go(f func(context.Context)) { e.running.Go(func() { f(e.life) }) }

// Close ends the engine's goroutines. Later calls are still protected.
func (e *Engine) Close() {
	e.closeOnce.Do(func() {
		e.Abort()
		e.emit(context.Background(), observe.Event{Kind: observe.EventStop})
	})
}

// Abort is Close for an engine that did not start.
func (e *Engine) Abort() {
	e.end()
	e.running.Wait()
	e.unmatched.Stop()
	e.reloading.Lock()
	e.stopWatchingOverrides()
	e.reloading.Unlock()
	if e.stopStore != nil {
		e.stopStore()
	}
}

// Done is closed by Close.
func (e *Engine) Done() <-chan struct{} { return e.life.Done() }

// Policy returns the policy in force, or nil before Start.
func (e *Engine) Policy() *route.Policy { return e.routes.Policy() }

// Logger returns the engine's log.
func (e *Engine) Logger() *slog.Logger { return e.options.Log }
