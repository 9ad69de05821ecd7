package main

import (
	"context"
	"errors"
	"net/http"
	"os"
	"time"

	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"google.golang.org/grpc"

	"github.com/spillway/spillway/otelx"
	"github.com/spillway/spillway/otelx/sampler"
	"github.com/spillway/spillway/policy"
)

// tracing holds a provider for each service, or none if tracing is off.
type tracing map[string]*sdktrace.TracerProvider

// startTracing exports over OTLP/HTTP if OTEL_EXPORTER_OTLP_ENDPOINT is set.
func startTracing(ctx context.Context) (tracing, error) {
	t := tracing{}
	if os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT") == "" {
		return t, nil
	}
	for _, service := range []string{"storefront", "catalog"} {
		exporter, err := otlptracehttp.New(ctx)
		if err != nil {
			return nil, err
		}
		t[service] = sdktrace.NewTracerProvider(
			sdktrace.WithBatcher(exporter),
			sdktrace.WithResource(resource.NewSchemaless(attribute.String("service.name", service))),
			sdktrace.WithSampler(sampler.New(nil)),
		)
	}
	return t, nil
}

// stop sends the spans that are still held.
func (t tracing) stop() (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	for _, provider := range t {
		err = errors.Join(err, provider.Shutdown(ctx))
	}
	return err
}

// instrument returns the parts of a service's environment that trace.
func (t tracing) instrument(service string, network http.RoundTripper) environment {
	provider, on := t[service]
	if !on {
		return environment{network: network, grpcServer: grpc.EmptyServerOption{}, grpcClient: grpc.EmptyDialOption{}}
	}
	options := []otelgrpc.Option{otelgrpc.WithTracerProvider(provider), otelgrpc.WithPropagators(propagation.TraceContext{})}
	return environment{
		options:    []policy.Option{policy.WithObserver(otelx.Observer(otelx.WithTracerProvider(provider)))},
		network:    otelhttp.NewTransport(network, otelhttp.WithTracerProvider(provider)),
		grpcServer: grpc.StatsHandler(otelgrpc.NewServerHandler(options...)),
		grpcClient: grpc.WithStatsHandler(otelgrpc.NewClientHandler(options...)),
	}
}

func (t tracing) handler(service string, next http.Handler) http.Handler {
	provider, on := t[service]
	if !on {
		return next
	}
	return otelhttp.NewHandler(next, service, otelhttp.WithTracerProvider(provider), otelhttp.WithPropagators(propagation.TraceContext{}))
}
