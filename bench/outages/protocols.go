package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/spillway/spillway/grpcint"
	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/internal/testserver/memnet"
	"github.com/spillway/spillway/policy"
)

// service answers a call to one of its endpoints.
type service func(ctx context.Context, endpoint string) error

// protocol puts a service behind a server, and returns a client of it.
type protocol struct {
	name string
	// mostCalls bounds a trial, to bound the real time that it takes.
	mostCalls float64
	connect   func(*hop) service
}

var (
	overHTTP = protocol{"HTTP", 5000, connectHTTP}
	overGRPC = protocol{"gRPC", 5000, connectGRPC}
	overDo   = protocol{"policy.Do", 40_000, connectDo}

	networked = []protocol{overHTTP, overGRPC}
	all       = []protocol{overHTTP, overGRPC, overDo}
)

var errFailed = errors.New("the dependency failed")

// hop is one client and the server that it calls.
type hop struct {
	*testing.T
	network *memnet.Network
	address string
	serve   service
	// client and server are the two ends' engines, or nil.
	client, server *policy.Engine
	idempotent     bool
	// sending sees each attempt that leaves the client, and dead reports whether
	// the server's process is gone.
	sending func(endpoint string)
	dead    func() bool
}

func newEngine(t *testing.T) *policy.Engine {
	engine, err := policy.New(policy.Config{}, policy.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = engine.Close() })
	return engine
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func endpointOf(path string) string { return strings.Split(path, "/")[1] }

func connectHTTP(h *hop) service {
	var handler http.Handler = http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		err := h.serve(req.Context(), endpointOf(req.URL.Path))
		if errors.Is(err, policy.ErrRejected) {
			httpmw.Error(w, err)
		} else if err != nil {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	if h.server != nil {
		handler = httpmw.Middleware(h.server)(handler)
	}
	server := &http.Server{Handler: handler}
	go server.Serve(h.network.Listen(h.address)) //nolint:errcheck // It ends when it is closed.
	base := &http.Transport{DialContext: h.network.DialContext, MaxIdleConnsPerHost: 1 << 12}
	h.Cleanup(func() {
		base.CloseIdleConnections()
		_ = server.Close()
	})

	var transport http.RoundTripper = roundTripper(func(req *http.Request) (*http.Response, error) {
		h.sending(endpointOf(req.URL.Path))
		return base.RoundTrip(req)
	})
	if h.client != nil {
		transport = httpmw.Transport(h.client, transport)
	}
	method := http.MethodPost
	if h.idempotent {
		method = http.MethodGet
	}
	return func(ctx context.Context, endpoint string) error {
		req, err := http.NewRequestWithContext(ctx, method, fmt.Sprintf("http://%s/%s/%d", h.address, endpoint, idOf(ctx)), nil)
		if err != nil {
			return err
		}
		resp, err := transport.RoundTrip(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		_, err = io.Copy(io.Discard, resp.Body)
		if err == nil && resp.StatusCode != http.StatusOK {
			return errFailed
		}
		return err
	}
}

const grpcService = "/bench.Dependency/"

func (h *hop) unary(endpoint string) grpc.MethodHandler {
	handle := func(ctx context.Context, _ any) (any, error) {
		if err := h.serve(ctx, endpoint); err != nil {
			return nil, status.Error(codes.Unavailable, err.Error())
		}
		return new(emptypb.Empty), nil
	}
	return func(_ any, ctx context.Context, _ func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		if intercept == nil {
			return handle(ctx, nil)
		}
		return intercept(ctx, new(emptypb.Empty), &grpc.UnaryServerInfo{FullMethod: grpcService + endpoint}, handle)
	}
}

func connectGRPC(h *hop) service {
	var serverOptions []grpc.ServerOption
	if h.server != nil {
		serverOptions = grpcint.ServerOptions(h.server)
	}
	server, description := grpc.NewServer(serverOptions...), &grpc.ServiceDesc{ServiceName: strings.Trim(grpcService, "/")}
	for _, endpoint := range resources {
		description.Methods = append(description.Methods, grpc.MethodDesc{MethodName: endpoint, Handler: h.unary(endpoint)})
	}
	server.RegisterService(description, nil)
	go server.Serve(h.network.Listen(h.address)) //nolint:errcheck // It ends when it is stopped.
	h.Cleanup(server.Stop)

	options := []grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithContextDialer(h.network.Dial)}
	if h.client != nil {
		options = append(options, grpcint.DialOptions(h.client)...)
	}
	options = append(options, grpc.WithChainUnaryInterceptor(
		func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
			h.sending(strings.TrimPrefix(method, grpcService))
			return invoke(ctx, method, req, reply, cc, opts...)
		}))
	conn, err := grpc.NewClient("passthrough:///"+h.address, append(options, steadyReconnects)...)
	if err != nil {
		h.Fatal(err)
	}
	h.Cleanup(func() { _ = conn.Close() })
	var callOptions []grpc.CallOption
	if h.idempotent {
		callOptions = append(callOptions, grpcint.Idempotent())
	}
	return func(ctx context.Context, endpoint string) error {
		return conn.Invoke(ctx, grpcService+endpoint, new(emptypb.Empty), new(emptypb.Empty), callOptions...)
	}
}

// steadyReconnects is gRPC's own backoff with no jitter, so that every contender
// is reconnected at the same moment.
var steadyReconnects = func() grpc.DialOption {
	steady := backoff.DefaultConfig
	steady.Jitter = 0
	return grpc.WithConnectParams(grpc.ConnectParams{Backoff: steady, MinConnectTimeout: 20 * time.Second})
}()

func connectDo(h *hop) service {
	attempt := func(ctx context.Context, endpoint string) error {
		if h.sending(endpoint); h.dead() {
			return &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
		}
		return h.serve(ctx, endpoint)
	}
	if h.client == nil {
		return attempt
	}
	return func(ctx context.Context, endpoint string) error {
		_, _, err := policy.DoWith(ctx, h.client, "dependency."+endpoint, func(ctx context.Context) (struct{}, error) {
			return struct{}{}, attempt(ctx, endpoint)
		}, policy.Options[struct{}]{Idempotent: h.idempotent})
		return err
	}
}
