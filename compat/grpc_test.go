package compat

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/auth"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/realip"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/selector"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/interop"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/grpcint"
	"github.com/spillway/spillway/policy"
)

// dialInterop serves gRPC's own test service, and connects to it.
func dialInterop(t *testing.T, serving []grpc.ServerOption, dialing ...grpc.DialOption) *grpc.ClientConn {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	server := grpc.NewServer(serving...)
	pb.RegisterTestServiceServer(server, interop.NewTestServer())
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient(listener.Addr().String(), append(dialing, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	check(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

// TestInterop runs the cases that need no cloud account. One that fails ends the
// process, with its reason.
func TestInterop(t *testing.T) {
	cases := map[string]func(context.Context, pb.TestServiceClient, ...grpc.CallOption){
		"empty_unary":                 interop.DoEmptyUnaryCall,
		"large_unary":                 interop.DoLargeUnaryCall,
		"client_streaming":            interop.DoClientStreaming,
		"server_streaming":            interop.DoServerStreaming,
		"ping_pong":                   interop.DoPingPong,
		"empty_stream":                interop.DoEmptyStream,
		"timeout_on_sleeping_server":  interop.DoTimeoutOnSleepingServer,
		"cancel_after_begin":          interop.DoCancelAfterBegin,
		"cancel_after_first_response": interop.DoCancelAfterFirstResponse,
		"custom_metadata":             interop.DoCustomMetadata,
		"status_code_and_message":     interop.DoStatusCodeAndMessage,
		"special_status_message":      interop.DoSpecialStatusMessage,
	}
	for name, text := range map[string]string{
		"defaults": "{}",
		"everything on": `
inbound:
  defaults: {timeout: 1m, limits: [{rate: 1000/s}], bulkhead: {max: 10}, message_rate: 1000/s}
outbound:
  defaults:
    {timeout: 1m, attempt_timeout: 30s, idempotent: true, reads: true, propagate: true, collapse: true,
     hedge: {after: 1ms}, limits: [{rate: 1000/s}], bulkhead: {max: 10}, message_rate: 1000/s, fallback: {stale: 1m}}
`,
	} {
		t.Run(name, func(t *testing.T) {
			engine := newEngine(t, text)
			conn := dialInterop(t, grpcint.ServerOptions(engine), grpcint.DialOptions(engine)...)
			for name, run := range cases {
				t.Run(name, func(t *testing.T) { run(t.Context(), pb.NewTestServiceClient(conn)) })
			}
			t.Run("unimplemented_method", func(t *testing.T) {
				interop.DoUnimplementedMethod(t.Context(), conn)
			})
			interop.DoUnimplementedService(t.Context(), pb.NewUnimplementedServiceClient(conn))
			for _, direction := range []policy.Direction{policy.Inbound, policy.Outbound} {
				if got := outcomes(t, engine, direction); got[policy.OutcomeSuccess] < 8 {
					t.Errorf("the %s calls did not pass through the engine: %v", direction, got)
				}
			}
		})
	}
}

// grpcCalls make one call of each shape.
var grpcCalls = map[string]func(context.Context, *grpc.ClientConn) error{
	"unary": func(ctx context.Context, conn *grpc.ClientConn) error {
		_, err := pb.NewTestServiceClient(conn).EmptyCall(ctx, &pb.Empty{})
		return err
	},
	"stream": func(ctx context.Context, conn *grpc.ClientConn) error {
		stream, err := pb.NewTestServiceClient(conn).StreamingOutputCall(ctx, &pb.StreamingOutputCallRequest{})
		if err == nil {
			_, err = stream.Recv()
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	},
}

func wantCode(t *testing.T, err error, want codes.Code) {
	t.Helper()
	if status.Code(err) != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

// codeLog keeps the codes that go-grpc-middleware logs.
type codeLog struct {
	mu    sync.Mutex
	codes []any
}

func (l *codeLog) Log(_ context.Context, _ logging.Level, _ string, fields ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := slices.Index(fields, any("grpc.code")); i >= 0 {
		l.codes = append(l.codes, fields[i+1])
	}
}

func (l *codeLog) want(t *testing.T, want ...any) {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.Equal(l.codes, want) {
		t.Errorf("logged %v, want %v", l.codes, want)
	}
}

func TestLoggingSeesRejections(t *testing.T) {
	for name, call := range grpcCalls {
		t.Run(name, func(t *testing.T) {
			engine := newEngine(t, "{inbound: {defaults: {limits: [{rate: 1/h}]}}, outbound: {defaults: {limits: [{rate: 2/h}]}}}")
			var server, client codeLog
			conn := dialInterop(t,
				[]grpc.ServerOption{
					grpc.ChainUnaryInterceptor(logging.UnaryServerInterceptor(&server), grpcint.UnaryServerInterceptor(engine)),
					grpc.ChainStreamInterceptor(logging.StreamServerInterceptor(&server), grpcint.StreamServerInterceptor(engine)),
				},
				grpc.WithChainUnaryInterceptor(logging.UnaryClientInterceptor(&client), grpcint.UnaryClientInterceptor(engine)),
				grpc.WithChainStreamInterceptor(logging.StreamClientInterceptor(&client), grpcint.StreamClientInterceptor(engine)),
			)
			check(t, call(t.Context(), conn))
			wantCode(t, call(t.Context(), conn), codes.ResourceExhausted)
			if err := call(t.Context(), conn); !errors.Is(err, policy.ErrRejected) {
				t.Errorf("the third call got %v, want the client's own rejection", err)
			}
			server.want(t, "OK", "ResourceExhausted")
			client.want(t, "OK", "ResourceExhausted", "ResourceExhausted")
		})
	}
}

type userKey struct{}

func TestLimitsKeyedByAuthAndRealIP(t *testing.T) {
	authenticate := func(ctx context.Context) (context.Context, error) {
		token, err := auth.AuthFromMD(ctx, "bearer")
		return context.WithValue(ctx, userKey{}, token), err
	}
	user := policy.WithKey("user", func(ctx context.Context, _ policy.Call) string {
		name, _ := ctx.Value(userKey{}).(string)
		return name
	})
	address := policy.WithKey("realip", func(ctx context.Context, _ policy.Call) string {
		addr, _ := realip.FromContext(ctx)
		return addr.String()
	})
	proxies := []realip.Option{
		realip.WithTrustedPeers([]netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}),
		realip.WithHeaders([]string{realip.XRealIp}),
	}
	for name, call := range grpcCalls {
		t.Run(name, func(t *testing.T) {
			engine := newEngine(t, `inbound: {limits: [{rate: 1/h, per: "key:user"}, {rate: 1/h, per: "key:realip"}]}`, user, address)
			conn := dialInterop(t, append([]grpc.ServerOption{
				grpc.ChainUnaryInterceptor(realip.UnaryServerInterceptorOpts(proxies...), auth.UnaryServerInterceptor(authenticate)),
				grpc.ChainStreamInterceptor(realip.StreamServerInterceptorOpts(proxies...), auth.StreamServerInterceptor(authenticate)),
			}, grpcint.ServerOptions(engine)...))
			as := func(user, ip string) error {
				return call(metadata.AppendToOutgoingContext(t.Context(), "authorization", "bearer "+user, "x-real-ip", ip), conn)
			}
			wantCode(t, call(t.Context(), conn), codes.Unauthenticated)
			wantCode(t, as("first", "192.0.2.1"), codes.OK)
			wantCode(t, as("first", "192.0.2.2"), codes.ResourceExhausted)
			wantCode(t, as("second", "192.0.2.1"), codes.ResourceExhausted)
			wantCode(t, as("second", "192.0.2.2"), codes.OK)
		})
	}
}

func TestFailedLoginsOpenNoBreaker(t *testing.T) {
	refuse := func(context.Context) (context.Context, error) {
		return nil, status.Error(codes.Unauthenticated, "who?")
	}
	engine := newEngine(t, "{}")
	conn := dialInterop(t, append(grpcint.ServerOptions(engine),
		grpc.ChainUnaryInterceptor(auth.UnaryServerInterceptor(refuse)),
		grpc.ChainStreamInterceptor(auth.StreamServerInterceptor(refuse)),
	), grpcint.DialOptions(engine)...)
	for _, call := range grpcCalls {
		for range 50 {
			wantCode(t, call(t.Context(), conn), codes.Unauthenticated)
		}
	}
}

func TestSelector(t *testing.T) {
	engine := newEngine(t, "inbound: {defaults: {limits: [{rate: 1/h}]}}")
	streams := selector.MatchFunc(func(_ context.Context, call interceptors.CallMeta) bool { return call.Method == "StreamingOutputCall" })
	conn := dialInterop(t, []grpc.ServerOption{
		grpc.UnaryInterceptor(selector.UnaryServerInterceptor(grpcint.UnaryServerInterceptor(engine), streams)),
		grpc.StreamInterceptor(selector.StreamServerInterceptor(grpcint.StreamServerInterceptor(engine), streams)),
	})
	for _, want := range []codes.Code{codes.OK, codes.ResourceExhausted} {
		wantCode(t, grpcCalls["unary"](t.Context(), conn), codes.OK)
		wantCode(t, grpcCalls["stream"](t.Context(), conn), want)
	}
}
