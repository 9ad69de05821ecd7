package tracing

import (
	"context"
	"strings"

	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/stats"
)

// ServerOption gives each call a span in its caller's trace.
func (s Service) ServerOption() grpc.ServerOption {
	if s.provider == nil {
		return grpc.EmptyServerOption{}
	}
	return grpc.StatsHandler(rpcSpans{s.Tracer(), trace.SpanKindServer})
}

// DialOption gives each attempt a span, and sends its traceparent.
func (s Service) DialOption() grpc.DialOption {
	if s.provider == nil {
		return grpc.EmptyDialOption{}
	}
	return grpc.WithStatsHandler(rpcSpans{s.Tracer(), trace.SpanKindClient})
}

const traceparent = "traceparent"

// rpcSpans is a stats.Handler, which sits nearer the wire than any interceptor.
type rpcSpans struct {
	tracer trace.Tracer
	kind   trace.SpanKind
}

func (h rpcSpans) TagRPC(ctx context.Context, info *stats.RPCTagInfo) context.Context {
	carrier := propagation.MapCarrier{}
	if h.kind == trace.SpanKindServer {
		carrier[traceparent] = strings.Join(metadata.ValueFromIncomingContext(ctx, traceparent), ",")
		ctx = propagation.TraceContext{}.Extract(ctx, carrier)
	}
	ctx, _ = h.tracer.Start(ctx, strings.TrimPrefix(info.FullMethodName, "/"), trace.WithSpanKind(h.kind))
	if h.kind == trace.SpanKindClient {
		propagation.TraceContext{}.Inject(ctx, carrier)
		ctx = metadata.AppendToOutgoingContext(ctx, traceparent, carrier[traceparent])
	}
	return ctx
}

func (rpcSpans) HandleRPC(ctx context.Context, event stats.RPCStats) {
	if end, ok := event.(*stats.End); ok {
		span := trace.SpanFromContext(ctx)
		if end.Error != nil {
			span.SetStatus(codes.Error, end.Error.Error())
		}
		span.End()
	}
}

func (rpcSpans) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }

func (rpcSpans) HandleConn(context.Context, stats.ConnStats) {}
