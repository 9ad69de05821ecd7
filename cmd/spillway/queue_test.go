package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/spillway/spillway/internal/testserver"
	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/redisx"
)

// buryCalls makes a dead letter of each key in the queue shop/points.
func buryCalls(t *testing.T, client redis.UniversalClient, keys ...string) {
	t.Helper()
	defer client.Close()
	spool := redisx.NewSpool(client, redisx.WithTimeout(time.Minute), redisx.WithConcurrency(1), redisx.WithVolatile(),
		redisx.WithLogger(slog.New(slog.DiscardHandler)))
	ctx, cancel := context.WithCancel(t.Context())
	var worker sync.WaitGroup
	defer worker.Wait()
	defer cancel()
	worker.Go(func() {
		spool.Work(ctx, "shop", "points", func(context.Context, policy.QueuedCall) error {
			return fmt.Errorf("%w: status 422", policy.ErrUndeliverable)
		})
	})
	for i, key := range keys {
		call := policy.QueuedCall{
			Service: "shop", Queue: "points", Key: key, Protocol: policy.HTTP,
			Method: "POST", Target: "http://loyalty.example/points?user=alice", Body: []byte("40"),
		}
		if err := spool.Enqueue(t.Context(), call, 10); err != nil {
			t.Fatal(err)
		}
		awaitDead(t, spool, i+1) // Calls with no Order are replayed in any order.
	}
}

func awaitDead(t *testing.T, spool *redisx.Spool, want int) {
	t.Helper()
	for end := time.Now().Add(time.Minute); time.Now().Before(end); time.Sleep(5 * time.Millisecond) {
		if status, err := spool.Status(t.Context(), "shop", "points"); err == nil && status.Dead == want {
			return
		}
	}
	t.Fatalf("there are not %d dead letters", want)
}

func TestQueueListsReplaysAndDiscards(t *testing.T) {
	server := testserver.StartRedis(t)
	buryCalls(t, server.Client(), "order-1", "order-2\x1b[2J", "order-3")
	t.Setenv("SPILLWAY_REDIS", "redis://"+server.Addr)
	expect := func(status int, want string, args ...string) result {
		t.Helper()
		got := spillway(t, append([]string{"queue"}, args...)...)
		if text := strings.Join(strings.Fields(got.stdout+got.stderr), " "); got.status != status || !strings.Contains(text, want) {
			t.Errorf("%q: got %+v, want status %d and %q", args, got, status, want)
		}
		return got
	}

	expect(exitFine, "shop points 0 3", "status")
	text := expect(exitFine, "1 POST http://loyalty.example/points order-1 ", "list", "shop", "points").stdout
	if strings.Contains(text, "\x1b") || !strings.Contains(text, "status 422") {
		t.Errorf("listed %q", text)
	}
	var letters []deadLetterReport
	listed := expect(exitFine, "raise --limit", "list", "shop", "points", "--json", "--limit=2").stdout
	if err := json.Unmarshal([]byte(listed), &letters); err != nil || len(letters) != 2 || string(letters[0].Body) != "40" {
		t.Fatalf("got %s, %v", listed, err)
	}

	expect(exitUsage, `no queue "pionts"`, "list", "shop", "pionts")
	expect(exitUsage, "or --all", "discard", "shop", "points")
	expect(exitUsage, "or --all", "discard", "shop", "points", letters[0].ID, "--all")
	expect(exitFine, "1 of 1 discarded", "discard", "shop", "points", letters[0].ID)
	expect(exitUsage, "no such dead letter", "replay", "shop", "points", letters[0].ID)
	expect(exitFine, "2 of 2 replayed", "replay", "shop", "points", "--all")
	expect(exitFine, `"waiting": 2, "dead": 0`, "status", "--json")
	expect(exitFine, "No dead letters", "list", "shop", "points")
	expect(exitFine, "No queue", "status", "--prefix=other:")
}

func TestQueueReachesClusterAndSentinel(t *testing.T) {
	node, sentinel := testserver.StartRedisCluster(t)[0], testserver.StartRedisSentinel(t)
	buryCalls(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{node.Addr}}), "order-1")
	buryCalls(t, sentinel.Master.Client(), "order-1")
	for _, flags := range [][]string{
		{"--redis=redis://" + node.Addr, "--cluster"},
		{"--redis=redis://" + sentinel.Addr + "?master_name=" + sentinel.Name},
	} {
		got := spillway(t, append([]string{"queue", "list", "shop", "points"}, flags...)...)
		if got.status != exitFine || !strings.Contains(got.stdout, "order-1") {
			t.Errorf("%q: got %+v", flags, got)
		}
	}
	// One node's keys would pass for all of them.
	if got := spillway(t, "queue", "status", "--redis=redis://"+node.Addr); got.status != exitUsage || !strings.Contains(got.stderr, "--cluster") {
		t.Errorf("without --cluster: got %+v", got)
	}
}

func TestQueueWithBadRedis(t *testing.T) {
	addr := testserver.FreeAddr(t)
	for address, want := range map[string]string{
		addr:                                 "want a URL",
		"redis://u:hunter2@" + addr + "port": "want a URL",
		"http://u:hunter2@" + addr:           "scheme",
		"redis://u:hunter2@" + addr:          "refused",
	} {
		got := spillway(t, "queue", "status", "--redis", address)
		if got.status != exitUsage || !strings.Contains(got.stderr, want) || strings.Contains(got.stderr, "hunter2") {
			t.Errorf("%s: got %+v, want %q", address, got, want)
		}
	}
}
