package main

import (
	"context"
	"errors"
	"slices"

	"github.com/failsafe-go/failsafe-go/failsafegrpc"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/retry"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/timeout"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/grpcint"
	"github.com/spillway/spillway/policy"
)

const method = pb.TestService_UnaryCall_FullMethodName

var errUnavailable = status.Error(codes.Unavailable, "down")

func grpcEngine(done *cleanup, direction policy.Direction, s scenario, w watcher) *policy.Engine {
	rule := settings(direction, s)
	rule.GRPC = []string{"grpc.testing.TestService/*"}
	return newEngine(done, direction, w, rule)
}

func grpcRows() []row {
	rows := rowsFor("gRPC client", clientScenarios, func(s scenario, w watcher) contender {
		return grpcClient("ours", s, func(done *cleanup) []grpc.UnaryClientInterceptor {
			return []grpc.UnaryClientInterceptor{grpcint.UnaryClientInterceptor(grpcEngine(done, policy.Outbound, s, w))}
		})
	}, grpcClientPeers)
	rows = append(rows, rowsFor("gRPC server", serverScenarios, func(s scenario, w watcher) contender {
		return grpcServer("ours", s, func(done *cleanup) grpc.UnaryServerInterceptor {
			return grpcint.UnaryServerInterceptor(grpcEngine(done, policy.Inbound, s, w))
		})
	}, grpcServerPeers)...)
	return append(rows, streamRows()...)
}

func grpcClientPeers(s scenario) []contender {
	peers := []contender{grpcClient("failsafe", s, func(*cleanup) []grpc.UnaryClientInterceptor {
		policies := failsafePolicies(policy.Outbound, s, failsafegrpc.NewRetryPolicyBuilder[*pb.SimpleResponse](), new(pb.SimpleResponse))
		return []grpc.UnaryClientInterceptor{failsafegrpc.NewUnaryClientInterceptor(policies...)}
	})}
	if s == hedged || s == fallsBack {
		return peers
	}
	return append(peers, grpcClient("glue", s, func(*cleanup) (chain []grpc.UnaryClientInterceptor) {
		if s != untimed {
			chain = append(chain, timeout.UnaryClientInterceptor(callTimeout))
		}
		g := newGlue(policy.Outbound, s)
		return append(chain,
			retry.UnaryClientInterceptor(retry.WithMax(3), retry.WithCodes(codes.Unavailable), retry.WithBackoff(retry.BackoffLinear(0))),
			func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
				return glueStatus(g.guard(func() error { return next(ctx, method, req, reply, cc, opts...) }))
			})
	}))
}

func glueStatus(err error) error {
	if errors.Is(err, errGlueRefused) {
		return status.Error(codes.ResourceExhausted, "refused")
	}
	return err
}

// idleConn never connects; interceptors only ask it for its target.
func idleConn(done *cleanup) *grpc.ClientConn {
	conn, err := grpc.NewClient("passthrough:///127.0.0.1:1", grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(err)
	done.add(func() { check(conn.Close()) })
	return conn
}

// grpcClient links a chain once, which spares the glue the closures that gRPC's
// own chaining makes for each call.
func grpcClient(name string, s scenario, chain func(*cleanup) []grpc.UnaryClientInterceptor) contender {
	return contend(name, s, func(done *cleanup) func(*callee) caller {
		conn, interceptors := idleConn(done), chain(done)
		return func(c *callee) caller {
			invoke := func(ctx context.Context, _ string, _, _ any, _ *grpc.ClientConn, _ ...grpc.CallOption) error {
				if c.fails(ctx) {
					return errUnavailable
				}
				return nil
			}
			for _, interceptor := range slices.Backward(interceptors) {
				next := invoke
				invoke = func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, opts ...grpc.CallOption) error {
					return interceptor(ctx, method, req, reply, cc, next, opts...)
				}
			}
			req, reply := new(pb.SimpleRequest), new(pb.SimpleResponse)
			return func(ctx context.Context) bool {
				return status.Code(invoke(ctx, method, req, reply, conn)) != codes.OK
			}
		}
	})
}

func grpcServerPeers(s scenario) []contender {
	return []contender{
		grpcServer("failsafe", s, func(*cleanup) grpc.UnaryServerInterceptor {
			return failsafegrpc.NewUnaryServerInterceptor(failsafePolicies[*pb.SimpleResponse](policy.Inbound, s, nil, nil)...)
		}),
		grpcServer("glue", s, func(*cleanup) grpc.UnaryServerInterceptor {
			g := newGlue(policy.Inbound, s)
			return func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (reply any, err error) {
				ctx, cancel := s.deadline(ctx)
				defer cancel()
				err = glueStatus(g.guard(func() (err error) { reply, err = next(ctx, req); return err }))
				return reply, err
			}
		}),
	}
}

func grpcServer(name string, s scenario, interceptor func(*cleanup) grpc.UnaryServerInterceptor) contender {
	return contend(name, s, func(done *cleanup) func(*callee) caller {
		intercept, info := interceptor(done), &grpc.UnaryServerInfo{FullMethod: method}
		return func(c *callee) caller {
			req, reply := new(pb.SimpleRequest), new(pb.SimpleResponse)
			handle := func(ctx context.Context, _ any) (any, error) { c.fails(ctx); return reply, nil }
			var incoming context.Context
			return func(ctx context.Context) bool {
				if incoming == nil {
					incoming = metadata.NewIncomingContext(ctx, metadata.Pairs(":authority", "shop", "content-type", "application/grpc", "user-agent", "grpc-go"))
				}
				_, err := intercept(incoming, req, info, handle)
				return status.Code(err) != codes.OK
			}
		}
	})
}

// endless is a stream with nothing behind it.
type endless struct{ grpc.ClientStream }

func (endless) SendMsg(any) error { return nil }
func (endless) RecvMsg(any) error { return nil }

type endlessServer struct {
	grpc.ServerStream
	ctx context.Context
}

func (s endlessServer) Context() context.Context { return s.ctx }
func (endlessServer) SendMsg(any) error          { return nil }
func (endlessServer) RecvMsg(any) error          { return nil }

// streamRows have no peers: failsafe-go has no stream interceptors, and the
// glue's retry refuses bidi streams.
func streamRows() []row {
	bidi, message := &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, new(pb.Payload)
	streamer := func(context.Context, *grpc.StreamDesc, *grpc.ClientConn, string, ...grpc.CallOption) (grpc.ClientStream, error) {
		return endless{}, nil
	}
	client := func(name string, desc *grpc.StreamDesc, reopen bool) row {
		return row{name, []contender{contend("ours", passes, func(done *cleanup) func(*callee) caller {
			conn, open := idleConn(done), grpcint.StreamClientInterceptor(grpcEngine(done, policy.Outbound, untimed, unwatched))
			return func(*callee) caller {
				var stream grpc.ClientStream
				return func(ctx context.Context) bool {
					if stream == nil || reopen {
						var err error
						stream, err = open(ctx, desc, conn, method, streamer)
						check(err)
					}
					return stream.SendMsg(message) != nil || stream.RecvMsg(message) != nil
				}
			}
		})}}
	}
	server := contend("ours", passes, func(done *cleanup) func(*callee) caller {
		intercept := grpcint.StreamServerInterceptor(grpcEngine(done, policy.Inbound, untimed, unwatched))
		return func(*callee) caller {
			var stream grpc.ServerStream
			return func(ctx context.Context) bool {
				if stream == nil {
					check(intercept(nil, endlessServer{ctx: ctx}, &grpc.StreamServerInfo{FullMethod: method},
						func(_ any, wrapped grpc.ServerStream) error { stream = wrapped; return nil }))
				}
				return stream.RecvMsg(message) != nil || stream.SendMsg(message) != nil
			}
		}
	})
	return []row{
		client("gRPC stream: open and end", &grpc.StreamDesc{ClientStreams: true}, true),
		client("gRPC stream: message, client", bidi, false),
		{"gRPC stream: message, server", []contender{server}},
	}
}
