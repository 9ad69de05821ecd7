package otelx

import (
	"cmp"
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/spillway/spillway/otelx/internal/spanname"
	"github.com/spillway/spillway/policy"
)

// spans marks events in the trace of the call that they concern.
type spans struct {
	tracer trace.Tracer
	labels labelCache
}

func (s spans) record(ctx context.Context, e *policy.Event) {
	switch e.Kind {
	case policy.EventReject:
		s.reject(ctx, e)
	case policy.EventBreaker:
		s.breaker(ctx, e)
	case policy.EventReplica:
		s.replica(ctx, e)
	case policy.EventFallback:
		span := s.start(ctx, spanname.Fallback, e, cmp.Or(string(e.Reason), "call_failed"))
		span.SetAttributes(fallbackKey.String(string(e.Fallback)))
		if e.Fallback == policy.FallbackStale {
			span.SetAttributes(millis("spillway.age_ms", e.Duration))
		}
		span.End()
	case policy.EventFault:
		span := s.start(ctx, spanname.Fault, e, "injected")
		span.SetAttributes(append(statusAttributes(e.Status), millis("spillway.delay_ms", e.Duration))...)
		span.End()
	case policy.EventStore:
		s.store(ctx, e)
	case policy.EventWait:
		addWait(ctx, e)
	case policy.EventRetry:
		addAttempt(ctx, "spillway.retry", e)
	case policy.EventHedge:
		addAttempt(ctx, "spillway.hedge", e)
	}
}

// start gives the route and reason at the start, where a sampler can see them.
func (s spans) start(ctx context.Context, name string, e *policy.Event, reason string) trace.Span {
	if e.Traceparent != "" && !trace.SpanContextFromContext(ctx).IsValid() {
		ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": e.Traceparent})
	}
	_, span := s.tracer.Start(ctx, name, s.labels.with(e.Route, reasonKey, reason).start()...)
	setImpliedPort(span, e)
	return span
}

func (s spans) reject(ctx context.Context, e *policy.Event) {
	span := s.start(ctx, spanname.Reject, e, string(e.Reason))
	if span.IsRecording() {
		span.SetAttributes(attribute.Bool("spillway.shadow", e.Shadow), millis("spillway.retry_after_ms", e.Duration))
		if !e.Shadow {
			fail(span, string(e.Reason), string(e.Reason))
		}
	}
	span.End()
}

func (s spans) breaker(ctx context.Context, e *policy.Event) {
	switch change := e.Change; {
	case change.To == policy.StateOpen:
		span := s.start(ctx, spanname.Trip, e, change.Cause)
		span.SetAttributes(
			attribute.String("spillway.breaker.from", string(change.From)),
			attribute.Int("spillway.breaker.calls", change.Calls),
			attribute.Int("spillway.breaker.failures", change.Failures),
			attribute.Int("spillway.breaker.slow_calls", change.Slow),
			attribute.Int("spillway.breaker.consecutive_failures", change.Consecutive),
			millis("spillway.breaker.open_for_ms", change.OpenFor),
		)
		fail(span, change.Cause, change.Cause)
		span.End()
	case change.From == policy.StateHalfOpen:
		s.start(ctx, spanname.Recover, e, "probes_passed").End()
	}
}

func (s spans) store(ctx context.Context, e *policy.Event) {
	name, reason := spanname.StoreRecover, "store_back"
	if e.Err != nil {
		name, reason = spanname.StoreFallback, "store_away"
	}
	_, span := s.tracer.Start(ctx, name, trace.WithAttributes(serviceAttribute(e.Engine), reasonKey.String(reason)))
	if e.Err != nil {
		fail(span, reason, validText(e.Err.Error()))
	}
	span.End()
}

// addAttempt notes a retry or a hedge on the call's own span, which may make
// calls to several dependencies; so the event names its route.
func addAttempt(ctx context.Context, name string, e *policy.Event) {
	span := trace.SpanFromContext(ctx)
	if !span.IsRecording() {
		return
	}
	attrs := append(routeAttributes(e.Route), attribute.Int("spillway.attempt", e.Attempt), millis("spillway.delay_ms", e.Duration))
	span.AddEvent(name, trace.WithAttributes(append(attrs, statusAttributes(e.Status)...)...))
}

func addWait(ctx context.Context, e *policy.Event) {
	if span := trace.SpanFromContext(ctx); span.IsRecording() {
		span.AddEvent("spillway.wait", trace.WithAttributes(append(routeAttributes(e.Route), millis("spillway.delay_ms", e.Duration))...))
	}
}

// fail marks a span as an error, of a type that has few values.
func fail(span trace.Span, errorType, description string) {
	span.SetAttributes(semconv.ErrorTypeKey.String(errorType))
	span.SetStatus(codes.Error, description)
}

func millis(key attribute.Key, d time.Duration) attribute.KeyValue {
	return key.Float64(float64(d) / float64(time.Millisecond))
}
