package policy_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway/spillway/policy"
)

// offer makes a call each millisecond, without waiting for any, and counts
// those admitted.
func (r rig) offer(d time.Duration) int {
	var admitted atomic.Int64
	var calls sync.WaitGroup
	for range d / time.Millisecond {
		calls.Go(func() {
			if r.call(0, nil) == nil {
				admitted.Add(1)
			}
		})
		time.Sleep(time.Millisecond)
	}
	calls.Wait()
	return int(admitted.Load())
}

var algorithms = []string{"token_bucket", "leaky_bucket", "sliding_window", "fixed_window"}

func TestTenTimesTheRateAdmitsTheRate(t *testing.T) {
	for _, algorithm := range algorithms {
		bubble(t, "limits: [{rate: 100/s, algorithm: "+algorithm+"}]", func(r rig) {
			r.offer(time.Second)
			between(r, algorithm, r.offer(10*time.Second), 980, 1020)
		})
	}
}

func TestAReloadKeepsWhatABucketHasSpent(t *testing.T) {
	for _, c := range []struct {
		spent int
		rates []string
		left  int
	}{
		{1, []string{"1000/h"}, 999},
		{100, []string{"150/h"}, 50},
		{2, []string{"10/h"}, 8},
		{50, []string{"10/h"}, 0},
		{2, []string{"10/h", "100/h"}, 97},
	} {
		bubble(t, "limits: [{rate: 100/h}]", func(r rig) {
			take := func(calls int) (admitted int) {
				for range calls {
					if r.call(0, nil) == nil {
						admitted++
					}
				}
				return admitted
			}
			take(c.spent)
			for i, rate := range c.rates {
				take(i)
				r.apply(withDefaults(r.T, "limits: [{rate: "+rate+"}]"))
			}
			want(r, fmt.Sprint("left of ", c.rates, " with ", c.spent, " spent"), take(2000), c.left)
		})
	}
}

func TestAnEmptyListInGoIsNotTakenForEveryRule(t *testing.T) {
	cfg := policy.Config{Overrides: []policy.Override{{Rules: []string{}, Until: time.Now(), ScaleLimits: 0.1}}}
	if err := cfg.Validate(); err == nil || !strings.Contains(err.Error(), "overrides[0].rules: is an empty list") {
		t.Errorf("got %v", err)
	}
}

func TestRetryAfterIsTrue(t *testing.T) {
	for _, limit := range []string{"token_bucket", "sliding_window", "fixed_window"} {
		bubble(t, "limits: [{rate: 7/m, algorithm: "+limit+"}]", func(r rig) {
			for range 20 {
				time.Sleep(1234 * time.Millisecond)
				rejection, refused := errors.AsType[*policy.Rejection](r.call(0, nil))
				if !refused {
					continue
				}
				time.Sleep(rejection.RetryAfter - time.Microsecond)
				want(r, limit+": just before", errors.Is(r.call(0, nil), policy.ErrRejected), true)
				time.Sleep(time.Microsecond)
				want(r, limit+": on time", r.call(0, nil), nil)
			}
			want(r, "some were refused", r.route().Rejects[policy.RateLimited] > 0, true)
		})
	}
}

func TestALeakyBucketSpacesCallsUpToItsWait(t *testing.T) {
	bubble(t, "limits: [{rate: 100/s, algorithm: leaky_bucket, max_wait: 50ms}]", func(r rig) {
		began, ended := time.Now(), make(chan time.Duration, 20)
		for range 20 {
			go func() {
				if r.call(0, nil) == nil {
					ended <- time.Since(began)
				}
			}()
		}
		synctest.Wait()
		want(r, "queue length", r.route().Waiting, 5)
		for i := range time.Duration(6) {
			want(r, "turn", (<-ended).Round(time.Microsecond), i*10*time.Millisecond)
		}
		want(r, "refused", r.route().Rejects[policy.RateLimited], 14)
	})
}

func TestAWarmUpStartsAtAThirdAndReturnsAfterIdling(t *testing.T) {
	for _, algorithm := range algorithms {
		bubble(t, "limits: [{rate: 90/s, warm_up: 10s, algorithm: "+algorithm+"}]", func(r rig) {
			for range 2 {
				r.offer(time.Second)
				between(r, algorithm+": cold", r.offer(time.Second), 33, 50)
				r.offer(9 * time.Second)
				between(r, algorithm+": warm", r.offer(2*time.Second), 170, 195)
				time.Sleep(time.Minute)
			}
		})
	}
}

func TestALimitKeepsItsSpentTokensAsOthersComeAndGo(t *testing.T) {
	bubble(t, "limits: [{rate: 5/h}]", func(r rig) {
		want(r, "at first", r.offer(time.Second), 5)
		for _, limits := range []string{"{rate: 100/s}, {rate: 5/h}", "{rate: 5/h}, {rate: 900/d}, {rate: 100/s}", "{rate: 5/h}", "{rate: 5/d}"} {
			r.apply(withDefaults(r.T, "limits: ["+limits+"]"))
			want(r, "under "+limits, r.offer(time.Second), 0)
		}
	})
}

func TestAReloadKeepsSpentTokensAndChangesTheRate(t *testing.T) {
	for _, algorithm := range []string{"token_bucket", "sliding_window"} {
		bubble(t, "limits: [{rate: 10/m, algorithm: "+algorithm+"}]", func(r rig) {
			want(r, "at first", r.offer(100*time.Millisecond), 10)
			r.apply(withDefaults(r.T, "timeout: 1s, limits: [{rate: 10/m, algorithm: "+algorithm+"}]"))
			want(r, "after a reload", r.offer(100*time.Millisecond), 0)
			r.apply(withDefaults(r.T, "limits: [{rate: 100/s, algorithm: "+algorithm+"}]"))
			r.offer(time.Second)
			between(r, algorithm+": after a raise", r.offer(5*time.Second), 440, 510)
		})
	}
}

func TestAnOverrideBeginsAndEndsByItself(t *testing.T) {
	bubble(t, "", func(r rig) {
		// A bubble's clock starts at midnight on 1 January 2000.
		r.apply(parsedPolicy(r.T, `
outbound: {rules: [{name: dep, func: dep.*, limits: [{rate: 100/s}]}]}
overrides: [{name: sale, from: 2000-01-01T01:00:00Z, until: 2000-01-01T02:00:00Z, rules: [dep], scale_limits: 150%}]`))
		for _, rate := range []int{100, 150, 100} {
			r.offer(time.Second)
			between(r, "admitted", r.offer(time.Second), rate-1, rate+1)
			time.Sleep(time.Hour)
		}
	})
}

func TestRulesThatNameAPoolShareIt(t *testing.T) {
	bubble(t, "", func(r rig) {
		r.apply(parsedPolicy(r.T, `outbound: {rules: [{func: dep.*, bulkhead: {max: 1, pool: p}}, {func: other, bulkhead: {pool: p}}]}`))
		go r.call(time.Second, nil) //nolint:errcheck // it only takes the place
		synctest.Wait()
		want(r, "refusal", refusalOf(r.engine, "other", func() error { return nil }), policy.BulkheadFull)
		time.Sleep(2 * time.Second)
		want(r, "later", refusalOf(r.engine, "other", func() error { return nil }), "")
	})
}

func TestAnOverrideThatShrinksALimitStillAdmitsItsDearestCall(t *testing.T) {
	for _, algorithm := range algorithms {
		bubble(t, "", func(r rig) {
			r.apply(parsedPolicy(r.T, `
outbound: {defaults: {cost: 10, limits: [{rate: 10/s, algorithm: `+algorithm+`}]}}
overrides: [{name: calm, until: 2000-01-02T00:00:00Z, scale_limits: 50%}]`))
			want(r, algorithm, r.call(0, nil), nil)
		})
	}
}

func TestOurOwnQueueDoesNotOpenTheBreaker(t *testing.T) {
	bubble(t, "timeout: 500ms, limits: [{rate: 100/s, algorithm: leaky_bucket, max_wait: 490ms}]", func(r rig) {
		var calls sync.WaitGroup
		for range 3000 {
			calls.Go(func() { _ = r.call(50*time.Millisecond, nil) })
			time.Sleep(3 * time.Millisecond)
		}
		calls.Wait()
		want(r, "trips", len(r.engine.Status().Trips), 0)
		between(r, "served", int(r.route().Calls[policy.OutcomeSuccess]), 900, 950)
	})
}
