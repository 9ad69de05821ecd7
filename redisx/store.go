package redisx

import (
	"context"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/redisx/internal/lease"
	"github.com/spillway/spillway/redisx/internal/ledger"
	"github.com/spillway/spillway/redisx/internal/script"
)

const (
	checkEvery = time.Second
	probeEvery = 250 * time.Millisecond
)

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
	ledger *ledger.Ledger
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
		return policy.Grant{}, ledger.ErrStopped
	}
	if err := in.ledger.Away(&q); err != nil {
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
		return policy.StoreHealth{Err: ledger.ErrStopped, Instances: int(s.lastCount.Load())}
	}
	return policy.StoreHealth{Err: in.ledger.Err(), Instances: in.ledger.Instances()}
}

// Start implements policy.Store. It waits briefly for a first answer, so that
// the first calls find a connection open. Engines that share a store count as
// one instance, of the first one's service. With no service, it shares limits
// only with programs of the same main package.
func (s *Store) Start(service string) (stop func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.users++
	if s.users == 1 {
		s.running.Store(s.start(service))
	}
	return sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.users--
		if s.users == 0 {
			s.lastCount.Store(int64(s.running.Load().ledger.Instances()))
			s.running.Swap(nil).stop()
		}
	})
}

func (s *Store) start(service string) *instance {
	ctx, cancel := context.WithCancel(context.Background())
	settings := ledger.Settings{Prefix: s.options.prefix, Secret: s.options.secret, Timeout: s.options.timeout, Service: service}
	if service == "" {
		settings.Program = mainPackage()
	}
	in := &instance{ledger: ledger.New(s.client, settings), cancel: cancel}
	in.leases = lease.NewTable(in.ledger)
	in.ledger.Check(ctx)
	in.done.Go(func() { in.tend(ctx) })
	return in
}

// tend checks in every second, and more often during an outage or just after
// the start, when the instances started alongside are still arriving.
func (in *instance) tend(ctx context.Context) {
	for pause := probeEvery / 4; script.Sleep(ctx, pause); {
		in.ledger.Check(ctx)
		in.leases.Sweep()
		pause = min(2*pause, checkEvery)
		if in.ledger.Err() != nil {
			pause = probeEvery
		}
	}
}

func (in *instance) stop() {
	in.cancel()
	in.done.Wait()
	in.leases.Release()
	in.ledger.Close()
}

// mainPackage names this program. One that was built from a list of files has
// no import path, and goes by the name of its executable.
func mainPackage() string {
	info, ok := debug.ReadBuildInfo()
	if !ok || info.Path == "" || info.Path == "command-line-arguments" {
		return filepath.Base(os.Args[0])
	}
	return info.Path
}
