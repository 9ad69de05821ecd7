package redisx

import (
	"context"
	"time"

	"github.com/puzpuzpuz/xsync/v4"
	"github.com/redis/go-redis/v9"

	"github.com/spillway/spillway/backend"
	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/redisx/internal/queue"
)

var (
	// ErrQueueFull is why Enqueue refuses a call when its queue is at its limit.
	// Dead letters count towards that.
	ErrQueueFull = queue.ErrFull
	// ErrVolatile is why Enqueue refuses a call when Redis is known to be able to
	// lose it. See WithVolatile.
	ErrVolatile = queue.ErrVolatile
)

// Spool keeps queued calls in Redis Streams until Work has delivered them, in
// order for each resource. It needs a Redis that runs with `appendonly yes` and
// evicts no keys; with `appendfsync always`, calls outlive a power cut too. It
// is safe for concurrent use.
type Spool struct {
	client  redis.UniversalClient
	options options
	// inUse holds the queues that an engine or a worker has named.
	inUse *xsync.Map[queueName, *queue.Queue]
}

var _ backend.OrderedSpool = (*Spool)(nil)

type queueName struct{ service, queue string }

// NewSpool returns a spool for policy.WithSpool. Redis need not be up yet.
func NewSpool(client redis.UniversalClient, opts ...Option) *Spool {
	return &Spool{client: client, options: newOptions(time.Second, opts), inUse: xsync.NewMap[queueName, *queue.Queue]()}
}

// Enqueue implements policy.Spool. It refuses a call of more than 16 MiB or
// 1,000 header values. If Redis's answer is lost, the call may be stored all the same.
func (s *Spool) Enqueue(ctx context.Context, call policy.QueuedCall, limit int) error {
	return s.use(call.Service, call.Queue).Enqueue(ctx, call, limit)
}

// Holds implements backend.OrderedSpool. While Redis is away it answers at once
// from the last Check: with an error if the resource had calls queued then, and
// otherwise with false.
func (s *Spool) Holds(ctx context.Context, service, queue, order string) (bool, error) {
	return s.use(service, queue).Holds(ctx, order)
}

// Check implements backend.OrderedSpool.
func (s *Spool) Check(ctx context.Context, service, queue string) error {
	return s.use(service, queue).Check(ctx)
}

// Work replays the calls of one queue until ctx ends, and returns once those
// under way have ended too. It outlasts outages of Redis and of the dependency.
// Any number of workers may share a queue.
//
// Each call is delivered at least once. Those with the same Order go one at a
// time, oldest first. One that fails slows the calls to its dependency, or with
// policy.ErrSetAside waits by itself. One that is undeliverable, expired or
// unreadable becomes a dead letter, as does one whose replay panics, and those
// behind it go on.
func (s *Spool) Work(ctx context.Context, service, name string, replay policy.Replayer) {
	if replay == nil {
		panic("redisx: Work needs a policy.Replayer")
	}
	worker := queue.Worker{
		Queue:       s.use(service, name),
		Replay:      replay,
		Log:         s.options.logger.With("service", service, "queue", name),
		Concurrency: s.options.concurrency,
		ClaimFor:    s.options.claimAfter,
	}
	worker.Run(ctx)
}

// use returns a queue, with what is remembered of it.
func (s *Spool) use(service, name string) *queue.Queue {
	q, _ := s.inUse.LoadOrCompute(queueName{service, name}, func() (*queue.Queue, bool) { return s.open(service, name), false })
	return q
}

// open returns a queue that is forgotten afterwards.
func (s *Spool) open(service, name string) *queue.Queue {
	settings := queue.Settings{Prefix: s.options.prefix, Timeout: s.options.timeout, Volatile: s.options.volatile}
	return queue.New(s.client, settings, service, name)
}
