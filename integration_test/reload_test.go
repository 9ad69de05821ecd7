package integration_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

func TestANamedRuleKeepsItsLimitWhenItsPatternChanges(t *testing.T) {
	const rule = "inbound: {rules: [{name: a, http: '%s', limits: [{rate: 1/h, per: rule}]}]}"
	e := engine(t, fmt.Sprintf(rule, "GET /"))
	l := connect(t, http1, nil, e, always(200))
	l.call(t.Context())
	equal(t, "before", l.call(t.Context()).status, 429)
	equal(t, "error of the reload", e.Apply(parse(t, fmt.Sprintf(rule, "/"))), nil)
	runtime.GC()
	runtime.GC()
	equal(t, "after", l.call(t.Context()).status, 429)
}

func TestRetryUnderOldPolicyMintsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		y := "outbound: {defaults: {idempotent: true, retry: {backoff: off}, limits: [{rate: %s}]}}"
		e := engine(t, fmt.Sprintf(y, "10/h"))
		fail := make(chan struct{})
		go func() {
			_, _ = policy.Do(t.Context(), e, "f", func(context.Context) (int, error) { <-fail; return 0, errors.New("x") })
		}()
		synctest.Wait()
		equal(t, "error of the reload", e.Apply(parse(t, fmt.Sprintf(y, "1000/h"))), nil)
		admitted := 0
		take := func() {
			for range 2000 {
				if _, err := policy.Do(t.Context(), e, "f", func(context.Context) (int, error) { return 0, nil }); err == nil {
					admitted++
				}
			}
		}
		take()
		close(fail) // The call from before the reload asks for a retry.
		synctest.Wait()
		take()
		equal(t, "admitted", admitted, 999)
	})
}

func TestRaisedRateReachesAKey(t *testing.T) {
	for _, algorithm := range []string{"token_bucket", "leaky_bucket", "sliding_window", "fixed_window"} {
		t.Run(algorithm, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				y := "inbound: {defaults: {limits: [{rate: %s, per: ip, algorithm: " + algorithm + "}]}}"
				e := engine(t, fmt.Sprintf(y, "1/h"))
				h := httpmw.Middleware(e)(okHandler)
				hit(h, "/", "192.0.2.1:1")
				equal(t, "error of the reload", e.Apply(parse(t, fmt.Sprintf(y, "1/m"))), nil)
				time.Sleep(10 * time.Minute)
				w := hit(h, "/", "192.0.2.1:1")
				equal(t, algorithm+": ten idle minutes into 1/m, Retry-After "+w.Header().Get("Retry-After"), w.Code, 200)
			})
		})
	}
}
