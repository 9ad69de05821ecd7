package otelx_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/grpcint"
	"github.com/spillway/spillway/httpmw"
)

func get(ctx context.Context, client *http.Client, url string, header http.Header) int {
	request := must(http.NewRequestWithContext(ctx, http.MethodGet, url, nil))
	request.Header = header
	response := must(client.Do(request))
	response.Body.Close()
	return response.StatusCode
}

// lineage names the kinds of a span's ancestors, nearest first.
func (r *rig) lineage(span sdktrace.ReadOnlySpan) string {
	for _, parent := range r.exported.Ended() {
		if parent.SpanContext().SpanID() == span.Parent().SpanID() {
			return strings.TrimSpace(parent.SpanKind().String() + " " + r.lineage(parent))
		}
	}
	return ""
}

func TestWithOtelhttp(t *testing.T) {
	r := newRig(t, sdktrace.AlwaysSample(), `
inbound: {rules: [{name: detail, http: "GET /products/{id}", limits: [{rate: 2/h, per: "header:X-Key"}]}]}
outbound: {defaults: {retry: {attempts: 2}}}`)
	options := []otelhttp.Option{otelhttp.WithTracerProvider(r.traces), otelhttp.WithPropagators(propagation.TraceContext{})}
	var served atomic.Int32
	mux := http.NewServeMux()
	mux.HandleFunc("GET /products/{id}", func(w http.ResponseWriter, _ *http.Request) {
		if served.Add(1) == 1 {
			w.WriteHeader(http.StatusBadGateway)
		}
	})
	server := httptest.NewServer(otelhttp.NewHandler(httpmw.Middleware(r.engine)(mux), "shop", options...))
	client := &http.Client{Transport: httpmw.Transport(r.engine, otelhttp.NewTransport(server.Client().Transport, options...))}

	ctx, call := r.traces.Tracer("test").Start(t.Context(), "call")
	for _, want := range []int{http.StatusOK, http.StatusTooManyRequests} {
		if got := get(ctx, client, server.URL+"/products/secret?token=secret", http.Header{"X-Key": {"secret"}}); got != want {
			t.Errorf("status %d, want %d", got, want)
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
	if events := r.span("call").Events(); attempts != 3 || routed < 2 || len(events) != 1 {
		t.Errorf("%d client spans, %d server spans named for the route and events %v; want 3, at least 2, and one retry", attempts, routed, events)
	}
	if ours := fmt.Sprint(reject.Attributes(), reject.Status(), r.span("call").Events(), r.collect()); strings.Contains(ours, "secret") {
		t.Errorf("a path, query or key leaked: %s", ours)
	}
}

func TestARejectJoinsTheIncomingTraceWhenNoSpanIsActive(t *testing.T) {
	r := newRig(t, sdktrace.AlwaysSample(), `{switches: {a: off}, inbound: {defaults: {switch: a, fallback: {static: {body: hi}}}}}`)
	server := httptest.NewServer(httpmw.Middleware(r.engine)(http.NotFoundHandler()))
	const traceID, spanID = "0102030405060708090a0b0c0d0e0f10", "1112131415161718"
	get(t.Context(), server.Client(), server.URL, http.Header{"Traceparent": {"00-" + traceID + "-" + spanID + "-01"}})
	server.Close()
	for _, name := range []string{"spillway.reject", "spillway.fallback"} {
		if parent := r.span(name, "spillway.reason=switched_off").Parent(); parent.TraceID().String() != traceID || parent.SpanID().String() != spanID {
			t.Errorf("%s is under %s/%s", name, parent.TraceID(), parent.SpanID())
		}
	}
}

type downService struct {
	testpb.UnimplementedTestServiceServer
}

func (downService) EmptyCall(context.Context, *testpb.Empty) (*testpb.Empty, error) {
	return nil, status.Error(codes.Internal, "down")
}

func TestWithOtelgrpc(t *testing.T) {
	r := newRig(t, sdktrace.AlwaysSample(), `
switches: {a: off}
inbound: {rules: [{grpc: grpc.testing.TestService/StreamingOutputCall, switch: a}]}
outbound: {defaults: {breaker: {consecutive_failures: 2}}}`)
	options := []otelgrpc.Option{otelgrpc.WithTracerProvider(r.traces), otelgrpc.WithPropagators(propagation.TraceContext{})}
	server := grpc.NewServer(append(grpcint.ServerOptions(r.engine), grpc.StatsHandler(otelgrpc.NewServerHandler(options...)))...)
	testpb.RegisterTestServiceServer(server, downService{})
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { _ = server.Serve(listener) }()
	conn := must(grpc.NewClient(listener.Addr().String(), append(grpcint.DialOptions(r.engine),
		grpc.WithStatsHandler(otelgrpc.NewClientHandler(options...)), grpc.WithTransportCredentials(insecure.NewCredentials()))...))
	client := testpb.NewTestServiceClient(conn)

	ctx, call := r.traces.Tracer("test").Start(t.Context(), "call")
	for range 3 {
		_, _ = client.EmptyCall(ctx, &testpb.Empty{})
	}
	if _, err := must(client.StreamingOutputCall(ctx, &testpb.StreamingOutputCallRequest{})).Recv(); status.Code(err) != codes.Unavailable {
		t.Errorf("the stream ended with %v", err)
	}
	call.End()
	conn.Close()
	server.GracefulStop()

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
