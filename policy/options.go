package policy

import (
	"context"
	"log/slog"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/engine"
)

// Option gives an engine what a policy file cannot hold.
type Option func(*options)

type options struct {
	engine.Options
	observers []Observer
}

// Call describes a call to the functions of [WithKey] and [WithCost]. Its Header
// method reads an HTTP header or gRPC metadata.
type Call = contract.Call

const defaultStaleBytes = 64 << 20

// WithObserver adds an observer. Several may be given.
func WithObserver(observer Observer) Option {
	return func(o *options) { o.observers = append(o.observers, observer) }
}

// WithStore turns on limits with `scope: cluster`.
func WithStore(store Store) Option { return func(o *options) { o.Store = store } }

// WithSpool turns on `fallback: {queue: …}`.
func WithSpool(spool Spool) Option { return func(o *options) { o.Spool = spool } }

// WithLogger replaces slog.Default as the log of trips and reloads.
func WithLogger(log *slog.Logger) Option { return func(o *options) { o.Log = log } }

// WithKey registers the function behind `per: key:NAME`.
func WithKey(name string, key func(context.Context, Call) string) Option {
	return func(o *options) {
		if o.Keys == nil {
			o.Keys = map[string]func(context.Context, Call) string{}
		}
		o.Keys[name] = key
	}
}

// WithCost prices each limited call in tokens. A result under 1 leaves the
// rule's cost. A call dearer than a limit's burst is always refused.
func WithCost(cost func(context.Context, Call) int) Option {
	return func(o *options) { o.Cost = cost }
}

// WithClassifier has the last word on each outbound attempt. It gets what
// package classify and the rule made of it, and the error if there was one.
func WithClassifier(classifier func(Route, classify.Result, error) classify.Result) Option {
	return func(o *options) { o.Classifier = classifier }
}

// WithStaleMemory caps the bytes of answers kept for `stale`. Default: 64 MiB.
func WithStaleMemory(bytes int) Option { return func(o *options) { o.StaleBytes = bytes } }
