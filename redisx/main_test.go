package redisx_test

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/spillway/spillway/internal/testserver"
	"github.com/spillway/spillway/redisx"
)

func TestMain(m *testing.M) {
	logging.Disable()
	if addr := os.Getenv(workerRedisVariable); addr != "" {
		runWorkerProcess(addr, os.Getenv(workerTargetVariable))
	}
	goleak.VerifyTestMain(m,
		// A closed client leaves these asleep for a while.
		goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"),
		goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).dialConn"),
	)
}

// patient keeps a busy test machine from passing for an outage.
var patient = redisx.WithTimeout(20 * time.Second)

// eventually waits until a condition holds.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func closing(t *testing.T, client redis.UniversalClient) redis.UniversalClient {
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func clusterClient(t *testing.T, nodes []*testserver.Redis) redis.UniversalClient {
	return closing(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{nodes[0].Addr}}))
}

func sentinelClient(t *testing.T, s testserver.RedisSentinel) redis.UniversalClient {
	return closing(t, redis.NewFailoverClient(&redis.FailoverOptions{MasterName: s.Name, SentinelAddrs: []string{s.Addr}}))
}

// onEveryServer runs tests side by side on each kind of server. They share it,
// so each is given a prefix of its own.
func onEveryServer(t *testing.T, tests map[string]func(*testing.T, redis.UniversalClient, redisx.Option)) {
	t.Parallel()
	for kind, connect := range map[string]func(*testing.T) redis.UniversalClient{
		"redis": func(t *testing.T) redis.UniversalClient { return testserver.StartRedis(t).Client() },
		"valkey over RESP2": func(t *testing.T) redis.UniversalClient {
			addr := testserver.NewRedis(t, "valkey-server").Start().Addr
			return closing(t, redis.NewClient(&redis.Options{Addr: addr, Protocol: 2}))
		},
		"cluster": func(t *testing.T) redis.UniversalClient { return clusterClient(t, testserver.StartRedisCluster(t)) },
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			client := connect(t)
			for name, test := range tests {
				t.Run(name, func(t *testing.T) {
					t.Parallel()
					test(t, client, redisx.WithPrefix("["+name+"]*"))
				})
			}
		})
	}
}

// dump returns everything that a server holds, as text.
func dump(client *redis.Client) (all []any) {
	ctx := context.Background()
	for _, key := range must(client.Keys(ctx, "*").Result()) {
		read := map[string][]any{
			"string": {"get", key}, "zset": {"zrange", key, 0, -1}, "stream": {"xrange", key, "-", "+"}, "none": {"ping"},
		}[client.Type(ctx, key).Val()]
		all = append(all, key, client.Do(ctx, read...).Val())
	}
	return all
}
