package main

import (
	"net/http"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/failsafe-go/failsafe-go/failsafegrpc"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/platinummonkey/go-concurrency-limits/core"
	limitsgrpc "github.com/platinummonkey/go-concurrency-limits/grpc"
	"github.com/platinummonkey/go-concurrency-limits/limit"
	"github.com/platinummonkey/go-concurrency-limits/limiter"
	"github.com/platinummonkey/go-concurrency-limits/strategy"
	"google.golang.org/grpc"
)

// A guard is what stands in front of the handler.
type guard string

const (
	spillway          guard = "spillway"
	failsafeGo        guard = "failsafe-go"
	concurrencyLimits guard = "concurrency-limits"
	unguarded         guard = "none"
)

func (g guard) handler(s scenario, next http.Handler) (http.Handler, error) {
	switch g {
	case spillway:
		return spillwayHandler(s, next)
	case failsafeGo:
		return failsafehttp.NewHandler(next, adaptivelimiter.NewWithDefaults[*http.Response]()), nil
	case concurrencyLimits:
		return vegasHandler(next)
	}
	return next, nil
}

func (g guard) serverOptions(s scenario) ([]grpc.ServerOption, error) {
	switch g {
	case spillway:
		return spillwayOptions(s)
	case failsafeGo:
		return []grpc.ServerOption{grpc.UnaryInterceptor(failsafegrpc.NewUnaryServerInterceptor(adaptivelimiter.NewWithDefaults[any]()))}, nil
	case concurrencyLimits:
		return []grpc.ServerOption{grpc.UnaryInterceptor(limitsgrpc.UnaryServerInterceptor())}, nil
	}
	return nil, nil
}

// vegasHandler uses the limiter that the library's gRPC interceptor defaults to.
func vegasHandler(next http.Handler) (http.Handler, error) {
	l, err := limiter.NewDefaultLimiterWithDefaults("bench", strategy.NewSimpleStrategy(1000), limit.NoopLimitLogger{}, core.EmptyMetricRegistryInstance)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token, ok := l.Acquire(r.Context())
		if !ok {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		next.ServeHTTP(w, r)
		if r.Context().Err() != nil {
			token.OnDropped()
		} else {
			token.OnSuccess()
		}
	}), err
}
