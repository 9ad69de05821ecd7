package otelx_test

import (
	"context"
	"fmt"
	"log"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/spillway/spillway/otelx"
	"github.com/spillway/spillway/otelx/sampler"
	"github.com/spillway/spillway/policy"
)

func ExampleObserver() {
	// A real program has an OTLP exporter here.
	exporter := tracetest.NewInMemoryExporter()
	traces := sdktrace.NewTracerProvider(sdktrace.WithSyncer(exporter), sdktrace.WithSampler(sampler.New(nil)))

	cfg, err := policy.Parse([]byte(`outbound: {defaults: {limits: [{rate: 1/h}]}}`))
	if err != nil {
		log.Fatal(err)
	}
	engine, err := policy.New(cfg, policy.WithObserver(otelx.Observer(otelx.WithTracerProvider(traces))))
	if err != nil {
		log.Fatal(err)
	}
	defer engine.Close()

	for range 2 {
		_, _ = policy.Do(context.Background(), engine, "mail.send", func(context.Context) (bool, error) { return true, nil })
	}
	for _, span := range exporter.GetSpans() {
		fmt.Println(span.Name, span.Status.Description)
	}
	// Output: spillway.reject rate_limited
}
