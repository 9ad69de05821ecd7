package policy

import (
	"context"
	"log/slog"

	"github.com/spillway/spillway/internal/engine"
	"github.com/spillway/spillway/observe"
)

// Engine enforces one policy at a time. It is safe for concurrent use.
type Engine engine.Engine

// New returns an engine that enforces cfg.
func New(cfg Config, opts ...Option) (*Engine, error) {
	e := newEngine(opts)
	if err := e.core().Start(cfg, fromCode); err != nil {
		e.core().Abort()
		return nil, err
	}
	return e, nil
}

// fromCode is the origin of a policy that was given to New or Apply.
var fromCode = engine.Origin{Source: "code"}

func newEngine(opts []Option) *Engine {
	o := options{Log: slog.Default(), StaleBytes: defaultStaleBytes}
	for _, opt := range opts {
		opt(&o)
	}
	e := new(Engine)
	for _, observer := range o.observers {
		o.Observers = append(o.Observers, func(ctx context.Context, event observe.Event) {
			observer.Observe(ctx, observe.From(e, &event))
		})
	}
	e.core().Init(o.Options)
	return e
}

func (e *Engine) core() *engine.Engine { return (*engine.Engine)(e) }

// Apply puts cfg in force, or returns its faults and changes nothing. Open
// breakers, spent tokens and calls in flight are kept.
func (e *Engine) Apply(cfg Config) error { return e.core().Reload(cfg, fromCode) }

// Config returns the policy in force, as it was written. Its maps, slices and
// pointers are shared: copy those that you change before you Apply it.
func (e *Engine) Config() Config { return e.core().Policy().Written }

// Enabled reports whether a switch is on. One that the policy lacks is off.
func (e *Engine) Enabled(name string) bool { return e.core().Policy().Switches[name] }

// Status returns a snapshot of the engine. It takes no lock for longer than a
// moment, and its cost grows with the number of routes.
func (e *Engine) Status() Status { return e.core().Status() }

// Logger returns the log that the engine and its adapters write to.
func (e *Engine) Logger() *slog.Logger { return e.core().Logger() }

// Close stops following the policy's source, and ends the engine's goroutines.
// Calls that come later, as they do while a server drains, are still protected
// by the last policy. It always returns nil.
func (e *Engine) Close() error {
	e.core().Close()
	return nil
}

// Done is closed by Close.
func (e *Engine) Done() <-chan struct{} { return e.core().Done() }
