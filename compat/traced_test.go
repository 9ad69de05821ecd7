package compat

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/propagation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/spillway/spillway/grpcint"
	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/otelx"
	"github.com/spillway/spillway/policy"
)

var propagator = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})

// traced is an engine on both ends of a hop, beside otelhttp or otelgrpc.
type traced struct {
	*testing.T
	engine   *policy.Engine
	traces   *sdktrace.TracerProvider
	exported *tracetest.SpanRecorder
	reader   *sdkmetric.ManualReader
}

func newTraced(t *testing.T, text string) *traced {
	r := &traced{T: t, exported: tracetest.NewSpanRecorder(), reader: sdkmetric.NewManualReader()}
	r.traces = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.exported))
	meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader))
	r.engine = newEngine(t, text, policy.WithObserver(otelx.Observer(otelx.WithTracerProvider(r.traces), otelx.WithMeterProvider(meters))))
	return r
}

func (r *traced) overHTTP(handler http.Handler) (*httptest.Server, *http.Client) {
	options := []otelhttp.Option{otelhttp.WithTracerProvider(r.traces), otelhttp.WithPropagators(propagator)}
	server := serve(r.T, otelhttp.NewHandler(httpmw.Middleware(r.engine)(handler), "shop", options...))
	return server, &http.Client{Transport: httpmw.Transport(r.engine, otelhttp.NewTransport(server.Client().Transport, options...))}
}

type emptyService struct {
	pb.UnimplementedTestServiceServer
	handle func(context.Context) error
}

func (s emptyService) EmptyCall(ctx context.Context, _ *pb.Empty) (*pb.Empty, error) {
	return &pb.Empty{}, s.handle(ctx)
}

// overGRPC answers EmptyCall with handle. Every span has ended once stop returns.
func (r *traced) overGRPC(handle func(context.Context) error) (client pb.TestServiceClient, stop func()) {
	options := []otelgrpc.Option{otelgrpc.WithTracerProvider(r.traces), otelgrpc.WithPropagators(propagator)}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(r.T, err)
	server := grpc.NewServer(append(grpcint.ServerOptions(r.engine), grpc.StatsHandler(otelgrpc.NewServerHandler(options...)))...)
	pb.RegisterTestServiceServer(server, emptyService{handle: handle})
	go func() { _ = server.Serve(listener) }()
	conn, err := grpc.NewClient(listener.Addr().String(), append(grpcint.DialOptions(r.engine),
		grpc.WithStatsHandler(otelgrpc.NewClientHandler(options...)), grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	check(r.T, err)
	stop = func() { conn.Close(); server.GracefulStop() }
	r.Cleanup(stop)
	return pb.NewTestServiceClient(conn), stop
}

// span returns the one span with this name and these key=value attributes.
func (r *traced) span(name string, attrs ...string) sdktrace.ReadOnlySpan {
	r.Helper()
	found := slices.DeleteFunc(r.exported.Ended(), func(span sdktrace.ReadOnlySpan) bool {
		lacking := slices.Clone(attrs)
		for _, kv := range span.Attributes() {
			lacking = slices.DeleteFunc(lacking, func(attr string) bool { return attr == string(kv.Key)+"="+kv.Value.String() })
		}
		return span.Name() != name || len(lacking) > 0
	})
	if len(found) != 1 {
		r.Fatalf("%d spans are %s %v, want 1", len(found), name, attrs)
	}
	return found[0]
}

// lineage names the kinds of a span's ancestors, nearest first.
func (r *traced) lineage(span sdktrace.ReadOnlySpan) string {
	for _, parent := range r.exported.Ended() {
		if parent.SpanContext().SpanID() == span.Parent().SpanID() {
			return strings.TrimSpace(parent.SpanKind().String() + " " + r.lineage(parent))
		}
	}
	return ""
}
