package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc"
	_ "google.golang.org/grpc/balancer/leastrequest"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"github.com/spillway/spillway/grpcint"
	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

// site is what a client is told of the replicas.
type site struct {
	network   network
	addresses []string
	ejections *atomic.Int64
}

// client makes calls that are not idempotent.
type client struct {
	call  func(context.Context) error
	close func()
}

type contender struct {
	name           string
	ours, overHTTP bool
	connect        func(site) (client, error)
}

var contenders = []contender{
	{name: "Spillway, gRPC", ours: true, connect: spillwayGRPC},
	{name: "Spillway, HTTP", ours: true, overHTTP: true, connect: spillwayHTTP},
	grpcPeer("round_robin", `{"round_robin": {}}`),
	grpcPeer("least_request", `{"least_request_experimental": {}}`),
}

func grpcPeer(name, config string) contender {
	return contender{name: name, connect: func(s site) (client, error) {
		return s.dialGRPC(func() {}, grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [`+config+`]}`))
	}}
}

func (s site) dialGRPC(closed func(), opts ...grpc.DialOption) (client, error) {
	names := manual.NewBuilderWithScheme("bench")
	var state resolver.State
	for _, address := range s.addresses {
		state.Addresses = append(state.Addresses, resolver.Address{Addr: address})
	}
	names.InitialState(state)
	cc, err := grpc.NewClient("bench:///service", append(opts, grpc.WithResolvers(names), grpc.WithContextDialer(s.network.dial),
		grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	if err != nil {
		return client{}, err
	}
	stub := grpc_testing.NewTestServiceClient(cc)
	return client{
		call: func(ctx context.Context) error {
			_, err := stub.EmptyCall(ctx, &grpc_testing.Empty{})
			return err
		},
		close: func() { _ = cc.Close(); closed() },
	}, nil
}

func (s site) engine(text string) (*policy.Engine, error) {
	cfg, err := policy.Parse([]byte(text))
	if err != nil {
		return nil, err
	}
	count := policy.ObserverFunc(func(_ context.Context, e policy.Event) {
		if e.Kind == policy.EventReplica && e.Replica.Ejected {
			s.ejections.Add(1)
		}
	})
	return policy.New(cfg, policy.WithObserver(count), policy.WithLogger(slog.New(slog.DiscardHandler)))
}

func spillwayGRPC(s site) (client, error) {
	engine, err := s.engine("service: bench")
	if err != nil {
		return client{}, err
	}
	return s.dialGRPC(func() { _ = engine.Close() }, append(grpcint.DialOptions(engine), grpcint.Balanced())...)
}

func spillwayHTTP(s site) (client, error) {
	engine, err := s.engine(fmt.Sprintf("outbound: {rules: [{name: service, http: service.test/, replicas: [\"%s\"]}]}", strings.Join(s.addresses, `", "`)))
	if err != nil {
		return client{}, err
	}
	base := &http.Transport{
		MaxIdleConnsPerHost: 64,
		DialContext:         func(ctx context.Context, _, address string) (net.Conn, error) { return s.network.dial(ctx, address) },
	}
	c := &http.Client{Transport: httpmw.Transport(engine, base)}
	return client{
		call: func(ctx context.Context) error {
			req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://service.test/", nil)
			if err != nil {
				return err
			}
			resp, err := c.Do(req)
			if err != nil {
				return err
			}
			defer resp.Body.Close()
			if resp.StatusCode != http.StatusOK {
				return errors.New(resp.Status)
			}
			return nil
		},
		close: func() { c.CloseIdleConnections(); _ = engine.Close() },
	}, nil
}
