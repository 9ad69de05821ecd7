package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/internal/testserver/memnet"
)

// network is where replicas listen. An empty address asks for a new one.
type network interface {
	listen(address string) (net.Listener, string, error)
	dial(ctx context.Context, address string) (net.Conn, error)
}

type loopback struct{}

func (loopback) listen(address string) (net.Listener, string, error) {
	if address == "" {
		address = "127.0.0.1:0"
	}
	l, err := net.Listen("tcp", address)
	if err != nil {
		return nil, "", err
	}
	return l, l.Addr().String(), nil
}

func (loopback) dial(ctx context.Context, address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

type inMemory struct {
	*memnet.Network
	ports int
}

func (m *inMemory) listen(address string) (net.Listener, string, error) {
	if address == "" {
		m.ports++
		address = fmt.Sprint("127.0.0.1:", m.ports)
	}
	return m.Listen(address), address, nil
}

func (m *inMemory) dial(ctx context.Context, address string) (net.Conn, error) {
	return m.Dial(ctx, address)
}

// condition is how a replica is doing. A call that fails does so at once.
type condition struct {
	work    time.Duration
	failing float64
}

// replica is a pool of workers behind a gRPC or an HTTP server.
type replica struct {
	grpc_testing.UnimplementedTestServiceServer
	network   network
	address   string
	overHTTP  bool
	stop      func()
	workers   chan struct{}
	condition atomic.Pointer[condition]
	calls     atomic.Int64

	mu     sync.Mutex
	random *rand.Rand
}

func (r *replica) start() error {
	l, address, err := r.network.listen(r.address)
	if err != nil {
		return err
	}
	r.address = address
	if r.overHTTP {
		server := &http.Server{Handler: r}
		r.stop = func() { _ = server.Shutdown(context.Background()) }
		go server.Serve(l) //nolint:errcheck // It ends with stop.
		return nil
	}
	server := grpc.NewServer()
	grpc_testing.RegisterTestServiceServer(server, r)
	r.stop = server.GracefulStop
	go server.Serve(l) //nolint:errcheck // It ends with stop.
	return nil
}

var errFault = errors.New("the replica failed")

func (r *replica) serve(ctx context.Context) error {
	r.calls.Add(1)
	now := r.condition.Load()
	r.mu.Lock()
	fails := r.random.Float64() < now.failing
	r.mu.Unlock()
	if fails {
		return errFault
	}
	select {
	case r.workers <- struct{}{}:
		defer func() { <-r.workers }()
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case <-time.After(now.work):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (r *replica) EmptyCall(ctx context.Context, _ *grpc_testing.Empty) (*grpc_testing.Empty, error) {
	err := r.serve(ctx)
	if errors.Is(err, errFault) {
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	return &grpc_testing.Empty{}, status.FromContextError(err).Err()
}

func (r *replica) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if r.serve(req.Context()) != nil {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
}
