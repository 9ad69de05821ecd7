// Package policy holds a policy's types, and the engine that enforces it.
//
// Load a policy with [Open], [Follow] or [New]. Hand the engine to the adapters
// in grpcint and httpmw, and protect any other call with [Do]. [Send] and
// [Engine.Admit] are the two pipelines that all of those run; you need them
// only to adapt another transport.
package policy

import (
	"context"
	"hash/maphash"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/internal/bulkhead"
	"github.com/spillway/spillway/internal/fallback"
	"github.com/spillway/spillway/internal/limit"
	"github.com/spillway/spillway/internal/shared"
	"github.com/spillway/spillway/internal/shed"
)

// Engine enforces one policy at a time. It is safe for concurrent use.
type Engine struct {
	options
	clock
	seed maphash.Seed
	// current holds the settings. All below it is state, which outlives them.
	current atomic.Pointer[compiled]

	routes    [len(routeKinds)]routeTable
	limiters  shared.Registry[string, limiter]
	bulkheads shared.Registry[string, bulkhead.Bulkhead]
	targets   shared.Registry[string, target]
	keys      limit.Table
	shedder   *shed.Shedder
	answers   *fallback.Cache
	// storeFailed is when the store last failed, or 0 while it works.
	storeFailed atomic.Int64

	life      context.Context
	end       context.CancelFunc
	following sync.WaitGroup
	stopStore func()
	closeOnce sync.Once

	// applying orders changes of policy. No call takes it.
	applying sync.Mutex
	checks   map[Protocol]func(Config) error
	timer    *time.Timer
	// orphans keeps what a dropped route had spent, for a pattern that takes its place.
	orphans map[*limiter]bool

	historyMu sync.Mutex
	policy    PolicyStatus
	trips     []Trip
}

// New returns an engine that enforces cfg.
func New(cfg Config, opts ...Option) (*Engine, error) {
	e := newEngine(opts)
	if _, err := e.install(cfg, Document{Name: "code"}); err != nil {
		e.release()
		return nil, err
	}
	e.start()
	return e, nil
}

func newEngine(opts []Option) *Engine {
	e := &Engine{
		options: options{log: slog.Default(), staleBytes: 64 << 20},
		seed:    maphash.MakeSeed(),
		shedder: shed.New(),
		checks:  map[Protocol]func(Config) error{},
		orphans: map[*limiter]bool{},
	}
	e.startClock()
	for _, opt := range opts {
		opt(&e.options)
	}
	for i := range e.routes {
		e.routes[i].init()
	}
	e.answers = fallback.NewCache(e.staleBytes)
	e.life, e.end = context.WithCancel(context.Background())
	return e
}

// start runs once the first policy is in force.
func (e *Engine) start() {
	if e.store != nil {
		e.stopStore = e.store.Start(e.current.Load().Service)
	}
	e.emit(e.life, Event{Kind: EventStart})
}

// Close stops following the policy's source, and ends the engine's goroutines.
// Calls that come later, as they do while a server drains, are still protected
// by the last policy. It always returns nil.
func (e *Engine) Close() error {
	e.closeOnce.Do(func() {
		e.release()
		e.emit(context.Background(), Event{Kind: EventStop})
	})
	return nil
}

func (e *Engine) release() {
	e.end()
	e.following.Wait()
	e.applying.Lock()
	e.stopTimer()
	e.applying.Unlock()
	e.shedder.Close()
	if e.stopStore != nil {
		e.stopStore()
	}
}

// Done is closed by Close.
func (e *Engine) Done() <-chan struct{} { return e.life.Done() }

// Config returns the policy in force, as it was written. Its maps, slices and
// pointers are shared: copy those that you change before you Apply it.
func (e *Engine) Config() Config { return e.current.Load().written }

// Enabled reports whether a switch is on. One that the policy lacks is off.
func (e *Engine) Enabled(name string) bool { return e.current.Load().Switches[name] }

// Logger returns the log that the engine and its adapters write to.
func (e *Engine) Logger() *slog.Logger { return e.log }
