package story

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/spillway/spillway/otelx/sampler"
)

const endpointVariable = "OTEL_EXPORTER_OTLP_ENDPOINT"

// tracing is the OpenTelemetry SDK, exporting only if it was told where to.
type tracing struct {
	*sdktrace.TracerProvider
	service, endpoint string
}

func startTracing(ctx context.Context, service string) (tracing, error) {
	t := tracing{service: service, endpoint: os.Getenv(endpointVariable)}
	options := []sdktrace.TracerProviderOption{
		sdktrace.WithSampler(sampler.New(nil)),
		sdktrace.WithResource(resource.NewSchemaless(attribute.String("service.name", service))),
	}
	if t.endpoint != "" {
		exporter, err := otlptracehttp.New(ctx)
		if err != nil {
			return tracing{}, err
		}
		// The story fits in one batch, sent by finish, which can report a failure.
		options = append(options, sdktrace.WithBatcher(exporter,
			sdktrace.WithBatchTimeout(time.Hour), sdktrace.WithMaxQueueSize(4096), sdktrace.WithMaxExportBatchSize(4096)))
	}
	t.TracerProvider = sdktrace.NewTracerProvider(options...)
	return t, nil
}

// finish sends the spans, and says where to find them.
func (t tracing) finish(ctx context.Context, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	defer func() { _ = t.Shutdown(ctx) }() // The flush has reported what matters.
	if t.endpoint == "" {
		fmt.Fprintf(out, "\nTo see each reject and trip in its call's trace, start Jaeger and set %s.\n", endpointVariable)
		return nil
	}
	if err := t.ForceFlush(ctx); err != nil {
		return fmt.Errorf("the traces did not reach %s, which must take OTLP over HTTP (usually on port 4318): %w", t.endpoint, err)
	}
	fmt.Fprintf(out, "\nThe traces went to %s. In Jaeger, pick the service %s and the operation spillway.reject or spillway.trip.\n", t.endpoint, t.service)
	return nil
}
