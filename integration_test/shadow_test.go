package integration_test

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

func countRejects(n *atomic.Int64) policy.Option {
	return policy.WithObserver(policy.ObserverFunc(func(_ context.Context, e policy.Event) {
		if e.Kind == policy.EventReject {
			n.Add(1)
		}
	}))
}

func TestShadowLimitsReportWhatEnforceRefuses(t *testing.T) {
	got := map[string]int64{}
	for _, mode := range []string{"enforce", "shadow"} {
		synctest.Test(t, func(t *testing.T) {
			var n atomic.Int64
			h := httpmw.Middleware(inbound(t, "mode: "+mode+", limits: [{rate: 5/m, per: ip}, {rate: 50/m}]", countRejects(&n)))(okHandler)
			for range 100 {
				hit(h, "/", "192.0.2.1:1")
			}
			got[mode+" abuser"] = n.Swap(0)
			for i := range 20 {
				hit(h, "/", fmt.Sprintf("192.0.2.%d:1", i+2))
			}
			got[mode+" others"] = n.Load()
		})
	}
	equal(t, "shadow rejects of the abuser's 100 calls", got["shadow abuser"], got["enforce abuser"])
	equal(t, "shadow rejects of 20 other clients", got["shadow others"], got["enforce others"])
}

func TestShadowBulkheadReportsWhatEnforceRefuses(t *testing.T) {
	got := map[string]int64{}
	for _, mode := range []string{"enforce", "shadow"} {
		synctest.Test(t, func(t *testing.T) {
			var n atomic.Int64
			h := httpmw.Middleware(inbound(t, "shed: off, mode: "+mode+", bulkhead: {max: 10}", countRejects(&n)))(
				http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(115 * time.Millisecond) }))
			var wg sync.WaitGroup
			for range 600 {
				wg.Go(func() { hit(h, "/", "192.0.2.1:1") })
				time.Sleep(10 * time.Millisecond)
			}
			wg.Wait()
			got[mode] = n.Load()
		})
	}
	equal(t, "shadow rejects of 600", got["shadow"], got["enforce"])
}

func TestShadowModeRefusesNothing(t *testing.T) {
	each(t, kinds, func(t *testing.T, k kind) {
		const shadowed = "{switches: {x: %s}, inbound: {defaults: {mode: shadow, switch: x, limits: [{rate: 2/h}]}}}"
		e := engine(t, fmt.Sprintf(shadowed, "off"))
		l := connect(t, k, nil, e, always(200))
		equal(t, "admitted while off", admitted(t, l, 5), 5)
		equal(t, "error of the reload", e.Apply(parse(t, fmt.Sprintf(shadowed, "on"))), nil)
		equal(t, "admitted while on", admitted(t, l, 5), 5)
		equal(t, "would be switched off", onlyRoute(t, e).Shadowed[policy.SwitchedOff], 5)
		equal(t, "would be limited", onlyRoute(t, e).Shadowed[policy.RateLimited], 3)
	})
}
