package otelx_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.uber.org/goleak"

	"github.com/spillway/spillway/otelx"
	"github.com/spillway/spillway/policy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// rig is an engine that reports to a real SDK.
type rig struct {
	testing.TB
	engine   *policy.Engine
	observer policy.Observer
	traces   *sdktrace.TracerProvider
	exported *tracetest.SpanRecorder
	reader   *sdkmetric.ManualReader
}

func newRig(t testing.TB, sampler sdktrace.Sampler, text string, opts ...policy.Option) *rig {
	r := &rig{TB: t, exported: tracetest.NewSpanRecorder(), reader: sdkmetric.NewManualReader()}
	r.traces = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.exported), sdktrace.WithSampler(sampler))
	r.observer = otelx.Observer(otelx.WithTracerProvider(r.traces),
		otelx.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader))))
	r.engine = must(policy.New(must(policy.Parse([]byte(text))),
		append([]policy.Option{policy.WithObserver(r.observer), policy.WithLogger(slog.New(slog.DiscardHandler))}, opts...)...))
	t.Cleanup(func() { r.engine.Close() })
	return r
}

var errDown = errors.New("down")

func (r *rig) call(ctx context.Context, name string, result error) error {
	_, err := policy.Do(ctx, r.engine, name, func(context.Context) (int, error) { return 1, result })
	return err
}

// span returns the one span with this name and these key=value attributes.
func (r *rig) span(name string, attrs ...string) sdktrace.ReadOnlySpan {
	r.Helper()
	var found []sdktrace.ReadOnlySpan
	var seen []string
	for _, span := range r.exported.Ended() {
		set := attribute.NewSet(span.Attributes()...)
		seen = append(seen, span.Name()+" "+set.Encoded(attribute.DefaultEncoder()))
		if span.Name() == name && has(set, attrs...) {
			found = append(found, span)
		}
	}
	if len(found) != 1 {
		r.Fatalf("%d spans are %s %v, want 1, among:\n%s", len(found), name, attrs, strings.Join(seen, "\n"))
	}
	return found[0]
}

func has(set attribute.Set, attrs ...string) bool {
	for _, attr := range attrs {
		key, want, _ := strings.Cut(attr, "=")
		if got, ok := set.Value(attribute.Key(key)); !ok || got.String() != want {
			return false
		}
	}
	return true
}

func (r *rig) collect() []metricdata.Metrics {
	var data metricdata.ResourceMetrics
	if err := r.reader.Collect(context.Background(), &data); err != nil {
		r.Fatal(err)
	}
	if len(data.ScopeMetrics) == 0 {
		return nil
	}
	return data.ScopeMetrics[0].Metrics
}

// metric adds up the series that have these attributes. A histogram gives its count.
func (r *rig) metric(name string, attrs ...string) (sum float64, series int) {
	add := func(set attribute.Set, value float64) {
		if has(set, attrs...) {
			sum, series = sum+value, series+1
		}
	}
	for _, m := range r.collect() {
		if m.Name != name {
			continue
		}
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, p := range data.DataPoints {
				add(p.Attributes, float64(p.Value))
			}
		case metricdata.Sum[float64]:
			for _, p := range data.DataPoints {
				add(p.Attributes, p.Value)
			}
		case metricdata.Gauge[float64]:
			for _, p := range data.DataPoints {
				add(p.Attributes, p.Value)
			}
		case metricdata.Histogram[float64]:
			for _, p := range data.DataPoints {
				add(p.Attributes, float64(p.Count))
			}
		}
	}
	return sum, series
}

func (r *rig) want(want float64, name string, attrs ...string) {
	r.Helper()
	if got, series := r.metric(name, attrs...); got != want || series == 0 {
		r.Errorf("%s %v is %v over %d series, want %v", name, attrs, got, series, want)
	}
}
