package integration_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

const hedging = "idempotent: true, hedge: {after: 5ms}, retry: off, bulkhead: {max: 2}"

func TestAHedgeWinsAndTheLoserIsCancelled(t *testing.T) {
	each(t, oneShot, func(t *testing.T, k kind) {
		large := strings.Repeat("x", 1<<20)
		var cancelled atomic.Bool
		e := outbound(t, hedging)
		l := connect(t, k, e, nil, func(s served) answer {
			if s.n == 1 {
				defer cancelled.Store(true)
				return hang(s)
			}
			return answer{status: 200, body: large}
		})
		equal(t, "whole body", l.call(t.Context()).body == large, true)
		eventually(t, "the loser is cancelled", cancelled.Load)
		equal(t, "hedges", onlyRoute(t, e).Hedges, 1)
	})
}

func TestAQuickFailureDoesNotBeatASlowSuccess(t *testing.T) {
	each(t, oneShot, func(t *testing.T, k kind) {
		failed := make(chan struct{})
		l := connect(t, k, outbound(t, hedging), nil, func(s served) answer {
			if s.n == 2 {
				close(failed)
				return answer{status: 500, body: "bad"}
			}
			<-failed
			time.Sleep(20 * time.Millisecond)
			return answer{status: 200, body: "good"}
		})
		equal(t, "body", l.call(t.Context()).body, "good")
	})
}

func TestHedgesStopWithTheBudget(t *testing.T) {
	each(t, oneShot, func(t *testing.T, k kind) {
		e := outbound(t, "idempotent: true, hedge: {after: 1ms}")
		l := connect(t, k, e, nil, func(served) answer { time.Sleep(5 * time.Millisecond); return answer{status: 200} })
		began := time.Now()
		equal(t, "answered", admitted(t, l, 50), 50)
		if hedges := onlyRoute(t, e).Hedges; hedges < 10 || hedges > uint64(16+time.Since(began).Seconds()) {
			t.Errorf("%d hedges for 50 calls", hedges)
		}
	})
}

func TestOnlyIdempotentCallsAreHedged(t *testing.T) {
	l := connect(t, unary, outbound(t, "hedge: {after: 1ms}"), nil, func(served) answer {
		time.Sleep(30 * time.Millisecond)
		return answer{status: 200}
	})
	l.call(t.Context())
	equal(t, "attempts", l.count(), 1)
}

func TestAHedgeKeepsThePeersAdviceNotToRetry(t *testing.T) {
	var hits atomic.Int64
	hedged, answered := make(chan struct{}), make(chan struct{})
	c, url := httpServer(t, http2, outbound(t, "hedge: {after: 5ms}"), nil, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		switch hits.Add(1) {
		case 1:
			<-hedged
			defer close(answered)
			w.Header().Set("X-Should-Retry", "false")
		case 2:
			close(hedged)
			<-answered
			time.Sleep(50 * time.Millisecond)
		}
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	fetch(c, request(t.Context(), http.MethodGet, url, nil))
	equal(t, "attempts", hits.Load(), 2)
}

func TestAHedgeThatLostLeavesTheCallersRequestAlone(t *testing.T) {
	e := outbound(t, "hedge: {after: 1us}, retry: {budget: off}")
	c, url := httpServer(t, http1, e, nil, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.Header.Get("X-N"))
	}))
	req := request(within(t, time.Minute), http.MethodGet, url, nil)
	for i := range 200 {
		req.Header.Set("X-N", strconv.Itoa(i))
		equal(t, "body", fetch(c, req).body, strconv.Itoa(i))
	}
}

func TestABreakerThatIsPinnedClosedLetsCallsBeHedged(t *testing.T) {
	e := outbound(t, touchy)
	l := connect(t, unary, e, nil, func(s served) answer {
		if s.n == 4 {
			return hang(s)
		}
		return answer{status: 500}
	})
	for range 3 {
		l.call(t.Context())
	}
	equal(t, "state", state(t, e), policy.StateOpen)
	equal(t, "apply", e.Apply(parse(t, "outbound: {defaults: {timeout: 300ms, breaker: {force: closed}, "+hedging+"}}")), nil)
	l.call(t.Context())
	equal(t, "hedges", onlyRoute(t, e).Hedges, 1)
}

func TestHedgedDefaultTimeoutIsATimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := engine(t, "outbound: {defaults: {hedge: {after: 20ms}, fallback: {static: {body: x}}}}")
		c := &http.Client{Transport: httpmw.Transport(e, roundTripper(func(r *http.Request) (*http.Response, error) {
			<-r.Context().Done()
			return nil, r.Context().Err()
		}))}
		if a := fetch(c, request(t.Context(), http.MethodGet, "http://127.0.0.1/", nil)); a.fallback != "static" {
			t.Errorf("no fallback: %v", a.err)
		}
	})
}

func TestARefusedHedgeSpendsNoBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := engine(t, "outbound: {defaults: {idempotent: true, bulkhead: {max: 1}, hedge: {after: 1ms}}}")
		for range 25 {
			_, _ = policy.Do(t.Context(), e, "x", func(context.Context) (int, error) { time.Sleep(2 * time.Millisecond); return 0, nil })
		}
		n := 0
		_, _ = policy.Do(t.Context(), e, "x", func(context.Context) (int, error) { n++; return 0, errors.New("x") })
		equal(t, "attempts, with no hedge or retry ever sent", n, 3)
	})
}
