// Package otelx turns what an engine does into OpenTelemetry spans and metrics.
//
// It uses only the OpenTelemetry API: the program chooses the SDK and the
// exporters. Package sampler keeps the rare spans that sampling would lose.
// docs/operating.md lists every span, metric and attribute.
package otelx

import (
	"context"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/spillway/spillway/policy"
)

const scope = "github.com/spillway/spillway/otelx"

// Option configures Observer.
type Option func(*providers)

type providers struct {
	tracer trace.TracerProvider
	meter  metric.MeterProvider
}

// WithTracerProvider sends spans to p in place of the global provider.
func WithTracerProvider(p trace.TracerProvider) Option {
	return func(to *providers) { to.tracer = p }
}

// WithMeterProvider sends metrics to p in place of the global provider.
func WithMeterProvider(p metric.MeterProvider) Option {
	return func(to *providers) { to.meter = p }
}

// Observer returns an observer for policy.WithObserver. It uses the global
// providers, even ones that are installed later, unless an option says
// otherwise. Several engines may share it; their metrics are told apart by
// the service name in their policies.
func Observer(opts ...Option) policy.Observer {
	p := providers{tracer: otel.GetTracerProvider(), meter: otel.GetMeterProvider()}
	for _, opt := range opts {
		opt(&p)
	}
	meter := p.meter.Meter(scope)
	labels := newLabelCache()
	return &observer{
		spans:    spans{tracer: p.tracer.Tracer(scope), labels: labels},
		counters: newCounters(meter, labels),
		gauges:   newGauges(meter),
	}
}

type observer struct {
	spans    spans
	counters *counters
	gauges   *gauges
}

func (o *observer) Observe(ctx context.Context, event policy.Event) {
	switch event.Kind {
	case policy.EventStart:
		o.gauges.follow(event.Engine)
	case policy.EventStop:
		o.gauges.forget(event.Engine)
	default:
		o.counters.count(ctx, &event)
		o.spans.record(ctx, &event)
	}
}

// handled gives an SDK's complaint to OpenTelemetry's error handler. The value
// that comes with one is still safe to use.
func handled[T any](value T, err error) T {
	if err != nil {
		otel.Handle(err)
	}
	return value
}
