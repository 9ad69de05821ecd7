package policy_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway/spillway/policy"
)

var errBroken = errors.New("broken")

// rig is an engine in a synctest bubble.
type rig struct {
	*testing.T
	engine *policy.Engine
}

// bubble runs a test in virtual time, under the given outbound defaults.
func bubble(t *testing.T, defaults string, test func(rig), opts ...policy.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		engine, err := policy.New(withDefaults(t, defaults), append(opts, policy.WithLogger(slog.New(slog.DiscardHandler)))...)
		if err != nil {
			t.Fatal(err)
		}
		defer engine.Close()
		test(rig{t, engine})
	})
}

func withDefaults(t *testing.T, defaults string) policy.Config {
	t.Helper()
	return parsedPolicy(t, "outbound: {defaults: {"+defaults+"}}")
}

func (r rig) apply(cfg policy.Config) {
	r.Helper()
	if err := r.engine.Apply(cfg); err != nil {
		r.Fatal(err)
	}
}

func (r rig) do(ctx context.Context, fn func(context.Context) error) error {
	_, err := policy.Do(ctx, r.engine, "dep.call", func(ctx context.Context) (int, error) { return 0, fn(ctx) })
	return err
}

// call makes a call that takes so long and ends so.
func (r rig) call(takes time.Duration, result error) error {
	return r.do(r.Context(), func(ctx context.Context) error {
		select {
		case <-time.After(takes):
			return result
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

func (r rig) route() (status policy.RouteStatus) {
	if routes := r.engine.Status().Routes; len(routes) > 0 {
		status = routes[0]
	}
	return status
}

func want[T comparable](r rig, what string, got, want T) {
	r.Helper()
	if got != want {
		r.Errorf("%s = %v, want %v", what, got, want)
	}
}

func between[T int | float64 | time.Duration](r rig, what string, got, least, most T) {
	r.Helper()
	if got < least || got > most {
		r.Errorf("%s = %v, want %v to %v", what, got, least, most)
	}
}

func TestTheDeadlineThatACallGets(t *testing.T) {
	const ms = time.Millisecond
	for _, test := range []struct {
		defaults      string
		caller, given time.Duration
	}{
		{"", 0, 0}, {"", 1000 * ms, 900 * ms}, {"", time.Minute, time.Minute - 250*ms}, {"", 5 * ms, 4 * ms},
		{"timeout: 2s", 0, 2000 * ms}, {"timeout: 2s", 1000 * ms, 900 * ms}, {"timeout: 2s", time.Minute, 2000 * ms},
		{"timeout: 2s, attempt_timeout: 50ms", 0, 50 * ms}, {"timeout: off", 0, 0}, {"timeout: off, attempt_timeout: 1s", 0, 1000 * ms},
	} {
		bubble(t, test.defaults, func(r rig) {
			ctx := r.Context()
			if test.caller > 0 {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, test.caller)
				defer cancel()
			}
			var given time.Duration
			_ = r.do(ctx, func(ctx context.Context) error {
				if at, ok := ctx.Deadline(); ok {
					given = time.Until(at)
				}
				return nil
			})
			want(r, test.defaults+" under "+test.caller.String(), given, test.given)
		})
	}
}

func TestBackoffStaysWithinItsBounds(t *testing.T) {
	bubble(t, "idempotent: true, timeout: off, breaker: off, retry: {attempts: 10, backoff: 100ms, max_backoff: 1s, budget: off}", func(r rig) {
		var longest [10]time.Duration
		for range 100 {
			n, last := 0, time.Now()
			err := r.do(r.Context(), func(context.Context) error {
				longest[n], last = max(longest[n], time.Since(last)), time.Now()
				n++
				return errBroken
			})
			want(r, "error", err, errBroken)
		}
		for n := 1; n < len(longest); n++ {
			bound := min(100*time.Millisecond<<(n-1), time.Second)
			between(r, "the longest wait", longest[n], bound*3/4, bound)
		}
	})
}

func TestTheRetryBudgetIsATenthOfRecentCalls(t *testing.T) {
	bubble(t, "idempotent: true, breaker: off, retry: {backoff: off}", func(r rig) {
		for range 60_000 {
			_ = r.call(time.Millisecond, nil)
		}
		for range 10_000 {
			_ = r.call(time.Millisecond, errBroken)
		}
		// A healthy minute leaves two seconds' credit, and the floor adds about 20.
		between(r, "retries", int(r.route().Retries), 950, 1230)
	})
}

func TestHedgingAtAPercentileCutsTheTail(t *testing.T) {
	bubble(t, "idempotent: true, hedge: {after: p95}", func(r rig) {
		var slowest time.Duration
		for i := range 2000 {
			began, first := time.Now(), make(chan bool, 1)
			first <- i%50 == 49
			close(first)
			_ = r.do(r.Context(), func(ctx context.Context) error {
				takes := 10 * time.Millisecond
				if <-first {
					takes *= 20
				}
				select {
				case <-time.After(takes):
				case <-ctx.Done():
				}
				return ctx.Err()
			})
			slowest = max(slowest, time.Since(began))
		}
		between(r, "the slowest call", slowest, 20*time.Millisecond, 22*time.Millisecond)
		want(r, "hedges", r.route().Hedges, 40)
	})
}

func TestAPanicFreesEverything(t *testing.T) {
	for _, extra := range []string{"", ", hedge: {after: 1ms}", ", collapse: true"} {
		bubble(t, "idempotent: true, bulkhead: {max: 2}"+extra, func(r rig) {
			for range 5 {
				func() {
					defer func() { want(r, "panic", recover(), any("bug")) }()
					_, _, _ = policy.DoWith(r.Context(), r.engine, "dep.call", func(context.Context) (int, error) {
						time.Sleep(5 * time.Millisecond)
						panic("bug")
					}, policy.Options[int]{Key: "k"})
				}()
				time.Sleep(time.Second)
			}
			want(r, "in flight", r.route().InFlight, 0)
			want(r, "in the bulkhead", r.route().Bulkhead.InUse, 0)
		})
	}
}

func TestAStaleValueIsACopyUnderItsOwnKey(t *testing.T) {
	type cart struct{ Items []string }
	bubble(t, "fallback: {stale: 1m, static: {body: '{\"Items\": [\"none\"]}'}}", func(r rig) {
		get := func(key string, err error) (*cart, policy.Served) {
			c, served, _ := policy.DoWith(r.Context(), r.engine, "dep.call", func(context.Context) (*cart, error) {
				return &cart{[]string{key}}, err
			}, policy.Options[*cart]{Key: key})
			return c, served
		}
		live, _ := get("ann", nil)
		live.Items[0] = "changed"
		get("", nil)
		time.Sleep(time.Second)
		for range 2 {
			c, served := get("ann", errBroken)
			want(r, "items", c.Items[0], "ann")
			want(r, "served", served, policy.Served{Kind: policy.FallbackStale, Age: time.Second})
			c.Items[0] = "changed"
		}
		for _, key := range []string{"bob", ""} {
			c, served := get(key, errBroken)
			want(r, "items for "+key, c.Items[0], "none")
			want(r, "served", served.Kind, policy.FallbackStatic)
		}
		time.Sleep(time.Minute)
		_, served := get("ann", errBroken)
		want(r, "once it is too old", served.Kind, policy.FallbackStatic)
	})
}

func TestStaleMemoryIsCapped(t *testing.T) {
	bubble(t, "breaker: off, fallback: {stale: 1h}", func(r rig) {
		kept := 0
		for _, err := range []error{nil, errBroken} {
			for key := range rune(1000) {
				_, served, _ := policy.DoWith(r.Context(), r.engine, "dep.call", func(context.Context) ([]byte, error) {
					return make([]byte, 10_000), err
				}, policy.Options[[]byte]{Key: string(key)})
				if served.Kind != "" {
					kept++
				}
			}
		}
		between(r, "answers kept in a megabyte", kept, 80, 100)
	}, policy.WithStaleMemory(1_000_000))
}

func TestAnObserversPanicDoesNotFailTheCall(t *testing.T) {
	bubble(t, "", func(r rig) { want(r, "error", r.call(0, nil), nil) },
		policy.WithObserver(policy.ObserverFunc(func(context.Context, policy.Event) { panic("bug") })))
}

func parsedPolicy(t *testing.T, text string) policy.Config {
	t.Helper()
	cfg, err := policy.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}
