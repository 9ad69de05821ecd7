package otelx_test

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/spillway/spillway/otelx/sampler"
	"github.com/spillway/spillway/policy"
)

func TestATripAndARecoveryShowInAnUnsampledTrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sampler.New(sdktrace.NeverSample()), `
service: shop
outbound: {rules: [{name: db, func: db.*, breaker: {consecutive_failures: 3, open_for: 10s, probes: 1}}]}`)
		ctx, call := r.traces.Tracer("test").Start(t.Context(), "call")
		for range 5 {
			_ = r.call(ctx, "db.get", errDown)
		}
		trip := r.span("spillway.trip", "spillway.service=shop", "spillway.rule=db", "spillway.direction=outbound", "spillway.method=db.get",
			"spillway.reason=consecutive_failures", "spillway.breaker.consecutive_failures=3", "spillway.breaker.failures=3")
		if !trip.Parent().Equal(call.SpanContext()) || trip.Status().Code != codes.Error {
			t.Errorf("the trip has parent %v and status %v", trip.Parent(), trip.Status())
		}
		time.Sleep(2 * time.Second)
		r.want(1, "spillway.breaker.trips", "spillway.rule=db")
		r.want(2, "spillway.breaker.since_trip", "spillway.rule=db")
		r.want(3, "spillway.breaker.state")
		r.want(2, "spillway.rejects", "spillway.reason=breaker_open")
		r.want(3, "spillway.calls", "spillway.outcome=failure")
		r.want(3, "spillway.call.duration")

		time.Sleep(20 * time.Second)
		if err := r.call(ctx, "db.get", nil); err != nil {
			t.Fatal(err)
		}
		r.span("spillway.recover", "spillway.rule=db")
		r.want(1, "spillway.breaker.changes", "spillway.state=half_open")
		r.want(1, "spillway.breaker.state")
		time.Sleep(time.Minute)
		_ = r.call(ctx, "db.get", nil)
		r.want(0, "spillway.breaker.state")
		r.span("spillway.recover") // Closing after the ramp is no second recovery.
	})
}

func TestCountersAreExactWhenNothingIsSampled(t *testing.T) {
	r := newRig(t, sdktrace.NeverSample(), `outbound: {defaults: {limits: [{rate: 1/h, burst: 1000}]}}`)
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			for range 500 {
				_ = r.call(t.Context(), "mail.send", nil)
			}
		})
	}
	callers.Wait()
	r.want(1000, "spillway.calls", "spillway.outcome=success")
	r.want(3000, "spillway.calls", "spillway.outcome=rejected")
	r.want(3000, "spillway.rejects", "spillway.reason=rate_limited")
	r.want(1000, "spillway.limit.spent")
}

func TestCountersAreExactAcrossMoreRoutesThanAreCached(t *testing.T) {
	r := newRig(t, sdktrace.NeverSample(), `{}`)
	for i := range 20_000 {
		route := &policy.Route{Method: fmt.Sprint("m", i)}
		r.observer.Observe(t.Context(), policy.Event{Kind: policy.EventRetry, Route: route})
	}
	r.want(20_000, "spillway.retries")
}

func TestAShadowRejectIsNoErrorAndIsCountedApart(t *testing.T) {
	r := newRig(t, sdktrace.AlwaysSample(), `outbound: {rules: [{func: a, mode: shadow, limits: [{rate: 1/h}]}]}`)
	for range 2 {
		_ = r.call(t.Context(), "a", nil)
	}
	if span := r.span("spillway.reject", "spillway.shadow=true"); span.Status().Code != codes.Unset {
		t.Errorf("status is %v", span.Status())
	}
	r.want(1, "spillway.shadow.rejects", "spillway.reason=rate_limited")
	if _, series := r.metric("spillway.rejects"); series != 0 {
		t.Error("it was counted as a real one")
	}
}

func TestFaultsRetriesHedgesAndFallbacksAreMarked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sdktrace.AlwaysSample(), `
outbound:
  defaults: {idempotent: true}
  rules:
    - {func: broken, retry: {attempts: 2}, fault: {status: 503, until: 2000-01-01T01:00:00Z}, fallback: {static: {body: "7"}}}
    - {func: slow, hedge: {after: 10ms}}`)
		ctx, call := r.traces.Tracer("test").Start(t.Context(), "call")
		if err := r.call(ctx, "broken", nil); err != nil {
			t.Fatal(err)
		}
		must(policy.Do(ctx, r.engine, "slow", func(context.Context) (int, error) {
			time.Sleep(50 * time.Millisecond)
			return 1, nil
		}))
		call.End()
		time.Sleep(time.Second)

		r.span("spillway.fallback", "spillway.fallback=static", "spillway.reason=call_failed", "spillway.rule=broken")
		events := r.span("call").Events()
		if len(events) != 2 || events[0].Name != "spillway.retry" || events[1].Name != "spillway.hedge" ||
			!has(attribute.NewSet(events[0].Attributes...), "spillway.attempt=1", "spillway.rule=broken", "http.response.status_code=503") ||
			!has(attribute.NewSet(events[1].Attributes...), "spillway.delay_ms=10") {
			t.Errorf("the call's events are %v", events)
		}
		faults := 0
		for _, span := range r.exported.Ended() {
			if span.Name() == "spillway.fault" && span.Parent().Equal(call.SpanContext()) {
				faults++
			}
		}
		if faults != 2 {
			t.Errorf("%d fault spans, want one for each attempt", faults)
		}
		r.want(2, "spillway.faults")
		r.want(1, "spillway.retries")
		r.want(1, "spillway.hedges")
		r.want(1, "spillway.fallbacks", "spillway.fallback=static")
	})
}

// flakyStore grants everything, unless it is away.
type flakyStore struct{ away atomic.Bool }

func (s *flakyStore) Take(context.Context, policy.Quota) (policy.Grant, error) {
	return policy.Grant{OK: true}, s.Health().Err
}
func (s *flakyStore) Refund(policy.Quota) {}
func (s *flakyStore) Start(string) func() { return func() {} }
func (s *flakyStore) Health() policy.StoreHealth {
	if s.away.Load() {
		return policy.StoreHealth{Err: errDown, Instances: 3}
	}
	return policy.StoreHealth{Instances: 3}
}

func TestAStoreOutageIsMarkedAtBothEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var store flakyStore
		r := newRig(t, sdktrace.AlwaysSample(), `{service: shop, outbound: {limits: [{rate: 100/s, scope: cluster}]}}`, policy.WithStore(&store))
		store.away.Store(true)
		_ = r.call(t.Context(), "a", nil)
		r.span("spillway.store.fallback", "spillway.service=shop")
		r.want(1, "spillway.store.fallback")
		r.want(3, "spillway.store.instances")

		store.away.Store(false)
		time.Sleep(5 * time.Second)
		_ = r.call(t.Context(), "a", nil)
		r.span("spillway.store.recover")
		r.want(0, "spillway.store.fallback")
		r.want(1, "spillway.store.outages")
	})
}

func TestGaugesFollowTheEngineUntilItCloses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sdktrace.NeverSample(), `
switches: {reviews: off, search: on}
read_only: true
outbound:
  defaults: {bulkhead: {max: 5}}
  limits: [{rate: 1/s, burst: 2, max_wait: 10s}]
overrides: [{name: sale, until: 2000-01-02T00:00:00Z, scale_limits: 200%}]`)
		var calls sync.WaitGroup
		for i := range 5 {
			calls.Go(func() {
				_, _ = policy.Do(t.Context(), r.engine, fmt.Sprint("m", i%2), func(context.Context) (int, error) {
					time.Sleep(time.Second)
					return 0, nil
				})
			})
		}
		synctest.Wait()
		r.want(4, "spillway.in_flight")
		r.want(1, "spillway.queue.length")
		r.want(4, "spillway.bulkhead.in_use", "spillway.method=m0")
		r.want(5, "spillway.bulkhead.max", "spillway.method=m0")
		r.want(2, "spillway.limit.rate") // Once, though two routes share it.
		r.want(1, "spillway.override.active", "spillway.override=sale")
		r.want(0, "spillway.switch.on", "spillway.switch=reviews")
		r.want(1, "spillway.switch.on", "spillway.switch=search")
		r.want(1, "spillway.read_only")
		calls.Wait()
		r.want(0, "spillway.in_flight")

		_ = r.engine.Apply(policy.Config{Version: 99})
		r.want(1, "spillway.policy.refused")
		r.want(1, "spillway.policy.reloads", "spillway.result=refused")
		_ = r.engine.Apply(policy.Config{})
		r.want(0, "spillway.policy.refused")
		r.want(1, "spillway.policy.reloads", "spillway.result=applied")

		r.engine.Close()
		if _, series := r.metric("spillway.policy.info"); series != 0 {
			t.Error("a closed engine is still reported")
		}
	})
}

func TestNamesFromTheWireAreMadeValid(t *testing.T) {
	r := newRig(t, sdktrace.AlwaysSample(), `{}`)
	route := &policy.Route{Protocol: policy.GRPC, Method: "a\xff", Target: "dns:///b\xff:443"}
	r.observer.Observe(t.Context(), policy.Event{Kind: policy.EventReject, Route: route, Traceparent: "nonsense"})
	for _, attr := range r.span("spillway.reject", "server.address=b\uFFFD", "server.port=443").Attributes() {
		if !utf8.ValidString(attr.Value.AsString()) {
			t.Errorf("%s is %q", attr.Key, attr.Value.AsString())
		}
	}
}

func TestObservingACallAllocatesNothing(t *testing.T) {
	r := newRig(t, sdktrace.AlwaysSample(), `{}`)
	event := policy.Event{Kind: policy.EventCall, Route: &policy.Route{Method: "a"}, Outcome: policy.OutcomeSuccess, Duration: time.Millisecond}
	ctx := t.Context()
	if n := testing.AllocsPerRun(1000, func() { r.observer.Observe(ctx, event) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestTheManualNamesEverySpanMetricAndAttribute(t *testing.T) {
	manual := string(must(os.ReadFile("../docs/operating.md")))
	for _, file := range []string{"attributes.go", "counters.go", "gauges.go", "replicas.go", "spans.go", "internal/spanname/spanname.go"} {
		for _, name := range regexp.MustCompile(`"(spillway\.[a-z_.]+)"`).FindAllStringSubmatch(string(must(os.ReadFile(file))), -1) {
			if !strings.Contains(manual, "`"+name[1]+"`") {
				t.Errorf("docs/operating.md lacks %s", name[1])
			}
		}
	}
}

func BenchmarkObserve(b *testing.B) {
	observer := newRig(b, sdktrace.NeverSample(), `{}`).observer
	route := &policy.Route{Service: "shop", Direction: policy.Outbound, Protocol: policy.GRPC, Rule: "catalog", Target: "catalog:443", Method: "shop.Catalog/Get"}
	for name, event := range map[string]policy.Event{
		"call":             {Kind: policy.EventCall, Route: route, Outcome: policy.OutcomeSuccess, Duration: time.Millisecond},
		"unsampled_reject": {Kind: policy.EventReject, Route: route, Reason: policy.BreakerOpen},
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			ctx := b.Context()
			for b.Loop() {
				observer.Observe(ctx, event)
			}
		})
	}
}
