package redisx_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"os/exec"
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

var algorithms = []policy.Algorithm{policy.TokenBucket, policy.SlidingWindow}

func startStore(t *testing.T, client redis.UniversalClient, opts ...redisx.Option) *redisx.Store {
	store := redisx.NewStore(client, opts...)
	t.Cleanup(store.Start("shop"))
	return store
}

func quota(algorithm policy.Algorithm, count int, per time.Duration) policy.Quota {
	return policy.Quota{
		Limit: "shop/checkout", Algorithm: algorithm,
		Rate: policy.Rate{Count: float64(count), Per: per}, Burst: count, Cost: 1,
	}
}

func take(store *redisx.Store, q policy.Quota) (policy.Grant, error) {
	q.Now = time.Now()
	return store.Take(context.Background(), q)
}

// admitted makes n calls in a row, and counts those granted.
func admitted(t *testing.T, store *redisx.Store, q policy.Quota, n int) (granted int) {
	t.Helper()
	for range n {
		grant, err := take(store, q)
		if err != nil {
			t.Error(err)
			break
		}
		if grant.OK {
			granted++
		}
	}
	return granted
}

func TestStore(t *testing.T) {
	tests := map[string]func(*testing.T, redis.UniversalClient, redisx.Option){}
	for _, algorithm := range algorithms {
		for name, test := range map[string]func(*testing.T, func() *redisx.Store, policy.Algorithm){
			"is exact under a race":        testExactUnderARace,
			"says when to come back":       testRetryAfter,
			"charges the cost":             testCost,
			"shares a refund":              testRefund,
			"keeps its level on a change":  testChangedRate,
			"never exceeds a leased limit": testLeasedLimit,
			"keeps many keys apart":        testManyKeys,
		} {
			tests[string(algorithm)+" "+name] = func(t *testing.T, client redis.UniversalClient, prefix redisx.Option) {
				test(t, func() *redisx.Store { return startStore(t, client, prefix, patient) }, algorithm)
			}
		}
	}
	onEveryServer(t, tests)
}

func testExactUnderARace(t *testing.T, instance func() *redisx.Store, algorithm policy.Algorithm) {
	var total atomic.Int64
	var callers sync.WaitGroup
	begin := make(chan struct{})
	for range 10 {
		store := instance()
		for range 5 {
			callers.Go(func() {
				<-begin
				total.Add(int64(admitted(t, store, quota(algorithm, 10, time.Hour), 10)))
			})
		}
	}
	close(begin)
	callers.Wait()
	if total.Load() != 10 {
		t.Errorf("granted %d, want 10", total.Load())
	}
}

func testRetryAfter(t *testing.T, instance func() *redisx.Store, algorithm policy.Algorithm) {
	store, q := instance(), quota(algorithm, 2, time.Hour)
	admitted(t, store, q, 2)
	want := map[policy.Algorithm]time.Duration{policy.TokenBucket: 30 * time.Minute, policy.SlidingWindow: time.Hour}[algorithm]
	if grant := must(take(store, q)); grant.OK || grant.RetryAfter > want || grant.RetryAfter < want-time.Minute {
		t.Errorf("got %+v, want a refusal for %v", grant, want)
	}

	q = quota(algorithm, 2, 300*time.Millisecond)
	q.Key = "quick"
	grant := policy.Grant{OK: true}
	for grant.OK {
		grant = must(take(store, q))
	}
	time.Sleep(grant.RetryAfter + time.Millisecond)
	if admitted(t, store, q, 1) != 1 {
		t.Errorf("refused again after waiting %v", grant.RetryAfter)
	}
}

func testCost(t *testing.T, instance func() *redisx.Store, algorithm policy.Algorithm) {
	store, q := instance(), quota(algorithm, 10, time.Hour)
	q.Cost = 4
	dear := admitted(t, store, q, 5)
	q.Cost = 1
	if cheap := admitted(t, store, q, 5); dear != 2 || cheap != 2 {
		t.Errorf("granted %d calls of cost 4 and %d of cost 1, want 2 and 2", dear, cheap)
	}
}

func testRefund(t *testing.T, instance func() *redisx.Store, algorithm policy.Algorithm) {
	store, q := instance(), quota(algorithm, 3, time.Hour)
	admitted(t, store, q, 3)
	store.Refund(q)
	store.Refund(q)
	got := 0
	eventually(t, "another instance gets the refunds", func() bool {
		time.Sleep(300 * time.Millisecond)
		got += admitted(t, instance(), q, 5)
		return got >= 2
	})
	got += admitted(t, store, q, 5)
	if got != 2 {
		t.Errorf("two refunds bought %d calls", got)
	}
}

func testChangedRate(t *testing.T, instance func() *redisx.Store, algorithm policy.Algorithm) {
	store := instance()
	for _, step := range []struct{ count, want int }{{5, 5}, {8, 3}, {2, 0}} {
		if got := admitted(t, store, quota(algorithm, step.count, time.Hour), 10); got != step.want {
			t.Errorf("at %d an hour granted %d, want %d", step.count, got, step.want)
		}
	}
}

func testLeasedLimit(t *testing.T, instance func() *redisx.Store, algorithm policy.Algorithm) {
	const count = 500
	stores, q := []*redisx.Store{instance(), instance(), instance()}, quota(algorithm, count, time.Second)
	start, total := time.Now(), 0
	eventually(t, "the limit has refilled", func() bool {
		for _, store := range stores {
			total += admitted(t, store, q, 100)
		}
		return total > 2*count
	})
	if took := time.Since(start); float64(total) > count*(1+took.Seconds()) {
		t.Errorf("granted %d in %v", total, took)
	}
}

func testManyKeys(t *testing.T, instance func() *redisx.Store, algorithm policy.Algorithm) {
	store := instance()
	var callers sync.WaitGroup
	for i := range 100 {
		callers.Go(func() {
			// Joined, each of these pairs of names would read the same.
			q, text := quota(algorithm, 2, time.Hour), strings.Repeat("{a}:", 25)
			q.Limit, q.Key = text[:i], text[i:]
			if got := admitted(t, store, q, 3); got != 2 {
				t.Errorf("key %d was granted %d, want 2", i, got)
			}
		})
	}
	callers.Wait()
}

func scriptCalls(client *redis.Client) (calls int) {
	stats := must(client.InfoMap(context.Background(), "commandstats").Result())["Commandstats"]
	_, _ = fmt.Sscanf(stats["cmdstat_evalsha"], "calls=%d", &calls) // None yet, if it is absent.
	return calls
}

func TestInstancesThatDisagreeOnABurstMintNothing(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	granted := 0
	for range 4 { // New ones, since each remembers for a while that it was refused.
		for _, count := range []int{100, 50} {
			granted += admitted(t, startStore(t, server.Client(), patient), quota(policy.TokenBucket, count, 24*time.Hour), 100)
		}
	}
	if granted != 100 {
		t.Errorf("100 a day beside 50 admitted %d", granted)
	}
}

func TestALoweredLimitHoldsThoughOneInstanceLagged(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	for i, step := range []struct{ count, calls, want int }{{1000, 1, 1}, {10, 1, 1}, {1000, 1, 1}, {10, 100, 7}} {
		store := startStore(t, server.Client(), patient)
		if got := admitted(t, store, quota(policy.TokenBucket, step.count, 24*time.Hour), step.calls); got != step.want {
			t.Errorf("step %d: granted %d, want %d", i, got, step.want)
		}
	}
}

func TestADeepCutGoesOnAtTheNewRate(t *testing.T) {
	t.Parallel()
	store := startStore(t, testserver.StartRedis(t).Client(), patient)
	all := quota(policy.TokenBucket, 1_000_000, time.Second)
	all.Cost = all.Burst
	if admitted(t, store, all, 1) != 1 {
		t.Fatal("the whole burst was refused")
	}
	eventually(t, "the lower rate admits a call", func() bool { return admitted(t, store, quota(policy.TokenBucket, 10, time.Second), 1) == 1 })
}

func TestHotKeySeldomAsksRedis(t *testing.T) {
	t.Parallel()
	client := testserver.StartRedis(t).Client()
	store := startStore(t, client, patient)
	for _, algorithm := range algorithms {
		for _, count := range []int{1e9, 5000, 1} {
			const calls = 50000
			q, before := quota(algorithm, count, time.Second), scriptCalls(client)
			q.Key = strconv.Itoa(count)
			admitted(t, store, q, calls)
			if got := scriptCalls(client) - before; got == 0 || got > calls/50 {
				t.Errorf("%s at %d/s: %d commands for %d calls", algorithm, count, got, calls)
			}
		}
	}
}

func TestHotKeyDoesNotAllocate(t *testing.T) {
	store, q := startStore(t, testserver.StartRedis(t).Client(), patient), quota(policy.TokenBucket, 1e9, time.Second)
	admitted(t, store, q, 10000)
	if allocs := testing.AllocsPerRun(10000, func() { _, _ = take(store, q) }); allocs != 0 {
		t.Errorf("%v allocations a call", allocs)
	}
}

func TestKeysExpireAndHoldNoText(t *testing.T) {
	t.Parallel()
	client := testserver.StartRedis(t).Client()
	store := startStore(t, client, patient)
	for _, algorithm := range algorithms {
		q := quota(algorithm, 3, time.Hour)
		q.Key = strings.Repeat("hunter2", 10000)
		admitted(t, store, q, 4)
		q.Key = "refunded, never taken"
		store.Refund(q)
	}
	time.Sleep(500 * time.Millisecond)
	keys := must(client.Keys(t.Context(), "*").Result())
	if len(keys) != 3 {
		t.Errorf("got keys %q, want two limits and the instances", keys)
	}
	for _, key := range keys {
		least := time.Hour - time.Minute
		if strings.Contains(key, "instances") {
			least = 0
		}
		if ttl := client.PTTL(t.Context(), key).Val(); ttl <= least || len(key) > 64 {
			t.Errorf("%q expires in %v", key, ttl)
		}
	}
	if all := fmt.Sprint(dump(client)); strings.Contains(all, "hunter2") {
		t.Errorf("Redis holds a client's key: %q", all)
	}
}

// Instances of different builds must name a key alike, and read it alike.
func TestStoredLimitsStayReadable(t *testing.T) {
	t.Parallel()
	client := testserver.StartRedis(t).Client()
	// A time ahead of the server's clock stands for one that has jumped back.
	ahead := float64(time.Now().Add(time.Hour).UnixMicro())
	for algorithm, stored := range map[policy.Algorithm]struct {
		key   string
		value []float64
	}{
		policy.TokenBucket:   {"spillway:v1:bucket:{HLODdp4EbOsnEmJLWXziHQcl}", []float64{7, ahead, 10, ahead, 7}},
		policy.SlidingWindow: {"spillway:v1:window:{HLODdp4EbOsnEmJLWXziHQcl}", []float64{9, 1, 2, ahead, 7}},
	} {
		check(t, client.Set(t.Context(), stored.key, must(binary.Append(nil, binary.LittleEndian, stored.value)), 0).Err())
		q := quota(algorithm, 10, time.Second)
		q.Key = "alice"
		if got := admitted(t, startStore(t, client, patient), q, 20); got != 3 {
			t.Errorf("%s: granted %d, want 3", algorithm, got)
		}
		if got := admitted(t, startStore(t, client, patient, redisx.WithSecret("s")), q, 10); got != 10 {
			t.Errorf("%s: granted %d under a secret, want a key of its own", algorithm, got)
		}

		check(t, client.Del(t.Context(), stored.key).Err())
		check(t, client.LPush(t.Context(), stored.key, "junk").Err())
		if got := admitted(t, startStore(t, client, patient), q, 10); got != 10 {
			t.Errorf("%s: granted %d over a key of another type, want 10", algorithm, got)
		}
	}
}

func TestWindowLogIsBounded(t *testing.T) {
	t.Parallel()
	client := testserver.StartRedis(t).Client()
	if got := admitted(t, startStore(t, client, patient), quota(policy.SlidingWindow, 1000, time.Hour), 1100); got != 1000 {
		t.Errorf("granted %d, want 1000", got)
	}
	key := must(client.Keys(t.Context(), "*window*").Result())[0]
	if size := client.StrLen(t.Context(), key).Val(); size > 100 {
		t.Errorf("a thousand grants in a moment take %d bytes", size)
	}
}

func TestExtremeRates(t *testing.T) {
	t.Parallel()
	store := startStore(t, testserver.StartRedis(t).Client(), patient)
	for _, algorithm := range algorithms {
		slow, fast := quota(algorithm, 1, math.MaxInt64), quota(algorithm, math.MaxInt32, time.Millisecond)
		fast.Key = "fast"
		if a, b := admitted(t, store, slow, 1), admitted(t, store, fast, 1000); a != 1 || b != 1000 {
			t.Errorf("%s: granted %d and %d, want 1 and 1000", algorithm, a, b)
		}
		if grant := must(take(store, slow)); grant.OK || grant.RetryAfter < time.Hour {
			t.Errorf("%s: got %+v, want a long refusal", algorithm, grant)
		}
	}
}

func TestInstancesAreCounted(t *testing.T) {
	t.Parallel()
	client := testserver.StartRedis(t).Client()
	first := startStore(t, client, patient)
	stop := redisx.NewStore(client, patient).Start("shop")
	defer redisx.NewStore(client, patient).Start("another service")()
	eventually(t, "two are counted", func() bool { return first.Health().Instances == 2 })
	stop()
	eventually(t, "one is counted", func() bool { return first.Health().Instances == 1 })
}

func TestStopGivesLeasesBack(t *testing.T) {
	t.Parallel()
	client, q := testserver.StartRedis(t).Client(), quota(policy.SlidingWindow, 12000, 2*time.Minute)
	store := redisx.NewStore(client, patient)
	stop := store.Start("shop")
	admitted(t, store, q, 1)
	spent := 1 + admitted(t, store, q, 3)
	time.Sleep(50 * time.Millisecond)
	stop()
	if _, err := take(store, q); err == nil || store.Health().Err == nil || store.Health().Instances != 1 {
		t.Errorf("once stopped: got %v and %+v, want errors and the last count", err, store.Health())
	}
	defer store.Start("shop")()
	if got := admitted(t, store, q, q.Burst); got != q.Burst-spent {
		t.Errorf("granted %d after a restart, want %d", got, q.Burst-spent)
	}
}

func TestAWindowTellsADearerCallItsOwnWait(t *testing.T) {
	t.Parallel()
	client := testserver.StartRedis(t).Client()
	// An hour's window of ten, in which room for 1, 3 and 10 is 10, 30 and 50 minutes off.
	ago := func(minutes time.Duration) float64 {
		return float64(time.Now().Add(-minutes * time.Minute).UnixMicro())
	}
	log := must(binary.Append(nil, binary.LittleEndian, []float64{10, ago(50), 1, ago(30), 2, ago(10), 7}))
	check(t, client.Set(t.Context(), "spillway:v1:window:{HLODdp4EbOsnEmJLWXziHQcl}", log, 0).Err())
	store, q := startStore(t, client, patient), quota(policy.SlidingWindow, 10, time.Hour)
	q.Key = "alice"
	for _, test := range []struct{ cost, minutes int }{{1, 10}, {2, 30}, {3, 30}, {4, 50}, {10, 50}, {1, 10}} {
		q.Cost = test.cost
		grant := must(take(store, q))
		if grant.OK || int(grant.RetryAfter.Round(10*time.Minute).Minutes()) != test.minutes {
			t.Errorf("a cost of %d: got %+v, want %d minutes", test.cost, grant, test.minutes)
		}
	}
}

// A copy of the test binary would have its main package, so the other program is built.
func TestProgramsWithNoServiceShareNoLimit(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	q := quota(policy.TokenBucket, 10, time.Hour)
	for _, want := range []int{10, 0} {
		store := redisx.NewStore(server.Client(), patient)
		t.Cleanup(store.Start(""))
		if got := admitted(t, store, q, 20); got != want {
			t.Errorf("an instance of this program was granted %d, want %d", got, want)
		}
	}
	out, err := exec.CommandContext(t.Context(), "go", "run", "./testdata/spender", server.Addr, q.Limit).CombinedOutput()
	if string(out) != "granted 10, as one of 1\n" {
		t.Errorf("another program: %s, %v", out, err)
	}
}
