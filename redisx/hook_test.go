package redisx_test

import (
	"context"
	"errors"
	"fmt"
	"net"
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

// hooked adds a hook to a client, under a rule with these settings.
func hooked(t *testing.T, client redis.UniversalClient, settings string, opts ...redisx.Option) *policy.Engine {
	engine := newEngine(t, "outbound: {rules: [{func: cache, "+settings+"}]}")
	client.AddHook(redisx.Hook(engine, "cache", opts...))
	return engine
}

func cacheRoute(engine *policy.Engine) policy.RouteStatus { return engine.Status().Routes[0] }

// tour runs commands of many types, and describes their results.
func tour(ctx context.Context, c redis.UniversalClient) string {
	word := "pointed"
	if cluster, ok := c.(*redis.ClusterClient); ok {
		_ = cluster.ForEachMaster(ctx, func(ctx context.Context, node *redis.Client) error { return node.FlushAll(ctx).Err() })
	}
	results := []any{
		c.FlushAll(ctx), c.Ping(ctx), c.Get(ctx, "absent"), c.Set(ctx, "{k}a", []byte("1"), time.Hour), c.Set(ctx, "{k}b", &word, 0),
		c.Set(ctx, "other", net.IPv4(127, 0, 0, 1), 0), c.Incr(ctx, "{k}a"), c.Incr(ctx, "{k}b"), c.IncrByFloat(ctx, "{k}a", 0.5),
		c.MGet(ctx, "{k}a", "{k}b", "{k}c"), c.MGet(ctx, "{k}a", "other"), c.Exists(ctx, "{k}a", "other"), c.DBSize(ctx), c.Keys(ctx, "none*"),
		c.SetNX(ctx, "{k}a", 1, 0), c.TTL(ctx, "{k}b"), c.HSet(ctx, "h", "f", 1), c.HGetAll(ctx, "h"), c.HScan(ctx, "h", 0, "", 0),
		c.ZAdd(ctx, "z", redis.Z{Score: 1, Member: "m"}), c.ZPopMin(ctx, "z"), c.XAdd(ctx, &redis.XAddArgs{Stream: "s", ID: "1-1", Values: []string{"a", "b"}}),
		c.XRead(ctx, &redis.XReadArgs{Streams: []string{"s", "0"}, Block: -1}), c.Do(ctx, "get", "{k}b"), c.ScriptExists(ctx, strings.Repeat("0", 40)),
		c.GeoAdd(ctx, "g", &redis.GeoLocation{Name: "n", Longitude: 1, Latitude: 2}), c.GeoPos(ctx, "g", "n").Val()[0].Latitude,
		redis.NewScript("return redis.call('GET', KEYS[1])").Run(ctx, c, []string{"{k}b"}).Val(),
	}
	fill := func(p redis.Pipeliner) error {
		p.Get(ctx, "{k}absent")
		p.RPush(ctx, "{k}l", 1, 2)
		p.Incr(ctx, "{k}l")
		p.LRange(ctx, "{k}l", 0, -1)
		return nil
	}
	results = append(results, fmt.Sprint(c.Pipelined(ctx, fill)), fmt.Sprint(c.TxPipelined(ctx, fill)),
		c.Watch(ctx, func(tx *redis.Tx) error {
			c.Del(ctx, "{k}a")
			_, err := tx.TxPipelined(ctx, fill)
			return err
		}, "{k}a"))
	for i := range 30 {
		c.Set(ctx, fmt.Sprint("page", i), i, 0)
	}
	scanned := map[string]bool{}
	for page := range c.Scan(ctx, 0, "page*", 2).Iterator().Vals(ctx) {
		scanned[page] = true
	}
	results = append(results, scanned, c.ScriptLoad(ctx, "return 1"))
	var text strings.Builder
	for _, result := range results {
		fmt.Fprintln(&text, result)
	}
	return text.String()
}

func TestHookChangesNoResult(t *testing.T) {
	t.Parallel()
	server, nodes := testserver.StartRedis(t), testserver.StartRedisCluster(t)
	for kind, connect := range map[string]func() redis.UniversalClient{
		"single":  func() redis.UniversalClient { return server.Client() },
		"cluster": func() redis.UniversalClient { return clusterClient(t, nodes) },
	} {
		want := tour(t.Context(), connect())
		for _, settings := range []string{"priority: normal", "timeout: 1m", "hedge: {after: 1ms}", "bulkhead: {max: 1}"} {
			client := connect()
			engine := hooked(t, client, settings)
			if got := tour(t.Context(), client); got != want {
				t.Errorf("%s, %s: got\n%s\nwant\n%s", kind, settings, got, want)
			}
			for range 50 {
				client.Get(t.Context(), "absent")
				client.Incr(t.Context(), "h")
			}
			if route := cacheRoute(engine); route.Breaker != policy.StateClosed || len(route.Rejects) > 0 {
				t.Errorf("%s, %s: a healthy Redis has %+v", kind, settings, route)
			}
		}
	}
}

func TestHookLosesNoResultOfAnAutoPipeline(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), testserver.StartRedis(t)
	for _, fullDuplex := range []bool{false, true} {
		client := server.Client()
		hooked(t, client, "timeout: 1m")
		auto := must(client.AutoPipelineWithOptions(&redis.AutoPipelineOptions{FullDuplex: fullDuplex}))
		var callers sync.WaitGroup
		for i := range 20 {
			callers.Go(func() {
				key := fmt.Sprint(fullDuplex, i)
				if set, get := auto.Set(ctx, key, key, 0), auto.Get(ctx, key); set.Val() != "OK" || get.Val() != key {
					t.Errorf("got %v and %v", set, get)
				}
			})
		}
		callers.Wait()
		check(t, auto.Close())
	}
}

func TestHookHoldsItsTimeoutAgainstAFrozenRedis(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]redis.Options{
		"a client that waits":  {ReadTimeout: time.Hour},
		"one with no deadline": {ReadTimeout: -2, ContextTimeoutEnabled: true},
		"one that heeds it":    {ReadTimeout: time.Hour, ContextTimeoutEnabled: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, server := t.Context(), testserver.StartRedis(t)
			options.Addr = server.Addr
			client := closing(t, redis.NewClient(&options))
			check(t, client.Set(ctx, "k", "v", 0).Err())
			hooked(t, client, "timeout: 50ms, breaker: off", redisx.WithClient(client))
			check(t, server.Signal(syscall.SIGSTOP))
			eventually(t, "Redis is frozen", func() bool { return client.Get(ctx, "k").Err() != nil })

			buffer := []byte("sent")
			get, set := client.Get(ctx, "k"), client.Set(ctx, "late", buffer, 0)
			copy(buffer, "used")
			piped, err := client.Pipelined(ctx, func(p redis.Pipeliner) error { p.Get(ctx, "k"); p.Get(ctx, "k"); return nil })
			for _, err := range []error{get.Err(), set.Err(), err, piped[1].Err()} {
				if !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, policy.ErrRejected) {
					t.Errorf("got %v, want a timeout", err)
				}
			}
			check(t, server.Signal(syscall.SIGCONT))
			eventually(t, "Redis answers", func() bool { return client.Get(ctx, "k").Val() == "v" })
			if get.Val() != "" || server.Client().Get(ctx, "late").Val() == "used" {
				t.Error("a call that had returned went on using its caller's memory")
			}
		})
	}
}

// forgetfulConn loses the reply to any command that names the key "lost".
type forgetfulConn struct {
	net.Conn
	sent *atomic.Int64
}

func (c forgetfulConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if strings.Contains(string(p), "lost") {
		c.sent.Add(1)
		_, _ = c.Read(make([]byte, 1))
		_ = c.Conn.(*net.TCPConn).CloseRead()
		_, _ = c.Read(make([]byte, 1024))
	}
	return n, err
}

func TestHookRetriesOnlyReads(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), testserver.StartRedis(t)
	for name, test := range map[string]struct {
		send func(redis.Pipeliner)
		lone []any
		want int64
	}{
		"a read":               {lone: []any{"get", "lost"}, want: 3},
		"a write":              {lone: []any{"incr", "lost"}, want: 1},
		"a script":             {lone: []any{"eval", "return 1", 1, "lost"}, want: 1},
		"a pipeline of reads":  {send: func(p redis.Pipeliner) { p.Get(ctx, "lost"); p.TTL(ctx, "a") }, want: 3},
		"one that has a write": {send: func(p redis.Pipeliner) { p.Get(ctx, "lost"); p.ZPopMin(ctx, "z") }, want: 1},
	} {
		var sent atomic.Int64
		client := closing(t, redis.NewClient(&redis.Options{Addr: server.Addr, Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			return forgetfulConn{conn, &sent}, err
		}}))
		hooked(t, client, "retry: {attempts: 3, budget: off}, breaker: off")
		var err error
		if test.lone != nil {
			err = client.Do(ctx, test.lone...).Err()
		} else {
			_, err = client.Pipelined(ctx, func(p redis.Pipeliner) error { test.send(p); return nil })
		}
		if err == nil || sent.Load() != test.want {
			t.Errorf("%s was sent %d times, want %d; error: %v", name, sent.Load(), test.want, err)
		}
	}
}

func TestHookCutsOffAKilledRedisAndReturns(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), testserver.StartRedis(t)
	client := closing(t, redis.NewClient(&redis.Options{Addr: server.Addr, DialerRetries: 1}))
	hooked(t, client, "retry: off")
	check(t, client.Set(ctx, "k", "v", 0).Err())
	server.Stop()
	eventually(t, "calls are refused", func() bool { return errors.Is(client.Get(ctx, "k").Err(), policy.ErrRejected) })
	server.Start()
	eventually(t, "calls pass again", func() bool { return errors.Is(client.Get(ctx, "k").Err(), redis.Nil) })
}

func TestHookFollowsAClusterFailover(t *testing.T) {
	t.Parallel()
	ctx, nodes := t.Context(), testserver.StartRedisCluster(t)
	client := closing(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{nodes[0].Addr}, ClusterStateReloadInterval: time.Hour}))
	hooked(t, client, "timeout: 200ms")
	replica := testserver.AddRedisReplica(t, nodes, nodes[2])
	eventually(t, "a key of the last node is set", func() bool { return client.Set(ctx, "a", 1, 0).Err() == nil })
	if nodes[2].Client().DBSize(ctx).Val() != 1 {
		t.Fatal("the key is on another node")
	}
	nodes[2].Stop()
	check(t, replica.Client().Do(ctx, "cluster", "failover", "takeover").Err())
	eventually(t, "it is set on the replica", func() bool { return client.Set(ctx, "a", 2, 0).Err() == nil })
}

func TestHookLeavesBlockingCommandsAndTheStoreAlone(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), testserver.StartRedis(t)
	client, other := server.Client(), server.Client()
	hooked(t, client, "timeout: 1ms, breaker: {force: open}")
	piped, err := client.Pipelined(ctx, func(p redis.Pipeliner) error { p.Get(ctx, "a"); p.Incr(ctx, "b"); return nil })
	if !errors.Is(err, policy.ErrRejected) || !errors.Is(piped[1].Err(), policy.ErrRejected) {
		t.Errorf("got %v and %v, want rejections", err, piped)
	}

	subscription := client.Subscribe(ctx, "news")
	defer subscription.Close()
	must(subscription.Receive(ctx))
	var blocked sync.WaitGroup
	for _, wait := range []func() error{
		func() error { return client.BLPop(ctx, 0, "list").Err() },
		func() error { return client.XRead(ctx, &redis.XReadArgs{Streams: []string{"stream", "0"}}).Err() },
		func() error { _, err := subscription.ReceiveMessage(ctx); return err },
	} {
		blocked.Go(func() {
			if err := wait(); err != nil {
				t.Error(err)
			}
		})
	}
	eventually(t, "two are blocked", func() bool { return strings.Contains(other.Info(ctx, "clients").Val(), "blocked_clients:2") })
	other.RPush(ctx, "list", 1)
	other.XAdd(ctx, &redis.XAddArgs{Stream: "stream", Values: []string{"a", "b"}})
	other.Publish(ctx, "news", "hello")
	blocked.Wait()

	awaitWorking(t, startStore(t, client, patient))
	spool := newSpool(client, patient)
	enqueue(t, spool, "a")
	awaitLength(t, spool, 1, 0)
}
