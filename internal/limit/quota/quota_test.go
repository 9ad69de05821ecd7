package quota_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway/spillway/internal/limit/quota"
)

// source is a program's data, behind a cache.
type source struct {
	cache           *quota.Cache[int]
	origin          time.Time
	lookups, errors atomic.Int64
}

func newSource(t *testing.T, lookup func(context.Context, string) (int, error)) *source {
	s := &source{origin: time.Now()}
	s.cache = quota.New(t.Context(), func(ctx context.Context, key string) (int, error) {
		s.lookups.Add(1)
		return lookup(ctx, key)
	}, func(error) { s.errors.Add(1) })
	return s
}

func (s *source) get(key string) (value int, took time.Duration) {
	began := time.Now()
	value = s.cache.Get(context.Background(), key, began.Sub(s.origin), time.Hour)
	return value, time.Since(began)
}

func TestAKeyIsLookedUpOnceAndRefreshedInTheBackground(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const delay = 10 * time.Millisecond
		var stored atomic.Int64
		stored.Store(5)
		s := newSource(t, func(context.Context, string) (int, error) {
			time.Sleep(delay)
			switch stored.Load() {
			case -1:
				return 0, errors.New("the database is away")
			case -2:
				panic("nil map")
			}
			return int(stored.Load()), nil
		})
		expect := func(want int, wait time.Duration, lookups int64) {
			t.Helper()
			var calls sync.WaitGroup
			for range 100 {
				calls.Go(func() {
					if got, took := s.get("acme"); got != want || took != wait {
						t.Errorf("got %d after %v, want %d after %v", got, took, want, wait)
					}
				})
			}
			calls.Wait()
			time.Sleep(2 * delay)
			if s.lookups.Load() != lookups {
				t.Fatalf("%d lookups, want %d", s.lookups.Load(), lookups)
			}
		}
		expect(5, delay, 1)
		stored.Store(7)
		expect(5, 0, 1)
		time.Sleep(quota.FreshFor)
		expect(5, 0, 2)
		expect(7, 0, 2)

		stored.Store(-1)
		time.Sleep(quota.FreshFor)
		expect(7, 0, 3)
		expect(7, 0, 3)
		stored.Store(-2)
		time.Sleep(quota.RetryAfter)
		expect(7, 0, 4)
		if s.errors.Load() != 2 {
			t.Errorf("%d errors were reported, want 2", s.errors.Load())
		}
	})
}

func TestASourceThatHangsHoldsNoCallForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSource(t, func(ctx context.Context, _ string) (int, error) { <-ctx.Done(); return 0, ctx.Err() })
		var calls sync.WaitGroup
		for i := range 1000 {
			calls.Go(func() {
				if got, took := s.get(strconv.Itoa(i)); got != 0 || took > quota.FirstWait {
					t.Errorf("got %d after %v", got, took)
				}
			})
		}
		calls.Wait()
		if s.lookups.Load() != quota.MaxLookups {
			t.Errorf("%d lookups are under way, want %d", s.lookups.Load(), quota.MaxLookups)
		}
		time.Sleep(2 * quota.LookupTimeout)
		s.get("late")
		if _, took := s.get("late"); took != 0 {
			t.Errorf("a second call waited %v for the same lookup", took)
		}
	})
}

func TestMadeUpKeysPushNoTenantOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const tenants = 100_000
		s := newSource(t, func(_ context.Context, key string) (int, error) { return strings.Count(key, "tenant"), nil })
		for i := range tenants {
			s.get("tenant" + strconv.Itoa(i))
		}
		for i := range quota.MaxKeys + 1000 {
			s.get(strconv.Itoa(i))
		}
		before := s.lookups.Load()
		for i := range tenants {
			if got, _ := s.get("tenant" + strconv.Itoa(i)); got != 1 {
				t.Fatalf("tenant %d got %d", i, got)
			}
		}
		s.get("0")
		if again := s.lookups.Load() - before; again != 1 {
			t.Errorf("%d keys were looked up again, want only the oldest made-up one", again)
		}
	})
}
