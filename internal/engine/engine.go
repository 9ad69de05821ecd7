// Package engine keeps a policy in force: it starts, reloads, reports and stops.
// Calls go through packages inbound and outbound, which know them by their traits, and
// not by their protocols. Package policy is its public face.
package engine

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/backend"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/engine/callkey"
	"github.com/spillway/spillway/internal/engine/outbound"
	"github.com/spillway/spillway/internal/engine/pipeline"
	"github.com/spillway/spillway/internal/engine/queueing"
	"github.com/spillway/spillway/internal/engine/ratelimit"
	"github.com/spillway/spillway/internal/engine/route"
	"github.com/spillway/spillway/internal/engine/unmatched"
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
	options   Options
	env       outbound.Env
	unmatched unmatched.Watch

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
}

// Init readies a zero Engine. Start or Abort must follow.
func (e *Engine) Init(options Options) {
	e.options = options
	e.env.Log, e.env.Observers = options.Log, options.Observers
	e.env.Init(options.Spool, options.Classifier, options.StaleBytes)
	e.env.Clock.Start()
	e.life, e.end = context.WithCancel(context.Background())
	e.env.Meters = ratelimit.New(ratelimit.Settings{
		Clock: &e.env.Clock, Cost: options.Cost, Store: options.Store, Stopped: e.life.Done(), StoreChanged: e.reportStore,
		Quotas: options.Quotas.Cached(e.life, options.Log),
	})
	e.env.Routes = route.NewTable(&e.env.Clock, e.env.Meters, options.Keys, e.unmatched.Changed)
	e.unmatched = unmatched.Watch{Routes: e.env.Routes.Names, Log: options.Log, Policy: func() *config.Config { return &e.Policy().Config }}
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
	e.env.Emit(e.life, observe.Event{Kind: observe.EventStart})
	return nil
}

// Go runs f until the engine is closed, which ends f's context and waits for it.
func (e *Engine) Go(f func(context.Context)) { e.running.Go(func() { f(e.life) }) }

// Close ends the engine's goroutines. Later calls are still protected.
func (e *Engine) Close() {
	e.closeOnce.Do(func() {
		e.Abort()
		e.env.Emit(context.Background(), observe.Event{Kind: observe.EventStop})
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
func (e *Engine) Policy() *route.Policy { return e.env.Routes.Policy() }

// Logger returns the engine's log.
func (e *Engine) Logger() *slog.Logger { return e.options.Log }

// Inbound returns what inbound.Admit needs.
func (e *Engine) Inbound() *pipeline.Env { return &e.env.Env }

// Outbound returns what outbound.Send needs.
func (e *Engine) Outbound() *outbound.Env { return &e.env }

// watchQueues starts checking the queues, if the spool keeps order.
func (e *Engine) watchQueues() {
	switch spool := e.options.Spool.(type) {
	case nil:
	case backend.OrderedSpool:
		e.env.Queues = &queueing.Watcher{Spool: spool, Policy: e.Policy, Log: e.Logger()}
		e.env.Queues.Start(e.Go)
	default:
		e.Logger().Warn("spillway: queued writes keep no order, as the spool is not a backend.OrderedSpool")
	}
}

// reportStore tells that cluster limits fell back because of err or, if that is nil,
// that they returned to the store.
func (e *Engine) reportStore(ctx context.Context, err error) {
	if err != nil {
		e.Logger().Warn("spillway: the store is away; cluster limits fall back", "on_failure", e.Policy().Cluster.OnFailure, "error", err)
	} else {
		e.Logger().Info("spillway: cluster limits are back on the store")
	}
	e.env.Emit(ctx, observe.Event{Kind: observe.EventStore, Err: err})
}
