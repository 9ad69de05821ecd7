package main

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/spillway/spillway/cmd/spillway/internal/calibrate"
)

// work serves one call, and reports false if it refuses it.
type work func() bool

// pool is a pool of workers that each take 20 ms a call, with a queue of up to
// maxWait in front. It books time in advance, so that its capacity is exact
// however late sleepers wake.
func pool(perSecond float64, maxWait time.Duration) work {
	const service = 20 * time.Millisecond
	var mu sync.Mutex
	free := make([]time.Time, int(perSecond*service.Seconds()))
	next := 0
	return func() bool {
		mu.Lock()
		wait := max(time.Until(free[next]), 0)
		if wait > maxWait {
			mu.Unlock()
			return false
		}
		free[next] = time.Now().Add(wait + service)
		next = (next + 1) % len(free)
		mu.Unlock()
		time.Sleep(wait + service)
		return true
	}
}

// bucket is a rate limit with a second's burst.
func bucket(perSecond int) work { return rate.NewLimiter(rate.Limit(perSecond), perSecond).Allow }

func (do work) overHTTP(tb testing.TB) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !do() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	tb.Cleanup(server.Close)
	return server.URL + "/work"
}

func (do work) overGRPC(tb testing.TB) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		if !do() {
			return status.Error(codes.Unavailable, "full")
		}
		return stream.SendMsg(&emptypb.Empty{})
	}))
	go server.Serve(listener) //nolint:errcheck // It ends with Stop.
	tb.Cleanup(server.Stop)
	return "grpc://" + listener.Addr().String() + "/test.Pool/Work"
}

// BenchmarkCalibrate runs the command, with its default flags, on servers of
// known capacity. They share the run, as they mostly sleep. Use -benchtime 1x.
func BenchmarkCalibrate(b *testing.B) {
	const long, short = time.Minute, 50 * time.Millisecond
	servers := []struct {
		kind     string
		capacity float64
		target   string
	}{
		{"HTTP, queues", 50, pool(50, long).overHTTP(b)},
		{"HTTP, queues", 500, pool(500, long).overHTTP(b)},
		{"HTTP, queues", 5000, pool(5000, long).overHTTP(b)},
		{"HTTP, refuses", 200, pool(200, short).overHTTP(b)},
		{"HTTP, token bucket", 300, bucket(300).overHTTP(b)},
		{"gRPC, queues", 50, pool(50, long).overGRPC(b)},
		{"gRPC, refuses", 1000, pool(1000, short).overGRPC(b)},
	}
	var all sync.WaitGroup
	for i, server := range servers {
		all.Go(func() {
			var stdout, stderr strings.Builder
			began := time.Now()
			plot := filepath.Join(b.ArtifactDir(), fmt.Sprintf("%d.png", i))
			run(b.Context(), []string{"calibrate", server.target, "--json", "--plot", plot}, &stdout, &stderr)
			var result calibrate.Result
			if err := json.Unmarshal([]byte(stdout.String()), &result); err != nil || result.Ending != calibrate.FoundKnee {
				b.Errorf("%s at %.0f/s: %s%s", server.kind, server.capacity, &stderr, &stdout)
				return
			}
			fmt.Printf("%-20s capacity %5.0f/s  knee %7.1f/s  %+5.1f%%  in %v\n", server.kind, server.capacity,
				result.Knee, 100*(result.Knee/server.capacity-1), time.Since(began).Round(time.Second))
		})
	}
	all.Wait()
}
