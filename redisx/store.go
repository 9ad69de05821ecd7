package redisx

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/redisx/internal/lease"
)

var errStopped = errors.New("redisx: the store belongs to no running engine")

// Store holds limits with `scope: cluster` in Redis. A busy key borrows tokens
// in batches, so most calls touch no network; limits under 100 a second are
// exact. While Redis, or a key's node of a Redis Cluster, is slow or away, Take
// fails at once, and the store keeps probing until it is back. It is safe for
// concurrent use.
type Store struct {
	client  redis.UniversalClient
	options options
	running atomic.Pointer[instance]
	// lastCount outlives a stop, so that a server which drains after closing its
	// engine keeps to its share.
	lastCount atomic.Int64

	mu    sync.Mutex
	users int
}

// instance is a Store between Start and its stop.
type instance struct {
	ledger *ledger
	leases *lease.Table
	cancel context.CancelFunc
	done   sync.WaitGroup
}

// NewStore returns a store for policy.WithStore. Redis need not be up yet.
func NewStore(client redis.UniversalClient, opts ...Option) *Store {
	return &Store{client: client, options: newOptions(50*time.Millisecond, opts)}
}

// Take implements policy.Store. Its wait is bounded by the store's timeout and
// not by the context, so that an impatient caller cannot feign an outage.
func (s *Store) Take(_ context.Context, q policy.Quota) (policy.Grant, error) {
	in := s.running.Load()
	if in == nil {
		return policy.Grant{}, errStopped
	}
	if err := in.ledger.away(&q); err != nil {
		return policy.Grant{}, err
	}
	return in.leases.Take(q)
}

// Refund implements policy.Store.
func (s *Store) Refund(q policy.Quota) {
	if in := s.running.Load(); in != nil {
		in.leases.Refund(q)
	}
}

// Health implements policy.Store. Its Err is set while any node is away.
func (s *Store) Health() policy.StoreHealth {
	in := s.running.Load()
	if in == nil {
		return policy.StoreHealth{Err: errStopped, Instances: int(s.lastCount.Load())}
	}
	return policy.StoreHealth{Err: in.ledger.nodes.err(), Instances: in.ledger.Instances()}
}

// Start implements policy.Store. It waits briefly for a first answer, so that
// the first calls find a connection open. Engines that share a store count as
// one instance, of the first one's service.
func (s *Store) Start(service string) (stop func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users++; s.users == 1 {
		s.running.Store(s.start(service))
	}
	return sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.users--; s.users == 0 {
			s.lastCount.Store(s.running.Load().ledger.instances.Load())
			s.running.Swap(nil).stop()
		}
	})
}

func (s *Store) start(service string) *instance {
	ctx, cancel := context.WithCancel(context.Background())
	in := &instance{ledger: newLedger(s.client, s.options, service), cancel: cancel}
	in.leases = lease.NewTable(in.ledger)
	in.ledger.check(ctx)
	in.done.Go(func() { in.tend(ctx) })
	return in
}

// tend checks in every second, and more often during an outage or just after
// the start, when the instances started alongside are still arriving.
func (in *instance) tend(ctx context.Context) {
	for pause := probeEvery / 4; sleep(ctx, pause); {
		in.ledger.check(ctx)
		in.leases.Sweep()
		in.ledger.nodes.dismissIdle()
		if pause = min(2*pause, checkEvery); in.ledger.nodes.err() != nil {
			pause = probeEvery
		}
	}
}

func (in *instance) stop() {
	in.cancel()
	in.done.Wait()
	in.leases.Release()
	in.ledger.close()
}

// sleep reports whether the whole time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
