package redisx

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/spillway/spillway/policy"
)

// ErrQueueFull is why Enqueue refuses a call when its queue is at its limit.
// Dead letters count towards that.
var ErrQueueFull = errors.New("the queue is full")

// group names the consumer group of every queue, and its one consumer.
const group = "workers"

// Spool keeps queued calls in Redis Streams until Work has delivered them. An
// acknowledged call outlives a crash of Redis only if that runs with
// `appendonly yes`, `appendfsync always` and `maxmemory-policy noeviction`.
// It is safe for concurrent use.
type Spool struct {
	client  redis.UniversalClient
	options options
}

// NewSpool returns a spool for policy.WithSpool. Redis need not be up yet.
func NewSpool(client redis.UniversalClient, opts ...Option) *Spool {
	return &Spool{client: client, options: newOptions(time.Second, opts)}
}

// Enqueue implements policy.Spool. It refuses a call of more than 16 MiB or
// 1,000 header values. After a timeout the call may be stored all the same.
func (s *Spool) Enqueue(ctx context.Context, call policy.QueuedCall, limit int) error {
	q := s.streams(call.Service, call.Queue)
	r, err := encode(call)
	if err != nil {
		return q.wrap(err)
	}
	reply, err := s.run(ctx, enqueueScript.command(2, r.appendTo([]any{q.calls, q.dead, limit})...))
	switch dead, _ := reply.(int64); {
	case err != nil, dead < 0:
	case dead > 0:
		err = fmt.Errorf("%w: dead letters take %d of its %d places; replay or discard them", ErrQueueFull, dead, limit)
	default:
		err = ErrQueueFull
	}
	return q.wrap(err)
}

// streams names one queue and its keys, which share a slot.
type streams struct{ service, queue, calls, aside, dead string }

func (s *Spool) streams(service, queue string) streams {
	base := s.options.prefix + "queue:{" + url.QueryEscape(service) + ":" + url.QueryEscape(queue) + "}:"
	return streams{service, queue, base + "calls", base + "aside", base + "dead"}
}

func (q streams) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("redisx: queue %q of service %q: %w", q.queue, q.service, err)
}

func (s *Spool) run(ctx context.Context, c *command) (any, error) {
	return run(ctx, s.client, s.options.timeout, c)
}

// do runs a plain command that is safe to repeat.
func (s *Spool) do(ctx context.Context, args ...any) (any, error) {
	return within(ctx, s.options.timeout, func(ctx context.Context) (any, error) {
		return s.client.Do(ctx, args...).Result()
	})
}

// move replaces an entry, atomically, by a record at the end of a stream. It
// reports whether the entry was still there.
func (s *Spool) move(ctx context.Context, from, id, to string, r record) (bool, error) {
	moved, err := s.run(ctx, moveScript.command(2, r.appendTo([]any{from, to, group, id})...))
	return moved == int64(1), err
}

// setAside keeps an entry from every worker for a while, and reports whether it
// was still there.
func (s *Spool) setAside(ctx context.Context, q streams, id string, times int, wait time.Duration) (bool, error) {
	done, err := s.run(ctx, asideScript.command(2, q.calls, q.aside, group, id, times, wait.Milliseconds()))
	return done == int64(1), err
}

// remove deletes an entry, and reports whether it was still there.
func (s *Spool) remove(ctx context.Context, from, id string) (bool, error) {
	removed, err := s.run(ctx, moveScript.command(1, from, group, id))
	return removed == int64(1), err
}
