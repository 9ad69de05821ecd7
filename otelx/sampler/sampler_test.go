package sampler_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/spillway/spillway/otelx/sampler"
)

func tracer(base sdktrace.Sampler) trace.Tracer {
	return sdktrace.NewTracerProvider(sdktrace.WithSampler(sampler.New(base))).Tracer("test")
}

func sampled(ctx context.Context, tracer trace.Tracer, name string) bool {
	_, span := tracer.Start(ctx, name)
	span.End()
	return span.SpanContext().IsSampled()
}

func TestOnlyRareSpansAreKeptInAnUnsampledTrace(t *testing.T) {
	state, _ := trace.ParseTraceState("vendor=1")
	parent := trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{2}, TraceState: state})
	ctx := trace.ContextWithRemoteSpanContext(t.Context(), parent)
	for name, want := range map[string]bool{
		"spillway.trip": true, "spillway.recover": true, "spillway.store.fallback": true, "spillway.store.recover": true,
		"spillway.reject": false, "spillway.fallback": false, "spillway.fault": false, "GET /": false,
	} {
		_, span := tracer(nil).Start(ctx, name)
		got := span.SpanContext()
		if got.IsSampled() != want || got.TraceID() != parent.TraceID() || got.TraceState().String() != "vendor=1" {
			t.Errorf("%s: sampled %v in %s with state %q; want %v in the parent's trace and state",
				name, got.IsSampled(), got.TraceID(), got.TraceState(), want)
		}
	}
}

func TestAFloodIsCappedAndThenForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tracer := tracer(nil)
		calls, rejects := 0, 0
		for range 100_000 { // 10,000 a second
			time.Sleep(100 * time.Microsecond)
			ctx, call := tracer.Start(t.Context(), "GET /")
			if sampled(ctx, tracer, "spillway.reject") {
				rejects++
			}
			if call.SpanContext().IsSampled() {
				calls++
			}
		}
		if rejects < 1400 || rejects > 1500 || calls < 1500 || calls > 1700 {
			t.Errorf("kept %d rejects and %d calls in 10s; want the bursts and 100 a second of each", rejects, calls)
		}
		time.Sleep(time.Second)
		for i := range 10_000 {
			if !sampled(t.Context(), tracer, "GET /") {
				t.Fatalf("call %d was dropped after the flood", i)
			}
		}
	})
}

func TestAFloodLeavesSampledTracesWhole(t *testing.T) {
	tracer := tracer(nil)
	ctx, _ := tracer.Start(t.Context(), "GET /")
	for i := range 2000 {
		sampled(t.Context(), tracer, "spillway.reject")
		if !sampled(ctx, tracer, "query") {
			t.Fatalf("child %d was dropped", i)
		}
	}
}

// stalled is an exporter whose collector does not answer until released.
type stalled struct {
	*tracetest.InMemoryExporter
	release chan struct{}
}

func (s stalled) ExportSpans(ctx context.Context, spans []sdktrace.ReadOnlySpan) error {
	<-s.release
	return s.InMemoryExporter.ExportSpans(ctx, spans)
}

func TestATripSurvivesAFloodThatWouldFillTheQueue(t *testing.T) {
	tripExported := func(s sdktrace.Sampler) (found bool) {
		synctest.Test(t, func(t *testing.T) {
			exporter := stalled{tracetest.NewInMemoryExporter(), make(chan struct{})}
			provider := sdktrace.NewTracerProvider(sdktrace.WithSampler(s), sdktrace.WithBatcher(exporter))
			defer func() { _ = provider.Shutdown(context.Background()) }()
			tracer := provider.Tracer("test")
			for range 20_000 {
				ctx, call := tracer.Start(t.Context(), "GET /")
				sampled(ctx, tracer, "spillway.reject")
				call.End()
			}
			synctest.Wait()
			for range 1000 { // Refill what the processor has just taken for its first batch.
				sampled(t.Context(), tracer, "spillway.reject")
			}
			sampled(t.Context(), tracer, "spillway.trip")
			close(exporter.release)
			if err := provider.ForceFlush(t.Context()); err != nil {
				t.Fatal(err)
			}
			for _, span := range exporter.GetSpans() {
				found = found || span.Name == "spillway.trip"
			}
		})
		return found
	}
	base := sdktrace.ParentBased(sdktrace.AlwaysSample())
	if tripExported(base) {
		t.Error("the flood did not fill the queue, so this test shows nothing")
	}
	if !tripExported(sampler.New(base)) {
		t.Error("the trip was crowded out")
	}
}
