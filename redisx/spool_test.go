package redisx_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/spillway/spillway/internal/testserver"
	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/redisx"
)

const (
	callsKey = "spillway:queue:{shop:points}:calls"
	deadKey  = "spillway:queue:{shop:points}:dead"
)

var (
	quiet   = redisx.WithLogger(slog.New(slog.DiscardHandler))
	errAway = errors.New("the dependency is away")
)

// newSpool accepts the servers of these tests, which keep nothing on disk.
func newSpool(client redis.UniversalClient, opts ...redisx.Option) *redisx.Spool {
	return redisx.NewSpool(client, append(opts, redisx.WithVolatile())...)
}

func call(key string) policy.QueuedCall {
	now := time.Now().UTC()
	return policy.QueuedCall{
		Service: "shop", Queue: "points", Key: key, Protocol: policy.Func, Method: "loyalty.grant",
		Queued: now, Expires: now.Add(time.Hour),
	}
}

func enqueue(t *testing.T, spool *redisx.Spool, keys ...string) {
	t.Helper()
	for _, key := range keys {
		check(t, spool.Enqueue(t.Context(), call(key), 1000))
	}
}

func length(spool *redisx.Spool) redisx.QueueStatus {
	return must(spool.Status(context.Background(), "shop", "points"))
}

func awaitLength(t *testing.T, spool *redisx.Spool, waiting, dead int) {
	t.Helper()
	eventually(t, fmt.Sprintf("%d calls wait and %d are dead", waiting, dead), func() bool {
		status, err := spool.Status(t.Context(), "shop", "points")
		return err == nil && status.Waiting == waiting && status.Dead == dead
	})
}

func deadLetters(t *testing.T, spool *redisx.Spool) (letters []redisx.DeadLetter) {
	t.Helper()
	for letter, err := range spool.DeadLetters(t.Context(), "shop", "points") {
		check(t, err)
		letters = append(letters, letter)
	}
	return letters
}

// work runs a worker until stop is called or the test ends.
func work(t *testing.T, spool *redisx.Spool, replay policy.Replayer) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var worker sync.WaitGroup
	worker.Go(func() { spool.Work(ctx, "shop", "points", replay) })
	stop = func() { cancel(); worker.Wait() }
	t.Cleanup(stop)
	return stop
}

// collect runs a worker that delivers to a channel.
func collect(t *testing.T, spool *redisx.Spool) <-chan policy.QueuedCall {
	delivered := make(chan policy.QueuedCall, 1000)
	work(t, spool, func(_ context.Context, call policy.QueuedCall) error {
		delivered <- call
		return nil
	})
	return delivered
}

func TestSpool(t *testing.T) {
	tests := map[string]func(*testing.T, redis.UniversalClient, redisx.Option){}
	for name, test := range map[string]func(*testing.T, *redisx.Spool){
		"delivers every byte":                         testEveryByte,
		"refuses when full":                           testFull,
		"counts dead letters as held":                 testDeadLettersTakeRoom,
		"backs off, then catches up":                  testBackoff,
		"is not blocked by failing calls":             testFailingCalls,
		"is not blocked by a dependency that is away": testOneDependencyAway,
		"sets aside calls that get a 500":             testSetAside,
		"paces a queue that gets only 500s":           testOnly500s,
		"expires calls that are set aside":            testSetAsideExpires,
		"keeps and replays dead letters":              testDeadLetters,
		"expires calls during an outage":              testExpiry,
		"puts calls back when a worker ends":          testWorkerEnds,
		"keeps order among workers":                   testOrder,
		"replays resources side by side":              testResourcesInParallel,
		"holds a resource until it is delivered":      testHolds,
		"lets those behind a dead letter go on":       testBehindADeadLetter,
		"lists queues of any name":                    testQueues,
	} {
		tests[name] = func(t *testing.T, client redis.UniversalClient, prefix redisx.Option) {
			test(t, newSpool(client, prefix, patient, quiet, redisx.WithClaimAfter(time.Hour)))
		}
	}
	onEveryServer(t, tests)
}

func testEveryByte(t *testing.T, spool *redisx.Spool) {
	want := call("\"k\xff\r\n")
	want.Target, want.Body = "dns:///ü", []byte("\x00\xff\xfe")
	want.Header = map[string][]string{"trace-bin": {"\x80\x00", ""}, "version": slices.Repeat([]string{"2"}, 998)}
	check(t, spool.Enqueue(t.Context(), want, 1))
	if got := <-collect(t, spool); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	awaitLength(t, spool, 0, 0)
}

func testFull(t *testing.T, spool *redisx.Spool) {
	var stored atomic.Int64
	var callers sync.WaitGroup
	for i := range 20 {
		callers.Go(func() {
			if err := spool.Enqueue(t.Context(), call(strconv.Itoa(i)), 5); err == nil {
				stored.Add(1)
			} else if !errors.Is(err, redisx.ErrQueueFull) {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	if stored.Load() != 5 || length(spool).Waiting != 5 {
		t.Errorf("acknowledged %d and holds %+v, want 5", stored.Load(), length(spool))
	}
	collect(t, spool)
	awaitLength(t, spool, 0, 0)
	check(t, spool.Enqueue(t.Context(), call("room again"), 5))
}

func testDeadLettersTakeRoom(t *testing.T, spool *redisx.Spool) {
	stop := work(t, spool, func(context.Context, policy.QueuedCall) error { return policy.ErrUndeliverable })
	enqueue(t, spool, "a", "b", "c")
	awaitLength(t, spool, 0, 3)
	stop()
	check(t, spool.Enqueue(t.Context(), call("last"), 4))
	err := spool.Enqueue(t.Context(), call("one more"), 4)
	if !errors.Is(err, redisx.ErrQueueFull) || !strings.Contains(err.Error(), "dead letters take 3 of its 4 places") {
		t.Errorf("got %v, want a refusal that names the dead letters", err)
	}
	letters := deadLetters(t, spool)
	check(t, spool.Replay(t.Context(), "shop", "points", letters[0].ID))
	check(t, spool.Discard(t.Context(), "shop", "points", letters[1].ID))
	check(t, spool.Enqueue(t.Context(), call("room again"), 4))
	awaitLength(t, spool, 3, 1)
}

func testBackoff(t *testing.T, spool *redisx.Spool) {
	for i := range 100 {
		enqueue(t, spool, strconv.Itoa(i))
	}
	var failures, deliveries atomic.Int64
	back := time.Now().Add(time.Second)
	work(t, spool, func(context.Context, policy.QueuedCall) error {
		if time.Now().Before(back) {
			failures.Add(1)
			return errAway
		}
		deliveries.Add(1)
		return nil
	})
	awaitLength(t, spool, 0, 0)
	// Eight start together, and a second has room for six more.
	if failures.Load() > 14 || deliveries.Load() != 100 {
		t.Errorf("%d failures and %d deliveries, want at most 14, and 100", failures.Load(), deliveries.Load())
	}
}

func testFailingCalls(t *testing.T, spool *redisx.Spool) {
	enqueue(t, spool, slices.Repeat([]string{"bad"}, 10)...)
	enqueue(t, spool, "good", "good")
	work(t, spool, func(_ context.Context, call policy.QueuedCall) error {
		return map[string]error{"bad": errAway}[call.Key]
	})
	awaitLength(t, spool, 10, 0)
}

func testOneDependencyAway(t *testing.T, spool *redisx.Spool) {
	for i := range 995 {
		c := call(strconv.Itoa(i))
		if i < 990 {
			c.Method = "away"
		}
		check(t, spool.Enqueue(t.Context(), c, 1000))
	}
	var blipped atomic.Bool
	work(t, spool, func(_ context.Context, call policy.QueuedCall) error {
		if call.Method == "away" || !blipped.Swap(true) {
			return errAway
		}
		return nil
	})
	awaitLength(t, spool, 990, 0)
}

func TestAFullRedisStillTakesDeadLetters(t *testing.T) {
	t.Parallel()
	client := testserver.StartRedis(t).Client()
	spool := newSpool(client, patient, quiet)
	enqueue(t, spool, "first")
	stop := work(t, spool, func(context.Context, policy.QueuedCall) error { return nil })
	awaitLength(t, spool, 0, 0)
	stop()
	enqueue(t, spool, "a", "b")
	check(t, client.ConfigSet(t.Context(), "maxmemory", "1").Err())
	work(t, spool, func(context.Context, policy.QueuedCall) error { return policy.ErrUndeliverable })
	awaitLength(t, spool, 0, 2)
}

func testDeadLetters(t *testing.T, spool *redisx.Spool) {
	const calls = 130
	enqueue(t, spool, "panics")
	for i := range calls - 1 {
		enqueue(t, spool, strconv.Itoa(i))
	}
	stop := work(t, spool, func(_ context.Context, call policy.QueuedCall) error {
		if call.Key == "panics" {
			panic("nil map")
		}
		return &url.Error{Op: "Post", URL: "http://loyalty.example/?token=hunter2", Err: fmt.Errorf("%w: 422", policy.ErrUndeliverable)}
	})
	awaitLength(t, spool, 0, calls)

	// Each dies again as it is replayed, and the listing must end all the same.
	listed := 0
	for letter, err := range spool.DeadLetters(t.Context(), "shop", "points") {
		check(t, err)
		want := map[bool]string{true: "nil map", false: "422"}[letter.Call.Key == "panics"]
		if !strings.HasSuffix(letter.Reason, want) || strings.Contains(letter.Reason, "hunter2") ||
			letter.Attempts != 1 || time.Since(letter.Died).Abs() > time.Hour {
			t.Errorf("got %+v", letter)
		}
		check(t, spool.Replay(t.Context(), "shop", "points", letter.ID))
		listed++
	}
	if listed != calls {
		t.Errorf("listed %d, want %d", listed, calls)
	}
	awaitLength(t, spool, 0, calls)
	stop()

	id := deadLetters(t, spool)[0].ID
	partial, _, _ := strings.Cut(deadLetters(t, spool)[1].ID, "-")
	check(t, spool.Discard(t.Context(), "shop", "points", id))
	for _, id := range []string{id, partial, "-", "+", ""} {
		for _, act := range []func(context.Context, string, string, string) error{spool.Replay, spool.Discard} {
			if err := act(t.Context(), "shop", "points", id); !errors.Is(err, redisx.ErrNoDeadLetter) {
				t.Errorf("ID %q: got %v", id, err)
			}
		}
	}
	awaitLength(t, spool, 0, calls-1)
}

func testExpiry(t *testing.T, spool *redisx.Spool) {
	old := call("old")
	old.Queued, old.Expires = old.Queued.Add(-time.Hour), old.Queued.Add(300*time.Millisecond)
	for range 50 {
		check(t, spool.Enqueue(t.Context(), old, 50))
	}
	stop := work(t, spool, func(context.Context, policy.QueuedCall) error { return errAway })
	awaitLength(t, spool, 0, 50)
	stop()
	letter := deadLetters(t, spool)[0]
	if letter.Reason != "expired" {
		t.Errorf("got %+v", letter)
	}
	check(t, spool.Replay(t.Context(), "shop", "points", letter.ID))
	if got := <-collect(t, spool); got.Key != "old" || time.Until(got.Expires).Round(10*time.Minute) != time.Hour {
		t.Errorf("got %+v, want its hour again", got)
	}
}

func testWorkerEnds(t *testing.T, spool *redisx.Spool) {
	enqueue(t, spool, "interrupted")
	started := make(chan struct{})
	stop := work(t, spool, func(ctx context.Context, _ policy.QueuedCall) error {
		close(started)
		<-ctx.Done()
		return fmt.Errorf("%w: %w", policy.ErrUndeliverable, ctx.Err())
	})
	<-started
	stop()
	collect(t, spool)
	awaitLength(t, spool, 0, 0)
}

func testQueues(t *testing.T, spool *redisx.Spool) {
	want := []redisx.QueueStatus{
		{Service: "", Queue: "POST /a/{id}", Waiting: 1},
		{Service: "a", Queue: "b:c", Waiting: 1},
		{Service: "a:b", Queue: "c", Waiting: 1},
		{Service: "}", Queue: "积分 *%", Waiting: 1},
	}
	for _, q := range want {
		check(t, spool.Enqueue(t.Context(), policy.QueuedCall{Service: q.Service, Queue: q.Queue}, 1))
	}
	if got := must(spool.Queues(t.Context())); !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestWorkerObeysARejection(t *testing.T) {
	t.Parallel()
	spool := newSpool(testserver.StartRedis(t).Client(), patient, quiet)
	enqueue(t, spool, "a")
	tries := make(chan time.Time, 100)
	work(t, spool, func(context.Context, policy.QueuedCall) error {
		tries <- time.Now()
		return fmt.Errorf("replay: %w", &policy.Rejection{Reason: policy.BreakerOpen, RetryAfter: time.Second})
	})
	if first, second := <-tries, <-tries; second.Sub(first) < time.Second {
		t.Errorf("tried again after %v, want 1s", second.Sub(first))
	}
}

func TestSlowCallIsNotClaimedButAnAbandonedOneIs(t *testing.T) {
	t.Parallel()
	const claimAfter = 1500 * time.Millisecond
	client := testserver.StartRedis(t).Client()
	spool := newSpool(client, patient, quiet, redisx.WithClaimAfter(claimAfter))
	enqueue(t, spool, "abandoned", "slow")
	abandon(t, client.Options().Addr, claimAfter)

	var deliveries atomic.Int64
	for range 2 {
		work(t, spool, func(_ context.Context, call policy.QueuedCall) error {
			deliveries.Add(1)
			if call.Key == "slow" {
				time.Sleep(2 * claimAfter)
			}
			return nil
		})
	}
	awaitLength(t, spool, 0, 0)
	if keys := client.Keys(t.Context(), "*").Val(); deliveries.Load() != 2 || len(keys) != 1 {
		t.Errorf("%d deliveries and the keys %q, want 2 and only the stream", deliveries.Load(), keys)
	}
}

// abandon has a worker claim one call, and then lose Redis for good. It returns
// the context of that call's replay.
func abandon(t *testing.T, addr string, claimAfter time.Duration) context.Context {
	client := redis.NewClient(&redis.Options{Addr: addr})
	began := make(chan context.Context, 1)
	spool := newSpool(client, patient, quiet, redisx.WithConcurrency(1), redisx.WithClaimAfter(claimAfter))
	work(t, spool, func(ctx context.Context, _ policy.QueuedCall) error {
		began <- ctx
		<-t.Context().Done()
		return errAway
	})
	defer client.Close()
	return <-began
}

func TestOversizedCallsAreRefused(t *testing.T) {
	t.Parallel()
	spool := newSpool(testserver.StartRedis(t).Client(), patient)
	big, wide := call("big"), call("wide")
	big.Body, wide.Header = make([]byte, 16<<20), map[string][]string{"a": make([]string, 1001)}
	for _, c := range []policy.QueuedCall{big, wide} {
		if err := spool.Enqueue(t.Context(), c, 10); err == nil || !strings.Contains(err.Error(), "the most is") {
			t.Errorf("%s: got %v", c.Key, err)
		}
	}
	awaitLength(t, spool, 0, 0)
}

// fields returns the fields of a stream's first entry.
func fields(client *redis.Client, key string) []any {
	return must(client.Do(context.Background(), "xrange", key, "-", "+").Slice())[0].([]any)[1].([]any)
}

func TestStoredRecordOfVersion1(t *testing.T) {
	t.Parallel()
	var golden []any
	check(t, json.Unmarshal(must(os.ReadFile("testdata/record-v1.json")), &golden))
	want := policy.QueuedCall{
		Service: "shop", Queue: "points", Key: "order-17", Protocol: policy.HTTP,
		Target: "http://loyalty.example/points?tier=gold", Method: "POST", Body: []byte(`{"points":40}`),
		Header:  map[string][]string{"Accept": {"text/plain", "application/json"}, "Content-Type": {"application/json"}},
		Queued:  time.Date(2027, 3, 1, 10, 0, 0, 5e8, time.UTC),
		Expires: time.Date(2127, 3, 2, 10, 0, 0, 0, time.UTC),
	}
	client := testserver.StartRedis(t).Client()
	spool := newSpool(client, patient)
	check(t, spool.Enqueue(t.Context(), want, 1))
	if got := fields(client, callsKey); !slices.Equal(got, golden) {
		t.Errorf("stored %q, want %q", got, golden)
	}
	if got := <-collect(t, spool); !reflect.DeepEqual(got, want) {
		t.Errorf("read %+v, want %+v", got, want)
	}
}

func TestUnreadableRecordIsKeptWhole(t *testing.T) {
	t.Parallel()
	client := testserver.StartRedis(t).Client()
	spool := newSpool(client, patient, quiet)
	for reason, stored := range map[string][]any{
		`format version "2" is unknown`: {"version", "2", "new", "\xff", "new", "again"},
		"the field key is missing":      {"version", "1", "body", "half a record"},
	} {
		check(t, client.FlushAll(t.Context()).Err())
		check(t, client.Do(t.Context(), append([]any{"xadd", callsKey, "*"}, stored...)...).Err())
		stop := work(t, spool, func(context.Context, policy.QueuedCall) error { return nil })
		awaitLength(t, spool, 0, 1)
		stop()
		letter := deadLetters(t, spool)[0]
		if letter.Call != nil || !strings.Contains(letter.Reason, reason) {
			t.Errorf("got %+v, want %q", letter, reason)
		}
		check(t, spool.Replay(t.Context(), "shop", "points", letter.ID))
		if got := fields(client, callsKey); !slices.Equal(got[:len(stored)], stored) {
			t.Errorf("came back as %q, want %q", got, stored)
		}
	}
}

func TestCallThatCannotBeBuriedStays(t *testing.T) {
	t.Parallel()
	client := testserver.StartRedis(t).Client()
	spool := newSpool(client, patient, quiet, redisx.WithClaimAfter(300*time.Millisecond))
	enqueue(t, spool, "a")
	check(t, client.Set(t.Context(), deadKey, "not a stream", 0).Err())
	var tries atomic.Int64
	work(t, spool, func(context.Context, policy.QueuedCall) error { tries.Add(1); return policy.ErrUndeliverable })
	eventually(t, "it is tried again", func() bool { return tries.Load() >= 2 })
	check(t, client.Del(t.Context(), deadKey).Err())
	awaitLength(t, spool, 0, 1)
}
