package redisx_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/spillway/spillway/internal/testserver"
	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/redisx"
)

func enqueueInOrder(t *testing.T, spool *redisx.Spool, order string, keys ...string) {
	t.Helper()
	for _, key := range keys {
		c := call(key)
		c.Order = order
		check(t, spool.Enqueue(t.Context(), c, 1000))
	}
}

func holds(t *testing.T, spool *redisx.Spool, order string) bool {
	t.Helper()
	held, err := spool.Holds(t.Context(), "shop", "points", order)
	check(t, err)
	return held
}

// keysOf waits for so many calls.
func keysOf(delivered <-chan policy.QueuedCall, calls int) (keys []string) {
	for range calls {
		keys = append(keys, (<-delivered).Key)
	}
	return keys
}

func testOrder(t *testing.T, spool *redisx.Spool) {
	const resources, writes = 10, 12
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(1, 2))
	failures := map[string]error{}
	for r := range resources {
		failures[fmt.Sprint(r, " ", random.IntN(writes))] = errAway
		failures[fmt.Sprint(r, " ", random.IntN(writes))] = policy.ErrSetAside
	}
	applied, busy := map[string]int{}, map[string]bool{}
	for range 3 {
		work(t, spool, func(_ context.Context, call policy.QueuedCall) error {
			mu.Lock()
			if busy[call.Order] || call.Key != strconv.Itoa(applied[call.Order]) {
				t.Errorf("resource %s has had %d writes, and got number %s; busy: %v", call.Order, applied[call.Order], call.Key, busy[call.Order])
			}
			busy[call.Order] = true
			mu.Unlock()
			time.Sleep(time.Millisecond)
			mu.Lock()
			defer mu.Unlock()
			busy[call.Order] = false
			err := failures[call.Order+" "+call.Key]
			delete(failures, call.Order+" "+call.Key)
			if err == nil {
				applied[call.Order]++
			}
			return err
		})
	}
	for i := range resources * writes {
		enqueueInOrder(t, spool, strconv.Itoa(i%resources), strconv.Itoa(i/resources))
	}
	awaitLength(t, spool, 0, 0)
	mu.Lock()
	defer mu.Unlock()
	for r := range resources {
		if n := applied[strconv.Itoa(r)]; n != writes {
			t.Errorf("resource %d had %d writes", r, n)
		}
	}
}

func testResourcesInParallel(t *testing.T, spool *redisx.Spool) {
	enqueueInOrder(t, spool, "stuck", slices.Repeat([]string{"stuck"}, 50)...)
	enqueueInOrder(t, spool, "failing", slices.Repeat([]string{"failing"}, 50)...)
	enqueueInOrder(t, spool, "well", "a", "b", "c")
	work(t, spool, func(ctx context.Context, call policy.QueuedCall) error {
		if call.Key == "stuck" {
			<-ctx.Done()
		}
		return map[string]error{"stuck": errAway, "failing": policy.ErrSetAside}[call.Key]
	})
	awaitLength(t, spool, 100, 0)
}

func testHolds(t *testing.T, spool *redisx.Spool) {
	enqueue(t, spool, "unordered")
	enqueueInOrder(t, spool, "cart", "old")
	if !holds(t, spool, "cart") || holds(t, spool, "car") {
		t.Error("the wrong resources are held")
	}
	work(t, spool, func(_ context.Context, call policy.QueuedCall) error {
		if held, err := spool.Holds(t.Context(), "shop", "points", "cart"); call.Key == "old" && !held {
			t.Errorf("a call that is being replayed is not held: %v", err)
		}
		return nil
	})
	awaitLength(t, spool, 0, 0)
	if holds(t, spool, "cart") {
		t.Error("a resource is held after its delivery")
	}
}

func testBehindADeadLetter(t *testing.T, spool *redisx.Spool) {
	enqueueInOrder(t, spool, "cart", "refused", "second")
	stop := work(t, spool, func(_ context.Context, call policy.QueuedCall) error {
		return map[string]error{"refused": policy.ErrUndeliverable}[call.Key]
	})
	awaitLength(t, spool, 0, 1)
	stop()
	if holds(t, spool, "cart") {
		t.Error("a dead letter holds its resource")
	}
	enqueueInOrder(t, spool, "cart", "third")
	check(t, spool.Replay(t.Context(), "shop", "points", deadLetters(t, spool)[0].ID))
	enqueueInOrder(t, spool, "cart", "fourth")
	if got := keysOf(collect(t, spool), 3); !slices.Equal(got, []string{"third", "refused", "fourth"}) {
		t.Errorf("delivered %q", got)
	}
}

func TestOrderOutlivesAWorkerThatIsCutOff(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	spool := newSpool(server.Client(), patient, quiet, redisx.WithClaimAfter(time.Hour))
	enqueueInOrder(t, spool, "cart", "old", "new")
	replay := abandon(t, server.Addr, time.Second)
	if got := keysOf(collect(t, spool), 2); !slices.Equal(got, []string{"old", "new"}) {
		t.Errorf("delivered %q", got)
	}
	eventually(t, "the first worker cancels its replay", func() bool { return replay.Err() != nil })
}

func TestWhileRedisIsAwayHoldsGoesByWhatItLastSaw(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	writer, other, crowded := newSpool(server.Client(), patient), newSpool(server.Client(), patient), newSpool(server.Client(), patient)
	enqueueInOrder(t, writer, "cart", "old")
	check(t, other.Check(t.Context(), "shop", "points"))
	crowd := newSpool(server.Client(), patient)
	for i := range 300 {
		enqueueInOrder(t, crowd, strconv.Itoa(i), "crowd")
	}
	check(t, crowded.Check(t.Context(), "shop", "points"))
	server.Stop()
	for name, test := range map[string]struct {
		spool *redisx.Spool
		order string
		doubt bool
	}{
		"its own call":           {writer, "cart", true},
		"another instance's":     {other, "cart", true},
		"a resource with none":   {other, "profile", false},
		"too many to remember":   {crowded, "profile", true},
		"a Redis it never found": {newSpool(server.Client()), "profile", false},
	} {
		if held, err := test.spool.Holds(t.Context(), "shop", "points", test.order); held || (err != nil) != test.doubt {
			t.Errorf("%s: got %v, %v", name, held, err)
		}
	}
}

func TestAFrozenRedisHoldsNoWriteUpAndStoresNoneLate(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	client := untiring(t, server.Addr)
	spool := newSpool(client)
	enqueue(t, newSpool(client, patient), "loads the script")
	eventually(t, "Redis is seen", func() bool { return spool.Check(t.Context(), "shop", "points") == nil })
	check(t, server.Signal(syscall.SIGSTOP))
	eventually(t, "Redis is frozen", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		return spool.Enqueue(ctx, call("given up"), 1000) != nil
	})
	// Were each of these to wait, they would take forty minutes.
	for range 10000 {
		holds(t, spool, "cart")
	}
	time.Sleep(time.Second)
	check(t, server.Signal(syscall.SIGCONT))
	enqueue(t, newSpool(client, patient), "after")
	if stats := server.Client().Info(t.Context(), "commandstats").Val(); length(spool).Waiting != 2 {
		t.Errorf("the queue holds %+v, want 2 calls\n%s", length(spool), stats)
	}
}

func TestQueuedMeansKept(t *testing.T) {
	t.Parallel()
	for needs, settings := range map[string][]string{
		"give it `appendonly yes`,":              nil,
		"give it `maxmemory-policy noeviction`,": {"--appendonly", "yes", "--maxmemory-policy", "allkeys-lru"},
		"":                                       {"--appendonly", "yes", "--maxmemory-policy", "volatile-lru"},
	} {
		client := testserver.StartRedis(t, settings...).Client()
		spool := redisx.NewSpool(client, patient)
		for _, err := range []error{spool.Check(t.Context(), "shop", "points"), spool.Enqueue(t.Context(), call("a"), 10)} {
			if errors.Is(err, redisx.ErrVolatile) != (needs != "") || !strings.Contains(fmt.Sprint(err), needs) {
				t.Errorf("%v: got %v, want %q", settings, err, needs)
			}
		}
		if stored := length(spool).Waiting == 1; stored != (needs == "") {
			t.Errorf("%v: stored: %v", settings, stored)
		}

		// What is there already is delivered, whatever the server.
		enqueue(t, newSpool(client, patient), "accepted")
		collect(t, spool)
		awaitLength(t, spool, 0, 0)

		check(t, client.ConfigSet(t.Context(), "appendonly", "no").Err())
		if err := spool.Enqueue(t.Context(), call("b"), 10); !errors.Is(err, redisx.ErrVolatile) {
			t.Errorf("after a change of settings: got %v", err)
		}
	}
}

func TestACallIsQueuedOnceItsSlotHasMoved(t *testing.T) {
	t.Parallel()
	ctx, nodes := t.Context(), testserver.StartRedisCluster(t)
	spool := newSpool(clusterClient(t, nodes), patient, quiet)
	enqueue(t, spool, "before")
	i := slices.IndexFunc(nodes, func(n *testserver.Redis) bool { return n.Client().DBSize(ctx).Val() > 0 })
	from, to := nodes[i].Client(), nodes[(i+1)%len(nodes)].Client()
	slot, host := from.ClusterKeySlot(ctx, callsKey).Val(), strings.Split(to.Options().Addr, ":")
	check(t, to.Do(ctx, "cluster", "setslot", slot, "importing", from.ClusterMyID(ctx).Val()).Err())
	check(t, from.Do(ctx, "cluster", "setslot", slot, "migrating", to.ClusterMyID(ctx).Val()).Err())
	stored := make(chan error)
	go func() { stored <- spool.Enqueue(ctx, call("during"), 10) }()
	eventually(t, "Redis says TRYAGAIN", func() bool {
		return strings.Contains(from.Info(ctx, "errorstats").Val()+to.Info(ctx, "errorstats").Val(), "TRYAGAIN")
	})
	for _, key := range from.ClusterGetKeysInSlot(ctx, int(slot), 100).Val() {
		check(t, from.Migrate(ctx, host[0], host[1], key, 0, time.Minute).Err())
	}
	check(t, to.Do(ctx, "cluster", "setslot", slot, "node", to.ClusterMyID(ctx).Val()).Err())
	check(t, from.Do(ctx, "cluster", "setslot", slot, "node", to.ClusterMyID(ctx).Val()).Err())
	check(t, <-stored)
	if got := keysOf(collect(t, spool), 2); !slices.Contains(got, "before") || !slices.Contains(got, "during") {
		t.Errorf("delivered %q", got)
	}
}

// releasedQueue starts a Redis with a queue as the released format leaves it: with
// calls that are new, set aside, moved to the back, in a dead worker's hands and dead.
func releasedQueue(t *testing.T) *testserver.Redis {
	server := testserver.StartRedis(t, "--appendonly", "yes")
	var commands [][]any
	check(t, json.Unmarshal(must(os.ReadFile("testdata/queue-v1.json")), &commands))
	client := server.Client()
	for _, command := range commands {
		check(t, client.Do(t.Context(), command...).Err())
	}
	return server
}

func TestAQueueOfTheReleasedFormatIsDeliveredInOrder(t *testing.T) {
	t.Parallel()
	client := releasedQueue(t).Client()
	spool := redisx.NewSpool(client, patient, quiet)
	delivered := collect(t, spool)
	got := keysOf(delivered, 5)
	puts := slices.DeleteFunc(slices.Clone(got), func(key string) bool { return !strings.HasPrefix(key, "put") })
	if !slices.Equal(puts, []string{"put-1", "put-2", "put-3"}) || !slices.Contains(got, "in-hand") || !slices.Contains(got, "aside") {
		t.Errorf("delivered %q", got)
	}
	letter := deadLetters(t, spool)[0]
	check(t, spool.Replay(t.Context(), "shop", "points", letter.ID))
	if call := <-delivered; call.Key != "dead" || string(call.Body) != "40" || letter.Attempts != 3 {
		t.Errorf("the dead letter %+v came back as %+v", letter, call)
	}
	awaitLength(t, spool, 0, 0)
	if keys := client.Keys(t.Context(), "*").Val(); len(keys) != 2 {
		t.Errorf("%q are left, want only the two streams", keys)
	}
}
