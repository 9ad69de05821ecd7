package integration_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/policy"
)

const touchy = "retry: off, breaker: {consecutive_failures: 3, open_for: 1m}"

func state(t *testing.T, e *policy.Engine) policy.BreakerState {
	t.Helper()
	eventually(t, "calls have ended", func() bool { return idle(e) })
	return onlyRoute(t, e).Breaker
}

func TestABreakerOpensAndRecovers(t *testing.T) {
	each(t, kinds, func(t *testing.T, k kind) {
		var status atomic.Int64
		status.Store(500)
		e := outbound(t, "breaker: {open_for: 300ms, ramp_up: 20ms}")
		l := connect(t, k, e, nil, func(served) answer { return answer{status: int(status.Load()), body: "x"} })
		for range 10 {
			equal(t, "status", l.call(t.Context()).status, 500)
		}
		equal(t, "state", state(t, e), policy.StateOpen)
		status.Store(200)
		eventually(t, "it closes", func() bool { l.call(t.Context()); return state(t, e) == policy.StateClosed })
	})
}

func TestClientErrorsDoNotOpenABreakerUnlessOverridden(t *testing.T) {
	strict := policy.WithClassifier(func(_ policy.Route, r classify.Result, _ error) classify.Result {
		r.Class = classify.Failure
		return r
	})
	each(t, kinds, func(t *testing.T, k kind) {
		for e, want := range map[*policy.Engine]policy.BreakerState{
			outbound(t, touchy): policy.StateClosed,
			outbound(t, touchy+", results: {failure: [404, NOT_FOUND]}"): policy.StateOpen,
			outbound(t, touchy, strict):                                  policy.StateOpen,
		} {
			l := connect(t, k, e, nil, always(404))
			for range 25 {
				l.call(t.Context())
			}
			equal(t, "state", state(t, e), want)
		}
	})
}

func TestOnlyFairTimeoutsOpenABreaker(t *testing.T) {
	each(t, kinds, func(t *testing.T, k kind) {
		e := outbound(t, touchy)
		cancels := make(chan context.CancelFunc, 1)
		l := connect(t, k, e, engine(t, "{}"), func(s served) answer {
			if s.header("X-Cancel") != "" {
				(<-cancels)()
			}
			return hang(s)
		})
		for range 5 {
			ctx, cancel := context.WithCancel(t.Context())
			cancels <- cancel
			l.call(ctx, "X-Cancel", "yes")
			l.call(within(t, 5*time.Millisecond))
		}
		equal(t, "after cancellations and short deadlines", state(t, e), policy.StateClosed)

		equal(t, "apply", e.Apply(parse(t, "outbound: {defaults: {timeout: 10ms, "+touchy+"}}")), nil)
		eventually(t, "our own timeout opens it", func() bool { return refusal(l.call(t.Context()).err) == policy.BreakerOpen })
	})
}

func TestOneDeadHostLeavesTheOthersAlone(t *testing.T) {
	each(t, kinds, func(t *testing.T, k kind) {
		e := outbound(t, touchy)
		dead, alive := connect(t, k, e, nil, always(503)), connect(t, k, e, nil, always(200))
		for range 3 {
			dead.call(t.Context())
		}
		equal(t, "dead", refusal(dead.call(t.Context()).err), policy.BreakerOpen)
		equal(t, "calls sent to it", dead.count(), 3)
		equal(t, "alive", alive.call(t.Context()).status, 200)
	})
}

func TestAHungDependencyFillsOnlyItsOwnBulkhead(t *testing.T) {
	each(t, kinds, func(t *testing.T, k kind) {
		e := outbound(t, "bulkhead: {max: 2}")
		hung, alive := connect(t, k, e, nil, hang), connect(t, k, e, nil, always(200))
		for range 2 {
			go hung.call(t.Context())
		}
		eventually(t, "it is full", func() bool { return hung.count() == 2 })
		equal(t, "hung", refusal(hung.call(t.Context()).err), policy.BulkheadFull)
		equal(t, "alive", alive.call(t.Context()).status, 200)
	})
}

func TestATripBetweenAttemptsLeavesTheRealFailure(t *testing.T) {
	each(t, retryable, func(t *testing.T, k kind) {
		l := connect(t, k, outbound(t, retrying+", breaker: {consecutive_failures: 2}"), nil, always(503))
		a := l.call(t.Context())
		equal(t, "status", a.status, 503)
		equal(t, "refusal", refusal(a.err), "")
		equal(t, "attempts", l.count(), 2)
		if a.err == nil {
			equal(t, "body", a.body, "503")
		}
	})
}

func TestABodyThatBreaksIsAFailure(t *testing.T) {
	each(t, httpKinds, func(t *testing.T, k kind) {
		e := outbound(t, touchy)
		c, url := httpServer(t, k, e, nil, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, "half")
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		}))
		for range 3 {
			fetch(c, request(t.Context(), http.MethodGet, url, nil))
		}
		equal(t, "state", state(t, e), policy.StateOpen)
	})
}

func TestAPeersRejectionsDoNotOpenABreaker(t *testing.T) {
	each(t, kinds, func(t *testing.T, k kind) {
		e := outbound(t, "idempotent: true, breaker: {consecutive_failures: 3}")
		l := connect(t, k, e, engine(t, "{switches: {x: off}, inbound: {defaults: {switch: x}}}"), always(200))
		for range 5 {
			a := l.call(t.Context())
			equal(t, "status", a.status, 503)
			equal(t, "reason", a.reason, "switched_off")
			equal(t, "don't retry", a.noRetry, true)
		}
		equal(t, "state", state(t, e), policy.StateClosed)
		equal(t, "retries", onlyRoute(t, e).Retries, 0)
	})
}

func TestStreamsThatServeUntilTheirDeadlineAreHealthy(t *testing.T) {
	e := outbound(t, touchy)
	c := (&service{output: func(s pb.TestService_StreamingOutputCallServer) error {
		_ = s.Send(payload("tick"))
		<-s.Context().Done()
		return s.Context().Err()
	}}).connect(t, e, nil)
	var watches sync.WaitGroup
	for range 5 {
		watches.Go(func() { _, _ = invoke(within(t, time.Second), serverStream, c) })
	}
	watches.Wait()
	equal(t, "state", state(t, e), policy.StateClosed)
}

func TestRenamingAWildcardKeepsABreakerOpen(t *testing.T) {
	const text = "outbound: {rules: [{http: 'GET /products/{%s}', " + touchy + "}]}"
	e := engine(t, fmt.Sprintf(text, "id"))
	c, url := httpServer(t, http1, e, nil, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }))
	for range 3 {
		fetch(c, request(t.Context(), http.MethodGet, url+"/products/1", nil))
	}
	equal(t, "apply", e.Apply(parse(t, fmt.Sprintf(text, "sku"))), nil)
	equal(t, "refusal", refusal(fetch(c, request(t.Context(), http.MethodGet, url+"/products/1", nil)).err), policy.BreakerOpen)
	equal(t, "pattern", onlyRoute(t, e).Pattern, "/products/{sku}")
}

func TestJoinedFailureIsAFailure(t *testing.T) {
	e := outbound(t, "")
	var err error
	for range 30 {
		_, err = policy.Do(t.Context(), e, "f", func(context.Context) (int, error) {
			return 0, errors.Join(status.Error(codes.NotFound, "not in the cache"), status.Error(codes.Unavailable, "store is down"))
		})
	}
	equal(t, "refusal", refusal(err), policy.BreakerOpen)
}

func TestRampNeedsAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := outbound(t, "bulkhead: {max: 5}, breaker: {open_for: 10s}")
		do := func(f func(context.Context) error) {
			_, _ = policy.Do(t.Context(), e, "f", func(ctx context.Context) (int, error) { return 0, f(ctx) })
		}
		for range 10 {
			do(func(context.Context) error { return errors.New("down") })
		}
		time.Sleep(12 * time.Second)
		for range 2 {
			do(func(context.Context) error { return nil })
		}
		equal(t, "state", onlyRoute(t, e).Breaker, policy.StateRamping)
		var wg sync.WaitGroup
		for range 600 { // It hangs again under load.
			wg.Go(func() { do(func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }) })
			time.Sleep(10 * time.Millisecond)
		}
		if r := onlyRoute(t, e); r.Breaker == policy.StateClosed {
			t.Errorf("closed with %d calls hanging and none answered", r.InFlight)
		}
		wg.Wait()
	})
}
