package compat

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"
)

func TestWithOtelhttp(t *testing.T) {
	r := newTraced(t, `
inbound: {rules: [{name: detail, http: "GET /products/{id}", limits: [{rate: 2/h, per: "header:X-Key"}]}]}
outbound: {defaults: {retry: {attempts: 2}}}`)
	var served atomic.Int32
	mux := http.NewServeMux()
	mux.HandleFunc("GET /products/{id}", func(w http.ResponseWriter, _ *http.Request) {
		if served.Add(1) == 1 {
			w.WriteHeader(http.StatusBadGateway)
		}
	})
	server, client := r.overHTTP(mux)

	ctx, call := r.traces.Tracer("test").Start(t.Context(), "call")
	for _, want := range []int{http.StatusOK, http.StatusTooManyRequests} {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL+"/products/secret?token=secret", nil)
		check(t, err)
		request.Header.Set("X-Key", "secret")
		got, err := do(client, request)
		if check(t, err); got.StatusCode != want {
			t.Errorf("status %d, want %d", got.StatusCode, want)
		}
	}
	call.End()
	server.Close()

	reject := r.span("spillway.reject", "spillway.reason=rate_limited", "spillway.rule=detail", "spillway.direction=inbound",
		"http.request.method=GET", "http.route=/products/{id}")
	if got := r.lineage(reject); got != "server client internal" {
		t.Errorf("the reject is under %q", got)
	}
	attempts, routed := 0, 0
	for _, span := range r.exported.Ended() {
		if span.SpanKind() == trace.SpanKindClient {
			attempts++
		}
		if span.Name() == "GET /products/{id}" {
			routed++
		}
	}
	var metrics metricdata.ResourceMetrics
	check(t, r.reader.Collect(t.Context(), &metrics))
	if events := r.span("call").Events(); attempts != 3 || routed < 2 || len(events) != 1 {
		t.Errorf("%d client spans, %d server spans named for the route and events %v; want 3, at least 2, and one retry", attempts, routed, events)
	}
	if ours := fmt.Sprint(reject.Attributes(), reject.Status(), r.span("call").Events(), metrics.ScopeMetrics); strings.Contains(ours, "secret") {
		t.Errorf("a path, query or key leaked: %s", ours)
	}
}

func TestWithOtelgrpc(t *testing.T) {
	r := newTraced(t, `
switches: {a: off}
inbound: {rules: [{grpc: grpc.testing.TestService/StreamingOutputCall, switch: a}]}
outbound: {defaults: {breaker: {consecutive_failures: 2}}}`)
	client, stop := r.overGRPC(func(context.Context) error { return status.Error(codes.Internal, "down") })

	ctx, call := r.traces.Tracer("test").Start(t.Context(), "call")
	for range 3 {
		_, _ = client.EmptyCall(ctx, &pb.Empty{})
	}
	stream, err := client.StreamingOutputCall(ctx, &pb.StreamingOutputCallRequest{})
	check(t, err)
	if _, err := stream.Recv(); status.Code(err) != codes.Unavailable {
		t.Errorf("the stream ended with %v", err)
	}
	call.End()
	stop()

	unary := []string{"rpc.system.name=grpc", "rpc.method=grpc.testing.TestService/EmptyCall", "server.address=127.0.0.1"}
	for _, c := range []struct {
		span    sdktrace.ReadOnlySpan
		lineage string
	}{
		{r.span("spillway.trip", unary...), "internal"},
		{r.span("spillway.reject", append(unary, "spillway.reason=breaker_open")...), "internal"},
		{r.span("spillway.reject", "spillway.direction=inbound", "rpc.method=grpc.testing.TestService/StreamingOutputCall"), "server client internal"},
	} {
		if got := r.lineage(c.span); got != c.lineage {
			t.Errorf("%s %v is under %q, want %q", c.span.Name(), c.span.Attributes(), got, c.lineage)
		}
	}
}

func TestStaleAnswersAreKeptApartByBaggage(t *testing.T) {
	// Each returns a way to call a dependency, and to hear whether that succeeded.
	for name, connect := range map[string]func(*traced, func(context.Context) error) func(context.Context) bool{
		"HTTP": func(r *traced, handle func(context.Context) error) func(context.Context) bool {
			server, client := r.overHTTP(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
				if handle(request.Context()) != nil {
					w.WriteHeader(http.StatusServiceUnavailable)
				}
				fmt.Fprint(w, "an answer")
			}))
			return func(ctx context.Context) bool {
				request, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
				check(r.T, err)
				got, err := do(client, request)
				return err == nil && got.StatusCode == http.StatusOK
			}
		},
		"gRPC": func(r *traced, handle func(context.Context) error) func(context.Context) bool {
			client, _ := r.overGRPC(handle)
			return func(ctx context.Context) bool {
				_, err := client.EmptyCall(ctx, &pb.Empty{})
				return err == nil
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newTraced(t, "outbound: {defaults: {reads: true, retry: off, fallback: {stale: 1m}}}")
			var down atomic.Bool
			call := connect(r, func(ctx context.Context) error {
				if down.Load() || baggage.FromContext(ctx).Member("tenant").Value() != "a" {
					return status.Error(codes.Unavailable, "down, or sent no baggage")
				}
				return nil
			})
			succeeds := func(text string) bool {
				bag, err := baggage.Parse(text)
				check(t, err)
				ctx, span := r.traces.Tracer("test").Start(baggage.ContextWithBaggage(t.Context(), bag), "call")
				defer span.End()
				return call(ctx)
			}
			if !succeeds("tenant=a,region=eu") {
				t.Fatal("the first call failed")
			}
			down.Store(true)
			for text, want := range map[string]bool{
				"tenant=a,region=eu": true, "region=eu,tenant=a": true, "tenant=b,region=eu": false, "tenant=a": false, "": false,
			} {
				if got := succeeds(text); got != want {
					t.Errorf("with the baggage %q, answered from the stale copy: %v", text, got)
				}
			}
		})
	}
}
