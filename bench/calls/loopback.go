package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/spillway/spillway/grpcint"
	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

// A setup is what protects both ends of a call over a real socket.
type setup string

const (
	onlyDeadline setup = "deadline"
	zeroPolicy   setup = "zero policy"
	keepsStale   setup = "stale"
)

func loopbackRows() (rows []row) {
	for _, transport := range []struct {
		name string
		call func(setup, int) contender
	}{{"gRPC", loopbackGRPC}, {"HTTP", loopbackHTTP}} {
		rows = append(rows, row{"loopback " + transport.name, []contender{transport.call(zeroPolicy, 1<<10), transport.call(onlyDeadline, 1<<10)}})
		for _, kib := range []int{1, 1024} {
			rows = append(rows, row{
				fmt.Sprintf("loopback %s, stale, %d KiB", transport.name, kib),
				[]contender{transport.call(keepsStale, kib<<10), transport.call(zeroPolicy, kib<<10)},
			})
		}
	}
	return rows
}

func (s setup) engine(done *cleanup) *policy.Engine {
	var cfg policy.Config
	if s == keepsStale {
		cfg.Outbound.Defaults = policy.Rule{Reads: policy.On, Fallback: &policy.Fallback{Stale: time.Minute}}
	}
	engine, err := policy.New(cfg)
	check(err)
	done.add(func() { check(engine.Close()) })
	return engine
}

type replier struct {
	pb.UnimplementedTestServiceServer
	reply *pb.SimpleResponse
}

func (r replier) UnaryCall(context.Context, *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	return r.reply, nil
}

func loopbackGRPC(s setup, size int) contender {
	return contend(string(s), passes, func(done *cleanup) func(*callee) caller {
		dial := []grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials())}
		var serve []grpc.ServerOption
		if s != onlyDeadline {
			dial, serve = append(dial, grpcint.DialOptions(s.engine(done))...), grpcint.ServerOptions(s.engine(done))
		}
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		check(err)
		server := grpc.NewServer(serve...)
		pb.RegisterTestServiceServer(server, replier{reply: &pb.SimpleResponse{Payload: &pb.Payload{Body: make([]byte, size)}}})
		go func() { check(server.Serve(listener)) }()
		done.add(server.Stop)
		conn, err := grpc.NewClient("passthrough:///"+listener.Addr().String(), dial...)
		check(err)
		done.add(func() { check(conn.Close()) })
		client, req := pb.NewTestServiceClient(conn), new(pb.SimpleRequest)
		return func(*callee) caller {
			return func(ctx context.Context) bool {
				if s == onlyDeadline {
					var cancel context.CancelFunc
					ctx, cancel = context.WithTimeout(ctx, 30*time.Second)
					defer cancel()
				}
				reply, err := client.UnaryCall(ctx, req)
				return err != nil || len(reply.GetPayload().GetBody()) != size
			}
		}
	})
}

func loopbackHTTP(s setup, size int) contender {
	return contend(string(s), passes, func(done *cleanup) func(*callee) caller {
		chunk, length := make([]byte, min(size, 1<<20)), strconv.Itoa(size)
		var handler http.Handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", length)
			for range size / len(chunk) {
				_, _ = w.Write(chunk)
			}
		})
		base := new(http.Transport)
		done.add(base.CloseIdleConnections)
		client := &http.Client{Transport: withTimeout(base, 30*time.Second)}
		if s != onlyDeadline {
			handler, client.Transport = httpmw.Middleware(s.engine(done))(handler), httpmw.Transport(s.engine(done), base)
		}
		server := httptest.NewServer(handler)
		done.add(server.Close)
		return func(*callee) caller {
			return func(ctx context.Context) bool {
				resp, err := client.Do(newRequest(ctx, server.URL+"/products/42"))
				check(err)
				defer resp.Body.Close()
				n, err := io.Copy(io.Discard, resp.Body)
				return err != nil || int(n) != size
			}
		}
	})
}
