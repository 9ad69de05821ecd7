//go:build unix

package redisx_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/spillway/spillway/internal/testserver"
	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/redisx"
)

// works reports whether the store can reach Redis for a key that it has not seen.
func works(store *redisx.Store) bool {
	q := quota(policy.TokenBucket, 1, time.Hour)
	q.Key = time.Now().String()
	grant, err := take(store, q)
	return err == nil && grant.OK && store.Health().Err == nil
}

func awaitWorking(t *testing.T, store *redisx.Store) {
	t.Helper()
	eventually(t, "the store works", func() bool { return works(store) })
}

// untiring returns a client that would wait for ever.
func untiring(t *testing.T, addr string) redis.UniversalClient {
	return closing(t, redis.NewClient(&redis.Options{Addr: addr, ReadTimeout: -1, WriteTimeout: -1, PoolTimeout: time.Hour, MaxRetries: 100}))
}

func TestFrozenRedisHoldsNoCallUp(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	store := startStore(t, untiring(t, server.Addr))
	startStore(t, server.Client())
	eventually(t, "both are counted", func() bool { return store.Health().Instances == 2 })
	awaitWorking(t, store)

	check(t, server.Signal(syscall.SIGSTOP))
	eventually(t, "the store fails", func() bool { return !works(store) })
	// Were each of these to wait for the timeout, they would take eight minutes.
	for range 10000 {
		if works(store) {
			t.Fatal("a frozen Redis answered")
		}
	}
	if health := store.Health(); health.Err == nil || health.Instances != 2 {
		t.Errorf("got %+v, want an error and the last count", health)
	}
	check(t, server.Signal(syscall.SIGCONT))
	awaitWorking(t, store)
}

// deafConn cannot time out, like a connection through an SSH tunnel.
type deafConn struct{ net.Conn }

func (deafConn) SetReadDeadline(time.Time) error { return nil }

// Each client here would keep a call for ever, on a connection that is open or on
// a new one.
func TestALoneCallIsReleasedUnderAnyClient(t *testing.T) {
	t.Parallel()
	dial := new(net.Dialer).DialContext
	for name, configure := range map[string]func(o *redis.Options, stall func()){
		"no timeouts": func(*redis.Options, func()) {},
		"no deadlines": func(o *redis.Options, _ func()) {
			o.ReadTimeout = -2
			o.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
				conn, err := dial(ctx, network, addr)
				return deafConn{conn}, err
			}
		},
		"new connections": func(o *redis.Options, _ func()) { o.ConnMaxLifetime = time.Nanosecond },
		"a stuck dialer": func(o *redis.Options, stall func()) {
			o.ConnMaxLifetime = time.Nanosecond
			o.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
				stall()
				return dial(ctx, network, addr)
			}
		},
		"stuck credentials": func(o *redis.Options, stall func()) {
			o.ConnMaxLifetime = time.Nanosecond
			o.CredentialsProvider = func() (user, password string) { stall(); return "", "" }
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testserver.StartRedis(t)
			var stuck sync.RWMutex
			options := &redis.Options{Addr: server.Addr, ReadTimeout: -1, WriteTimeout: -1, DialTimeout: time.Hour, PoolTimeout: time.Hour, MaxRetries: 100}
			configure(options, func() { stuck.RLock(); defer stuck.RUnlock() })
			client := closing(t, redis.NewClient(options))
			store := startStore(t, client, redisx.WithTimeout(time.Second))
			awaitWorking(t, store)

			stuck.Lock()
			defer stuck.Unlock()
			check(t, server.Signal(syscall.SIGSTOP))
			eventually(t, "Redis is frozen", func() bool { return !works(store) })
			eventually(t, "the breaker opens", func() bool { return store.Health().Err != nil })
			if client.(*redis.Client).Options().ContextTimeoutEnabled {
				t.Error("the store changed the options of the user's client")
			}
			check(t, server.Signal(syscall.SIGCONT))
		})
	}
}

func TestEveryWaitingCallIsReleased(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	store := startStore(t, untiring(t, server.Addr))
	awaitWorking(t, store)
	var callers sync.WaitGroup
	for i := range 200 {
		callers.Go(func() {
			q := quota(policy.TokenBucket, 90, time.Second)
			for n := 0; ; n++ {
				q.Key = strconv.Itoa(i%20 + n)
				if _, err := take(store, q); err != nil {
					return
				}
			}
		})
	}
	check(t, server.Signal(syscall.SIGSTOP))
	callers.Wait()
	check(t, server.Signal(syscall.SIGCONT))
	awaitWorking(t, store)
}

func TestRedisDownAtStartThenKilledAndRestarted(t *testing.T) {
	t.Parallel()
	server := testserver.NewRedis(t, "redis-server")
	store := startStore(t, server.Client())
	if health := store.Health(); works(store) || health.Err == nil || health.Instances != 0 {
		t.Errorf("got %+v with no Redis", health)
	}
	server.Start()
	awaitWorking(t, store)
	server.Stop()
	if works(store) {
		t.Error("a dead Redis answered")
	}
	server.Start()
	awaitWorking(t, store)
}

func TestCountOutlivesAnEmptiedRedis(t *testing.T) {
	t.Parallel()
	client := testserver.StartRedis(t).Client()
	store, stop := startStore(t, client, patient), redisx.NewStore(client, patient).Start("shop")
	eventually(t, "both are counted", func() bool { return store.Health().Instances == 2 })
	stop()
	check(t, client.FlushAll(t.Context()).Err())
	eventually(t, "it checks in again", func() bool { return client.DBSize(t.Context()).Val() == 1 })
	if got := store.Health().Instances; got != 2 {
		t.Errorf("counted %d at the first reading, want 2 still", got)
	}
}

func TestRedisThatCannotWriteIsAway(t *testing.T) {
	t.Parallel()
	client := testserver.StartRedis(t).Client()
	store := startStore(t, client, patient)
	check(t, client.ConfigSet(t.Context(), "maxmemory", "1").Err())
	if works(store) || !redis.IsOOMError(store.Health().Err) {
		t.Errorf("got %v, want Redis's own error", store.Health().Err)
	}
	check(t, client.ConfigSet(t.Context(), "maxmemory", "0").Err())
	awaitWorking(t, store)
}

func TestForgottenScriptsAreNoOutage(t *testing.T) {
	t.Parallel()
	client := testserver.StartRedis(t).Client()
	store := startStore(t, client, patient)
	for round := range 3 {
		check(t, client.ScriptFlush(t.Context()).Err())
		var callers sync.WaitGroup
		for i := range 50 {
			callers.Go(func() {
				q := quota(algorithms[i%2], 3, time.Hour)
				q.Key = strconv.Itoa(i)
				if admitted(t, store, q, 1) != 1 {
					t.Errorf("round %d: key %d was charged twice", round, i)
				}
			})
		}
		callers.Wait()
	}
}

var chargePattern = regexp.MustCompile(`:bucket:|:calls`)

// lossyConn drops the connection in place of a reply, once Redis has run the
// command: the error after which a client cannot know whether it ran.
type lossyConn struct {
	net.Conn
	lose            *atomic.Bool
	doomed, dropped bool
}

func (c *lossyConn) Write(p []byte) (int, error) {
	c.doomed = chargePattern.Match(p) && c.lose.CompareAndSwap(true, false)
	return c.Conn.Write(p)
}

func (c *lossyConn) Read(p []byte) (int, error) {
	if c.dropped {
		return 0, io.EOF
	}
	n, err := c.Conn.Read(p)
	c.dropped = c.doomed && err == nil
	if c.dropped {
		return 0, io.EOF
	}
	return n, err
}

func TestLostReplyIsNotChargedTwice(t *testing.T) {
	t.Parallel()
	for kind, connect := range map[string]func(*testing.T, *redis.UniversalOptions){
		"single": func(t *testing.T, o *redis.UniversalOptions) { o.Addrs = []string{testserver.StartRedis(t).Addr} },
		"cluster": func(t *testing.T, o *redis.UniversalOptions) {
			o.Addrs, o.IsClusterMode = []string{testserver.StartRedisCluster(t)[0].Addr}, true
		},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			var lose atomic.Bool
			options := &redis.UniversalOptions{MaxRetries: 5, Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
				conn, err := new(net.Dialer).DialContext(ctx, network, addr)
				if err != nil {
					return nil, err
				}
				return &lossyConn{Conn: conn, lose: &lose}, nil
			}}
			connect(t, options)
			client := closing(t, redis.NewUniversalClient(options))

			store, q := startStore(t, client, patient), quota(policy.TokenBucket, 5, time.Hour)
			admitted(t, store, q, 1)
			lose.Store(true)
			if _, err := take(store, q); !errors.Is(err, io.EOF) {
				t.Fatalf("got %v, want the lost reply reported", err)
			}
			awaitWorking(t, store)
			if got := admitted(t, store, q, 5); got != 3 {
				t.Errorf("%d tokens are left after two calls, want 3", got)
			}

			spool := newSpool(client, patient)
			enqueue(t, spool, "first")
			lose.Store(true)
			if err := spool.Enqueue(t.Context(), call("second"), 10); err == nil || length(spool).Waiting != 2 {
				t.Errorf("got %v and %+v, want an error and two calls stored", err, length(spool))
			}
		})
	}
}

func TestClusterSpreadsKeysAndNoticesOneFrozenNode(t *testing.T) {
	t.Parallel()
	nodes := testserver.StartRedisCluster(t)
	store := startStore(t, clusterClient(t, nodes), redisx.WithTimeout(500*time.Millisecond))
	for i := range 90 {
		q := quota(policy.TokenBucket, 1, time.Hour)
		q.Key = "{one slot}" + strconv.Itoa(i)
		eventually(t, "the key is charged", func() bool { _, err := take(store, q); return err == nil })
	}
	var victim *testserver.Redis
	for _, node := range nodes {
		if keys := must(node.Client().Keys(t.Context(), "*bucket*").Result()); len(keys) < 15 {
			t.Errorf("a node holds %d of 90 keys", len(keys))
		}
		if len(must(node.Client().Keys(t.Context(), "*instances*").Result())) == 0 {
			victim = node
		}
	}

	check(t, victim.Signal(syscall.SIGSTOP))
	eventually(t, "a key falls on the frozen node", func() bool { return !works(store) })
	for range 200 {
		time.Sleep(10 * time.Millisecond)
		if store.Health().Err == nil {
			t.Fatal("the store took another node's answer for a recovery")
		}
	}
	check(t, victim.Signal(syscall.SIGCONT))
	awaitWorking(t, store)
}

// keyOnEachNode returns, for each node, a quota that is kept there.
func keyOnEachNode(t *testing.T, store *redisx.Store, nodes []*testserver.Redis) []policy.Quota {
	quotas := make([]policy.Quota, len(nodes))
	for i, node := range nodes {
		client := node.Client()
		held := func() int { return len(must(client.Keys(t.Context(), "*bucket*").Result())) }
		before := held()
		eventually(t, "a key falls on the node", func() bool {
			quotas[i] = quota(policy.TokenBucket, 100_000, 24*time.Hour)
			quotas[i].Key = time.Now().String()
			_, err := take(store, quotas[i])
			return err == nil && held() > before
		})
	}
	return quotas
}

func TestOnlyTheKeysOfALostNodeFallBack(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*testserver.Redis) (restore func()){
		"frozen": func(node *testserver.Redis) func() {
			check(t, node.Signal(syscall.SIGSTOP))
			return func() { check(t, node.Signal(syscall.SIGCONT)) }
		},
		"killed": func(node *testserver.Redis) func() {
			node.Stop()
			return func() { node.Start() }
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			nodes := testserver.StartRedisCluster(t)
			store := startStore(t, clusterClient(t, nodes), redisx.WithTimeout(time.Second))
			quotas := keyOnEachNode(t, store, nodes)
			// Each node is lost in turn, so one of them holds the count of instances.
			for lost, node := range nodes {
				restore := lose(node)
				for range 30 {
					for i, q := range quotas {
						if grant, err := take(store, q); (err != nil) != (i == lost) || grant.OK != (i != lost) {
							t.Fatalf("with node %d lost, a key of node %d got %+v, %v", lost, i, grant, err)
						}
					}
					time.Sleep(50 * time.Millisecond)
				}
				if health := store.Health(); !strings.Contains(fmt.Sprint(health.Err), node.Addr) || health.Instances != 1 {
					t.Errorf("got %+v, want the node named and the last count", health)
				}
				restore()
				eventually(t, "the node is back", func() bool { return store.Health().Err == nil })
			}
		})
	}
}

func TestAnInstanceStartsWithANodeLost(t *testing.T) {
	t.Parallel()
	nodes := testserver.StartRedisCluster(t)
	first := redisx.NewStore(clusterClient(t, nodes), patient)
	stop := first.Start("shop")
	quotas := keyOnEachNode(t, first, nodes)
	lost := slices.IndexFunc(nodes, func(n *testserver.Redis) bool {
		return len(must(n.Client().Keys(t.Context(), "*instances*").Result())) > 0
	})
	stop()
	nodes[lost].Stop()
	alive := (lost + 1) % len(nodes)
	store := startStore(t, clusterClient(t, nodes[alive:]), redisx.WithTimeout(time.Second))
	eventually(t, "a key of a live node is charged", func() bool { _, err := take(store, quotas[alive]); return err == nil })
	if _, err := take(store, quotas[lost]); err == nil {
		t.Error("a dead node answered")
	}
}

func TestClusterFailoverIsFollowed(t *testing.T) {
	t.Parallel()
	nodes := testserver.StartRedisCluster(t)
	// Each gets a client that would never look at the cluster again by itself.
	connect := func() redis.UniversalClient {
		return closing(t, redis.NewClusterClient(&redis.ClusterOptions{
			Addrs: []string{nodes[0].Addr}, ClusterStateReloadInterval: time.Hour,
		}))
	}
	spool := newSpool(connect(), quiet)
	eventually(t, "a call is stored", func() bool { return spool.Enqueue(t.Context(), call("before"), 1000) == nil })
	master := nodes[slices.IndexFunc(nodes, func(n *testserver.Redis) bool { return n.Client().DBSize(t.Context()).Val() > 0 })]
	replica := testserver.AddRedisReplica(t, nodes, master)
	store := startStore(t, connect(), redisx.WithTimeout(time.Second))

	master.Stop()
	eventually(t, "a key falls on the dead node", func() bool { return !works(store) })
	check(t, replica.Client().Do(t.Context(), "cluster", "failover", "takeover").Err())
	awaitWorking(t, store)
	eventually(t, "a call is stored again", func() bool { return spool.Enqueue(t.Context(), call("after"), 1000) == nil })
	awaitLength(t, spool, 2, 0)
}

func TestSentinelFailoverKeepsLimitsAndQueues(t *testing.T) {
	t.Parallel()
	servers := testserver.StartRedisSentinel(t)
	client := sentinelClient(t, servers)
	store, spool := startStore(t, client, redisx.WithTimeout(time.Second)), newSpool(client, quiet)
	awaitWorking(t, store)
	q := quota(policy.SlidingWindow, 5, time.Hour)
	admitted(t, store, q, 3)
	enqueue(t, spool, "before")
	replica := newSpool(servers.Replica.Client(), patient)
	eventually(t, "the replica has caught up", func() bool { return length(replica).Waiting == 1 })

	servers.Master.Stop()
	if works(store) {
		t.Error("a dead master answered")
	}
	delivered := collect(t, spool)
	awaitWorking(t, store)
	if got := admitted(t, store, q, 5); got != 2 {
		t.Errorf("granted %d on the new master, want 2", got)
	}
	if got := <-delivered; got.Key != "before" {
		t.Errorf("delivered %+v", got)
	}
}

func TestEnqueueIsBoundedWhileRedisIsFrozen(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	client := untiring(t, server.Addr)
	enqueue(t, newSpool(client, patient), "first")
	check(t, server.Signal(syscall.SIGSTOP))
	eventually(t, "Enqueue gives up", func() bool {
		return newSpool(client).Enqueue(t.Context(), call("frozen"), 1000) != nil
	})
}
