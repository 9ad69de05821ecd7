package policy_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway/spillway/policy"
)

// trip fails calls until the breaker opens, and returns for how long.
func (r rig) trip() time.Duration {
	for r.route().Breaker != policy.StateOpen {
		_ = r.call(time.Millisecond, errBroken)
	}
	return r.engine.Status().Trips[0].OpenFor
}

func TestEachConditionOpensABreaker(t *testing.T) {
	for _, test := range []struct {
		cause, settings string
		// pattern repeats: . succeeds, x fails, s is slow.
		pattern string
		gap     time.Duration
		calls   int
	}{
		{"failure_ratio", "failure_ratio: 50%", ".x", 0, 20},
		{"failure_count", "failure_count: 5", "...x", 0, 20},
		{"consecutive_failures", "", "x", time.Hour, 10},
		{"slow_ratio", "slow_call: 100ms", ".s", 0, 20},
		{"", "", "xx.", 0, 500},
		{"", "failure_ratio: 50%", "..x", 0, 500},
		{"", "failure_count: 5", ".x", 2 * time.Second, 500},
	} {
		bubble(t, "breaker: {"+test.settings+"}", func(r rig) {
			calls := 0
			for ; calls < 500 && r.route().Breaker != policy.StateOpen; calls++ {
				time.Sleep(test.gap)
				switch test.pattern[calls%len(test.pattern)] {
				case '.':
					_ = r.call(time.Millisecond, nil)
				case 'x':
					_ = r.call(time.Millisecond, errBroken)
				default:
					_ = r.call(100*time.Millisecond, nil)
				}
			}
			want(r, test.cause+": calls", calls, test.calls)
			if trips := r.engine.Status().Trips; test.cause != "" {
				want(r, "cause", trips[0].Cause, test.cause)
			}
		})
	}
}

func TestTheOpenTimeDoublesAndIsForgiven(t *testing.T) {
	bubble(t, "breaker: {open_for: 10s}", func(r rig) {
		for _, seconds := range [][2]time.Duration{{10, 11}, {20, 22}, {40, 44}, {54, 60}, {54, 60}} {
			open := r.trip()
			between(r, "open for", open, seconds[0]*time.Second, seconds[1]*time.Second)
			time.Sleep(open - 1)
			rejection, _ := errors.AsType[*policy.Rejection](r.call(0, nil))
			want(r, "just before", *rejection, policy.Rejection{Reason: policy.BreakerOpen, Rule: "default", RetryAfter: 1})
			time.Sleep(time.Nanosecond)
			want(r, "the probe", r.call(0, errBroken), errBroken)
		}
		for range 300 {
			_ = r.call(time.Second, nil)
			time.Sleep(time.Second)
		}
		between(r, "after a healthy spell", r.trip(), 10*time.Second, 11*time.Second)
	})
}

func TestOnlyTheProbesPassAndLateResultsChangeNothing(t *testing.T) {
	bubble(t, "timeout: off, breaker: {open_for: 10s, ramp_up: off}", func(r rig) {
		var calls sync.WaitGroup
		for _, result := range []error{nil, errBroken} {
			for range 20 {
				calls.Go(func() { _ = r.call(12*time.Second, result) })
			}
		}
		synctest.Wait()
		time.Sleep(r.trip())
		for range 100 {
			calls.Go(func() { _ = r.call(5*time.Second, nil) })
		}
		time.Sleep(3 * time.Second)
		want(r, "probes", r.route().InFlight, 2)
		want(r, "after the late results", r.route().Breaker, policy.StateHalfOpen)
		calls.Wait()
		want(r, "after the probes", r.route().Breaker, policy.StateClosed)
	})
}

func TestALostProbeDoesNotBlockRecovery(t *testing.T) {
	for name, lose := range map[string]func(rig){
		"hangs": func(r rig) { go r.call(24*time.Hour, nil) }, //nolint:errcheck // it ends with the test
		"panics": func(r rig) {
			defer func() { _ = recover() }()
			_ = r.do(r.Context(), func(context.Context) error { panic("bug") })
		},
		"is cancelled": func(r rig) {
			ctx, cancel := context.WithCancel(r.Context())
			_ = r.do(ctx, func(context.Context) error { cancel(); return context.Canceled })
		},
		"is refused by a limit": func(r rig) {
			_, _, err := policy.DoWith(r.Context(), r.engine, "dep.call", nil, policy.Options[int]{Cost: 9999})
			want(r, "refused", errors.Is(err, policy.ErrRejected), true)
		},
	} {
		bubble(t, "timeout: off, limits: [{rate: 1000/s}], breaker: {open_for: 10s, ramp_up: off}", func(r rig) {
			time.Sleep(r.trip())
			lose(r)
			lose(r)
			time.Sleep(10 * time.Second)
			// These outlive their slots too, and must still count.
			want(r, name+": first", r.call(15*time.Second, nil), nil)
			want(r, name+": second", r.call(15*time.Second, nil), nil)
			want(r, name, r.route().Breaker, policy.StateClosed)
		})
	}
}

func TestTrafficRampsUp(t *testing.T) {
	bubble(t, "breaker: {open_for: 10s}", func(r rig) {
		time.Sleep(r.trip())
		var admitted [6]int
		for ms := range 6000 {
			if r.call(0, nil) == nil {
				admitted[ms/1000]++
			}
			time.Sleep(time.Millisecond)
		}
		for second, n := range admitted[:5] {
			between(r, fmt.Sprint("admitted in second ", second), n, 100+second*170, 200+second*190)
		}
		between(r, "admitted at last", admitted[5], 990, 1000)
	})
}

func TestAHalfHealthyDependencyDoesNotMakeItFlap(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for name, fails := range map[string]func(sentThisTick int) bool{
		"half its calls fail":    func(int) bool { return random.IntN(2) == 0 },
		"it has half the room":   func(sent int) bool { return sent > 5 },
		"it has a third of that": func(sent int) bool { return sent > 3 },
	} {
		bubble(t, "breaker: {failure_ratio: 50%, open_for: 10s}", func(r rig) {
			r.trip()
			for range 3000 { // five minutes
				sent := 0
				for range 10 {
					_ = r.do(r.Context(), func(context.Context) error {
						if sent++; fails(sent) {
							return errBroken
						}
						return nil
					})
				}
				time.Sleep(100 * time.Millisecond)
			}
			between(r, name+": trips", len(r.engine.Status().Trips), 1, 8)
		})
	}
}

// The observer calls back into the breaker, under random traffic.
func TestChangesAreLegalAndReportedInOrder(t *testing.T) {
	legal := map[[2]policy.BreakerState]bool{
		{policy.StateClosed, policy.StateOpen}: true, {policy.StateOpen, policy.StateHalfOpen}: true,
		{policy.StateHalfOpen, policy.StateOpen}: true, {policy.StateHalfOpen, policy.StateRamping}: true,
		{policy.StateRamping, policy.StateOpen}: true, {policy.StateRamping, policy.StateClosed}: true,
	}
	state, seen := policy.StateClosed, map[[2]policy.BreakerState]bool{}
	observer := policy.ObserverFunc(func(ctx context.Context, event policy.Event) {
		if event.Kind != policy.EventBreaker {
			return
		}
		_, _ = policy.Do(ctx, event.Engine, "dep.call", func(context.Context) (int, error) { return 0, nil })
		change := [2]policy.BreakerState{event.Change.From, event.Change.To}
		if change[0] != state || !legal[change] {
			t.Errorf("%v, while %s", change, state)
		}
		state, seen[change] = change[1], true
	})
	bubble(t, "breaker: {open_for: 200ms, max_open_for: 400ms, consecutive_failures: 4}", func(r rig) {
		var callers sync.WaitGroup
		for seed := range uint64(4) {
			callers.Go(func() {
				random := rand.New(rand.NewPCG(seed, 0))
				for range 4000 {
					var result error
					if random.IntN(10) < time.Now().Second()%10 {
						result = errBroken
					}
					_ = r.call(time.Duration(random.IntN(20))*time.Millisecond, result)
					time.Sleep(10 * time.Millisecond)
				}
			})
		}
		callers.Wait()
		want(r, "kinds of change seen", len(seen), len(legal))
	}, policy.WithObserver(observer))
}

func TestForcePinsABreakerAndAReloadKeepsItsState(t *testing.T) {
	bubble(t, "", func(r rig) {
		r.trip()
		r.apply(withDefaults(r.T, "breaker: {min_calls: 99}"))
		want(r, "still open", errors.Is(r.call(0, nil), policy.ErrRejected), true)
		r.apply(withDefaults(r.T, "breaker: {force: closed}"))
		for range 30 {
			want(r, "forced closed", r.call(0, errBroken), errBroken)
		}
		r.apply(withDefaults(r.T, "breaker: {min_calls: 99}"))
		want(r, "unpinned", r.route().Breaker, policy.StateClosed)
		want(r, "a call", r.call(0, nil), nil)
		r.apply(withDefaults(r.T, "breaker: {force: open}"))
		want(r, "forced open", errors.Is(r.call(0, nil), policy.ErrRejected), true)
		want(r, "marked", r.route().Forced, true)
	})
}

func TestChurnInNamesIsCappedAndClosesNoBreaker(t *testing.T) {
	bubble(t, "breaker: {open_for: 1h}", func(r rig) {
		r.trip()
		for i := range 60_000 {
			_, err := policy.Do(r.Context(), r.engine, fmt.Sprint("x.", i), func(context.Context) (int, error) { return 0, nil })
			want(r, "a new name", err, nil)
			time.Sleep(time.Millisecond)
		}
		between(r, "routes", len(r.engine.Status().Routes), 1, 1<<14+1)
		want(r, "still open", errors.Is(r.call(0, nil), policy.ErrRejected), true)
	})
}
