package lease_test

import (
	"errors"
	"math"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/redisx/internal/lease"
)

// ledger keeps token buckets in memory, and answers after a delay.
type ledger struct {
	instances int
	delay     time.Duration

	mu       sync.Mutex
	buckets  map[string]*rate.Limiter
	requests int
	err      error
}

func newLedger(instances int, delay time.Duration) *ledger {
	return &ledger{instances: instances, delay: delay, buckets: map[string]*rate.Limiter{}}
}

func (l *ledger) Account(q policy.Quota) string { return q.Key }
func (l *ledger) Instances() int                { return l.instances }

func (l *ledger) Send(r lease.Request, done func(lease.Reply, error)) {
	reply, err := l.apply(r)
	if l.delay == 0 {
		done(reply, err)
		return
	}
	time.AfterFunc(l.delay, func() { done(reply, err) })
}

func (l *ledger) apply(r lease.Request) (lease.Reply, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.requests++
	if l.err != nil {
		return lease.Reply{}, l.err
	}
	bucket := l.buckets[r.Account]
	if bucket == nil {
		bucket = rate.NewLimiter(rate.Limit(r.Limit.Rate.PerSecond()), r.Limit.Burst)
		l.buckets[r.Account] = bucket
	}
	granted := min(r.Want, int(bucket.Tokens())/r.Unit*r.Unit)
	bucket.AllowN(time.Now(), granted-r.Back)
	wait := (float64(r.Unit) - bucket.Tokens()) / r.Limit.Rate.PerSecond()
	return lease.Reply{Granted: granted, Wait: time.Duration(math.Ceil(wait * 1e9))}, nil
}

func (l *ledger) count() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.requests
}

func quota(count int, per time.Duration) policy.Quota {
	return policy.Quota{Algorithm: policy.TokenBucket, Rate: policy.Rate{Count: float64(count), Per: per}, Burst: count, Cost: 1}
}

// admitted makes n calls at once, and counts those granted.
func admitted(t *testing.T, table *lease.Table, q policy.Quota, n int) (granted int) {
	t.Helper()
	for range n {
		grant, err := table.Take(q)
		if err != nil {
			t.Error(err)
		}
		if grant.OK {
			granted++
		}
	}
	return granted
}

func TestSmallLimitIsExactUnderARace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLedger(10, time.Millisecond)
		granted := make(chan int, 100)
		for range 10 {
			table := lease.NewTable(l)
			for range 10 {
				go func() { granted <- admitted(t, table, quota(10, time.Minute), 10) }()
			}
		}
		total := 0
		for range 100 {
			total += <-granted
		}
		if total != 10 {
			t.Errorf("granted %d, want 10", total)
		}
	})
}

func TestEmptyKeyIsRefusedLocallyUntilItRefills(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLedger(1, 0)
		table, q := lease.NewTable(l), quota(20, time.Minute)
		admitted(t, table, q, 21)
		before := l.count()
		time.Sleep(time.Second)
		table.Sweep()
		grant, _ := table.Take(q)
		if grant.OK || grant.RetryAfter.Round(time.Millisecond) != 2*time.Second || l.count() != before {
			t.Errorf("got %+v after %d requests, want a local refusal for 2s", grant, l.count()-before)
		}
		q.Cost = 2
		if dear, _ := table.Take(q); dear.RetryAfter.Round(time.Millisecond) != 5*time.Second {
			t.Errorf("a call of twice the cost got %+v, want a refusal for 5s", dear)
		}
		q.Cost = 1
		time.Sleep(grant.RetryAfter)
		if got := admitted(t, table, q, 5); got != 1 {
			t.Errorf("granted %d after the wait, want 1", got)
		}
	})
}

func TestRefusingADearCallLeavesACheapOne(t *testing.T) {
	table, q := lease.NewTable(newLedger(1, 0)), quota(10, time.Hour)
	q.Cost = 4
	dear := admitted(t, table, q, 5)
	q.Cost = 1
	if cheap := admitted(t, table, q, 5); dear != 2 || cheap != 2 {
		t.Errorf("granted %d calls of cost 4 and %d of cost 1, want 2 and 2", dear, cheap)
	}
}

func TestUnspentTokensGoBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLedger(2, 0)
		q := quota(100, time.Second)
		q.Burst = 1000
		spent := admitted(t, lease.NewTable(l), q, 500)
		if left := l.buckets[""].Tokens(); left >= 500 {
			t.Fatalf("%v tokens are left, so none was borrowed", left)
		}
		time.Sleep(300 * time.Millisecond)
		if got := admitted(t, lease.NewTable(l), q, 1000); got != 1000-spent+30 {
			t.Errorf("the other instance got %d, want the %d unspent and 30 new", got, 1000-spent)
		}
	})
}

func TestRefundServesTheNextCallOrGoesBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLedger(2, 0)
		table, q := lease.NewTable(l), quota(3, time.Hour)
		admitted(t, table, q, 4)
		table.Refund(q)
		if got := admitted(t, table, q, 2); got != 1 {
			t.Errorf("granted %d after one refund, want 1", got)
		}
		table.Refund(q)
		time.Sleep(time.Second)
		if got := admitted(t, lease.NewTable(l), q, 2); got != 1 {
			t.Errorf("the other instance got %d, want 1", got)
		}
	})
}

func TestLoweredRateDoesNotSpendTheOldLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLedger(1, 0)
		table := lease.NewTable(l)
		admitted(t, table, quota(1e6, time.Second), 1000)
		l.err = errors.New("away")
		if got := admitted(t, table, quota(1e6, time.Second), 1); got != 1 {
			t.Fatal("no lease is at hand")
		}
		if _, err := table.Take(quota(1, time.Second)); !errors.Is(err, l.err) {
			t.Errorf("got %v, want the ledger asked", err)
		}
	})
}

func TestChurnIsBoundedAndFreesNoKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table, q := lease.NewTable(newLedger(1, 0)), quota(1, time.Hour)
		const keys = lease.MaxKeys + 100
		for i := range keys {
			q.Key = strconv.Itoa(i)
			admitted(t, table, q, 1)
		}
		if table.Len() != lease.MaxKeys {
			t.Errorf("the table holds %d keys, want %d", table.Len(), lease.MaxKeys)
		}
		if admitted(t, table, q, 1) != 0 {
			t.Error("a key beyond the cap got a second token")
		}
		time.Sleep(time.Second)
		table.Sweep()
		q.Key = "0"
		if table.Len() != 0 || admitted(t, table, q, 1) != 0 {
			t.Errorf("after a sweep the table holds %d keys, or a forgotten one got a second token", table.Len())
		}
	})
}

func TestHotKeyDoesNotAllocate(t *testing.T) {
	for name, q := range map[string]policy.Quota{"granted": quota(1e9, time.Second), "refused": quota(1, time.Hour)} {
		table := lease.NewTable(newLedger(1, 0))
		q.Limit, q.Key, q.Now = "shop/detail", "a client's key of more than thirty-two bytes", time.Now()
		admitted(t, table, q, 10000)
		if allocs := testing.AllocsPerRun(1000, func() { _, _ = table.Take(q) }); allocs != 0 {
			t.Errorf("%s: %v allocations a call", name, allocs)
		}
	}
}
