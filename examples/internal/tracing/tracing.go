// Package tracing exports the examples' traces, with a span for each call on
// either end of a hop. A real service would have otelhttp and otelgrpc make
// those spans; the examples do without, to keep them out of this module.
package tracing

import (
	"context"
	"fmt"
	"os"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/spillway/spillway/otelx"
	"github.com/spillway/spillway/otelx/sampler"
	"github.com/spillway/spillway/policy"
)

// EndpointVariable names the environment variable that turns tracing on.
const EndpointVariable = "OTEL_EXPORTER_OTLP_ENDPOINT"

// Service traces one service. The zero value traces nothing.
type Service struct {
	// Endpoint is where the spans go, over OTLP/HTTP.
	Endpoint string
	provider *sdktrace.TracerProvider
}

// Start returns the zero Service unless EndpointVariable is set.
func Start(ctx context.Context, name string, batching ...sdktrace.BatchSpanProcessorOption) (Service, error) {
	endpoint := os.Getenv(EndpointVariable)
	if endpoint == "" {
		return Service{}, nil
	}
	exporter, err := otlptracehttp.New(ctx)
	if err != nil {
		return Service{}, err
	}
	return Service{endpoint, sdktrace.NewTracerProvider(
		sdktrace.WithBatcher(exporter, batching...),
		sdktrace.WithResource(resource.NewSchemaless(attribute.String("service.name", name))),
		sdktrace.WithSampler(sampler.New(nil)),
	)}, nil
}

// Stop sends the spans that are still held.
func (s Service) Stop() error {
	if s.provider == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	defer func() { _ = s.provider.Shutdown(ctx) }() // The flush has reported what matters.
	if err := s.provider.ForceFlush(ctx); err != nil {
		return fmt.Errorf("the traces did not reach %s, which must take OTLP over HTTP (usually on port 4318): %w", s.Endpoint, err)
	}
	return nil
}

// EngineOptions have an engine add its rejects and trips to the traces.
func (s Service) EngineOptions() []policy.Option {
	if s.provider == nil {
		return nil
	}
	return []policy.Option{policy.WithObserver(otelx.Observer(otelx.WithTracerProvider(s.provider)))}
}

// Tracer starts the service's own spans.
func (s Service) Tracer() trace.Tracer {
	if s.provider == nil {
		return noop.Tracer{}
	}
	return s.provider.Tracer("examples")
}
