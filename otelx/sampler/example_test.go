package sampler_test

import (
	"context"
	"fmt"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/spillway/spillway/otelx/sampler"
)

func ExampleNew() {
	provider := sdktrace.NewTracerProvider(sdktrace.WithSampler(sampler.New(sdktrace.NeverSample())))
	defer func() { _ = provider.Shutdown(context.Background()) }()

	ctx, call := provider.Tracer("shop").Start(context.Background(), "checkout")
	_, trip := provider.Tracer("shop").Start(ctx, "spillway.trip")
	fmt.Println("call sampled:", call.SpanContext().IsSampled())
	fmt.Println("trip sampled:", trip.SpanContext().IsSampled())
	// Output:
	// call sampled: false
	// trip sampled: true
}
