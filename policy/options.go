package policy

import (
	"context"
	"log/slog"

	"github.com/spillway/spillway/classify"
)

// Option gives an engine what a policy file cannot hold.
type Option func(*options)

type options struct {
	observers  []Observer
	store      Store
	spool      Spool
	log        *slog.Logger
	keyFuncs   map[string]func(context.Context, Call) string
	cost       func(context.Context, Call) int
	classifier func(Route, classify.Result, error) classify.Result
	staleBytes int
}

// WithObserver adds an observer. Several may be given.
func WithObserver(observer Observer) Option {
	return func(o *options) { o.observers = append(o.observers, observer) }
}

// WithStore turns on limits with `scope: cluster`.
func WithStore(store Store) Option { return func(o *options) { o.store = store } }

// WithSpool turns on `fallback: {queue: …}`.
func WithSpool(spool Spool) Option { return func(o *options) { o.spool = spool } }

// WithLogger replaces slog.Default as the log of trips and reloads.
func WithLogger(log *slog.Logger) Option { return func(o *options) { o.log = log } }

// WithKey registers the function behind `per: key:NAME`.
func WithKey(name string, key func(context.Context, Call) string) Option {
	return func(o *options) {
		if o.keyFuncs == nil {
			o.keyFuncs = map[string]func(context.Context, Call) string{}
		}
		o.keyFuncs[name] = key
	}
}

// WithCost prices each limited call in tokens. A result under 1 leaves the
// rule's cost. A call dearer than a limit's burst is always refused.
func WithCost(cost func(context.Context, Call) int) Option {
	return func(o *options) { o.cost = cost }
}

// WithClassifier has the last word on each outbound attempt. It gets what
// package classify and the rule made of it, and the error if there was one.
func WithClassifier(classifier func(Route, classify.Result, error) classify.Result) Option {
	return func(o *options) { o.classifier = classifier }
}

// WithStaleMemory caps the bytes of answers kept for `stale`. Default: 64 MiB.
func WithStaleMemory(bytes int) Option { return func(o *options) { o.staleBytes = bytes } }
