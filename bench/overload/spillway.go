package main

import (
	"fmt"
	"net/http"
	"slices"

	"google.golang.org/grpc"

	"github.com/spillway/spillway/grpcint"
	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

// serverEngine has the zero policy, but for the rules that give priorities.
func serverEngine(s scenario) (*policy.Engine, error) {
	if !slices.ContainsFunc(s.beside, func(f flow) bool { return f.route == criticalRoute }) {
		return policy.New(policy.Config{})
	}
	low, critical := ordinaryRoute, criticalRoute
	if s.transport == overGRPC {
		low, critical = low[1:], critical[1:]
	}
	return engineFor(fmt.Sprintf("inbound:\n  rules:\n  - {%[1]s: %s, priority: low}\n  - {%[1]s: %[3]s, priority: critical}", s.transport, low, critical))
}

func engineFor(yaml string) (*policy.Engine, error) {
	config, err := policy.Parse([]byte(yaml))
	if err != nil {
		return nil, err
	}
	return policy.New(config)
}

func spillwayHandler(s scenario, next http.Handler) (http.Handler, error) {
	engine, err := serverEngine(s)
	if err != nil {
		return nil, err
	}
	return httpmw.Middleware(engine)(next), nil
}

func spillwayOptions(s scenario) ([]grpc.ServerOption, error) {
	engine, err := serverEngine(s)
	if err != nil {
		return nil, err
	}
	return grpcint.ServerOptions(engine), nil
}

func hedging(base http.RoundTripper) (_ http.RoundTripper, stop func() error, _ error) {
	engine, err := engineFor("outbound:\n  defaults:\n    hedge: {after: p95}")
	if err != nil {
		return nil, nil, err
	}
	return httpmw.Transport(engine, base), engine.Close, nil
}
