package redisx

import (
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"
)

// Option configures a Store, a Spool or a Hook. Each ignores the options of the others,
// and a duration or count that is not above zero leaves the default.
type Option func(*options)

type options struct {
	prefix      string
	timeout     time.Duration
	secret      string
	concurrency int
	claimAfter  time.Duration
	logger      *slog.Logger
	client      redis.UniversalClient
	volatile    bool
}

func newOptions(timeout time.Duration, opts []Option) options {
	o := options{
		prefix:      "spillway:",
		timeout:     timeout,
		concurrency: 8,
		claimAfter:  10 * time.Second,
		logger:      slog.Default(),
	}
	for _, opt := range opts {
		opt(&o)
	}
	return o
}

// WithPrefix sets what every key begins with. Default: "spillway:".
func WithPrefix(prefix string) Option {
	return func(o *options) { o.prefix = prefix }
}

// WithTimeout sets how long Redis may take to answer. Default: 50ms for a
// Store, and 1s for a Spool, whose writes wait for a disk.
func WithTimeout(timeout time.Duration) Option {
	return func(o *options) { setPositive(&o.timeout, timeout) }
}

// WithSecret mixes a secret into the hashes that name a Store's keys, so that
// nobody without it can test a guess, such as an IP address, against them or
// search for keys of one slot. Every instance needs the same secret.
func WithSecret(secret string) Option {
	return func(o *options) { o.secret = secret }
}

// WithConcurrency sets how many calls each Spool.Work replays at once. Default: 8.
func WithConcurrency(calls int) Option {
	return func(o *options) { setPositive(&o.concurrency, calls) }
}

// WithClaimAfter sets how long a Spool's worker may be silent before another
// takes over its calls. Every worker needs the same value. Default: 10s.
func WithClaimAfter(silence time.Duration) Option {
	return func(o *options) { setPositive(&o.claimAfter, silence) }
}

// WithLogger sets where a Spool's workers report dead letters and outages.
// Default: slog.Default().
func WithLogger(logger *slog.Logger) Option {
	return func(o *options) {
		if logger != nil {
			o.logger = logger
		}
	}
}

// WithVolatile lets a Spool queue calls on a Redis that is known to be able to
// lose them: one without `appendonly yes`, or with an `allkeys-*` eviction policy.
// Use it in development, or if the host keeps the data safe by other means.
func WithVolatile() Option {
	return func(o *options) { o.volatile = true }
}

// WithClient tells a Hook which client it is added to. If that has
// ContextTimeoutEnabled, the hook leaves timeouts to it, which is quicker.
func WithClient(client redis.UniversalClient) Option {
	return func(o *options) { o.client = client }
}

func setPositive[T int | time.Duration](field *T, value T) {
	if value > 0 {
		*field = value
	}
}
