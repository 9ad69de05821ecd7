package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"
)

// A route is both a URL path and a gRPC method.
type route string

const (
	ordinaryRoute route = "/bench.Work/Ordinary"
	criticalRoute route = "/bench.Work/Critical"
	secondRoute   route = "/bench.Work/Second"
	healthyRoute  route = "/bench.Work/Healthy"
)

// serveCommand is the server's process. It prints its address, and ends when
// its standard input does, so it never outlives the run.
type serveCommand struct {
	Scenario string  `arg:""`
	Guard    guard   `arg:""`
	Speed    float64 `arg:""`
}

func (c *serveCommand) Run() error {
	all := scenarios()
	i := slices.IndexFunc(all, func(s scenario) bool { return s.name == c.Scenario })
	if i < 0 {
		return fmt.Errorf("no scenario is named %q", c.Scenario)
	}
	s := all[i]
	serve, err := newWorkers(s, c.Speed).server(s, c.Guard)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Println(listener.Addr())
	ended := make(chan error, 2)
	go func() { ended <- serve(listener) }()
	go func() {
		_, err := io.Copy(io.Discard, os.Stdin)
		ended <- err
	}()
	return <-ended
}

// A worker does the work of calls.
type worker struct {
	workload
	slots chan struct{}
	// speed is the steps of burn in a nanosecond.
	speed float64
	sink  atomic.Uint64
}

// workers serve each route. Over HTTP they are a router that tells Spillway nothing.
type workers map[route]*worker

func newWorkers(s scenario, speed float64) workers {
	all := workers{}
	for _, f := range s.flows() {
		if shared := all[ordinaryRoute]; shared != nil && f.own == nil {
			all[f.route] = shared
			continue
		}
		w := f.workload(s)
		all[f.route] = &worker{workload: w, slots: make(chan struct{}, w.slots), speed: speed}
	}
	return all
}

func (ws workers) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ws[route(r.URL.Path)].ServeHTTP(w, r)
}

func (ws workers) server(s scenario, g guard) (serve func(net.Listener) error, err error) {
	if s.transport == overHTTP {
		h, err := g.handler(s, ws)
		return (&http.Server{Handler: h}).Serve, err
	}
	options, err := g.serverOptions(s)
	server, service := grpc.NewServer(options...), &grpc.ServiceDesc{ServiceName: "bench.Work"}
	for r, w := range ws {
		service.Methods = append(service.Methods, w.method(r))
	}
	server.RegisterService(service, nil)
	return server.Serve, err
}

func (w *worker) ServeHTTP(rw http.ResponseWriter, r *http.Request) {
	ns, err := strconv.ParseInt(r.URL.RawQuery, 10, 64)
	if err == nil {
		err = w.work(r.Context(), time.Duration(ns))
	}
	if err != nil {
		http.Error(rw, err.Error(), http.StatusInternalServerError)
	}
}

func (w *worker) method(r route) grpc.MethodDesc {
	info := &grpc.UnaryServerInfo{FullMethod: string(r)}
	handle := func(ctx context.Context, in any) (any, error) {
		return &emptypb.Empty{}, status.FromContextError(w.work(ctx, in.(*durationpb.Duration).AsDuration())).Err()
	}
	return grpc.MethodDesc{
		MethodName: path.Base(string(r)),
		Handler: func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
			in := new(durationpb.Duration)
			if err := decode(in); err != nil {
				return nil, err
			}
			if intercept == nil {
				return handle(ctx, in)
			}
			return intercept(ctx, in, info, handle)
		},
	}
}

// work leaves the pool's queue if its caller gives up, but finishes what it has begun.
func (w *worker) work(ctx context.Context, d time.Duration) error {
	switch {
	case w.cores > 0:
		w.sink.Store(burn(int(float64(d) * w.speed)))
		return nil
	case cap(w.slots) > 0:
		select {
		case w.slots <- struct{}{}:
			defer func() { <-w.slots }()
		case <-ctx.Done():
			return ctx.Err()
		}
	case w.straggles && rand.IntN(50) == 0:
		d *= 20
	}
	time.Sleep(d)
	return nil
}

// burn counts steps and not time, so that a call that is preempted does no less.
//
//go:noinline
func burn(steps int) uint64 {
	x := uint64(1)
	for range steps {
		x ^= x << 13
		x ^= x >> 7
		x ^= x << 17
	}
	return x
}

func burnSpeed() (stepsPerNanosecond float64) {
	const steps = 2_000_000
	for range 20 {
		began := time.Now()
		new(atomic.Uint64).Store(burn(steps))
		stepsPerNanosecond = max(stepsPerNanosecond, steps/float64(time.Since(began)))
	}
	return stepsPerNanosecond
}
