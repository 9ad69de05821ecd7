package compat

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/spillway/spillway/grpcint"
	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

// gRPC, gRPC-Web and Connect, over net/http on either side.

// flaky serves the methods of shop.Flaky, which fail with code unless that is 0.
type flaky struct {
	code  atomic.Uint32
	calls atomic.Int64
}

func (f *flaky) err() error {
	f.calls.Add(1)
	if code := f.code.Load(); code != 0 {
		return connect.NewError(connect.Code(code), errors.New("as asked"))
	}
	return nil
}

func (f *flaky) handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/shop.Words/", words())
	for _, path := range []string{"/shop.Flaky/Get", "/shop.Flaky/Other"} {
		mux.Handle(path, connect.NewUnaryHandlerSimple(path, func(_ context.Context, w *word) (*word, error) { return w, f.err() },
			connect.WithIdempotency(connect.IdempotencyNoSideEffects)))
	}
	mux.Handle("/shop.Flaky/List", connect.NewServerStreamHandlerSimple("/shop.Flaky/List", func(_ context.Context, w *word, s *connect.ServerStream[word]) error {
		if err := s.Send(w); err != nil {
			return err
		}
		return f.err()
	}))
	return mux
}

// caller calls the methods of one server by one protocol.
type caller struct {
	*testing.T
	client  *http.Client
	url     string
	options []connect.ClientOption
}

func (c caller) unary(method string) (*connect.Response[word], error) {
	return connect.NewClient[word, word](c.client, c.url+"/shop."+method, c.options...).CallUnary(c.Context(), connect.NewRequest(wrapperspb.String("tea")))
}

func (c caller) list() error {
	stream, err := connect.NewClient[word, word](c.client, c.url+"/shop.Flaky/List", c.options...).CallServerStream(c.Context(), connect.NewRequest(new(word)))
	if err != nil {
		return err
	}
	defer stream.Close()
	for stream.Receive() {
	}
	return stream.Err()
}

// eachRPC runs a test by each protocol, with a policy on the client and one on the server.
func eachRPC(t *testing.T, outbound, inbound string, test func(c caller, f *flaky, client, server *policy.Engine)) {
	eachProtocol(t, func(t *testing.T, start func(http.Handler) *httptest.Server) {
		for name, protocol := range connectProtocols {
			t.Run(name, func(t *testing.T) {
				f, client, server := new(flaky), newEngine(t, "outbound: "+outbound), newEngine(t, "inbound: "+inbound)
				s := start(httpmw.Middleware(server)(f.handler()))
				test(caller{t, protectedClient(client, s), s.URL, []connect.ClientOption{protocol}}, f, client, server)
			})
		}
	})
}

// callsByMethod describes the finished calls of each gRPC route.
func callsByMethod(t *testing.T, engine *policy.Engine) string {
	awaitInFlight(t, engine, 0)
	calls := map[string]map[policy.Outcome]uint64{}
	for _, route := range engine.Status().Routes {
		if route.Protocol == policy.GRPC {
			calls[strings.TrimPrefix(route.Method, "shop.Flaky/")] = route.Calls
		}
	}
	return strings.ReplaceAll(fmt.Sprint(calls), "map", "")
}

func TestEachMethodIsJudgedByItsOwnStatus(t *testing.T) {
	const section = "{rules: {grpc: shop.Flaky/Other, results: {success: [ALREADY_EXISTS]}}}"
	eachRPC(t, section, section, func(c caller, f *flaky, client, server *policy.Engine) {
		for _, code := range []connect.Code{0, connect.CodeUnavailable, connect.CodeAlreadyExists} {
			f.code.Store(uint32(code))
			_, getErr := c.unary("Flaky/Get")
			_, otherErr := c.unary("Flaky/Other")
			for _, err := range []error{getErr, otherErr, c.list()} {
				if (err == nil) != (code == 0) || err != nil && connect.CodeOf(err) != code {
					c.Errorf("got %v, want %v", err, code)
				}
			}
		}
		const want = "[Get:[client_error:1 failure:1 success:1] List:[client_error:1 failure:1 success:1] Other:[failure:1 success:2]]"
		for side, engine := range map[string]*policy.Engine{"client": client, "server": server} {
			if got := callsByMethod(c.T, engine); got != want {
				c.Errorf("the %s counted %s", side, got)
			}
		}
	})
}

func TestARejectionIsInTheCallersProtocol(t *testing.T) {
	const inbound = "{rules: {grpc: shop.Flaky/*, limits: {rate: 1/h, per: method}, fallback: {static: {body: '\"none\"'}}}}"
	eachRPC(t, "{}", inbound, func(c caller, _ *flaky, client, _ *policy.Engine) {
		_, err := c.unary("Flaky/Get")
		check(c.T, errors.Join(err, c.list()))
		_, err = c.unary("Flaky/Get")
		for _, err := range []error{err, c.list()} {
			refusal, _ := errors.AsType[*connect.Error](err)
			if connect.CodeOf(err) != connect.CodeResourceExhausted || len(refusal.Details()) != 2 {
				c.Fatalf("got %v", err)
			}
			detail, _ := refusal.Details()[1].Value()
			if wait := detail.(*errdetails.RetryInfo).GetRetryDelay().AsDuration(); wait < 50*time.Minute || wait > time.Hour {
				c.Errorf("it is told to wait %v", wait)
			}
		}
		if got := callsByMethod(c.T, client); got != "[Get:[ignored:1 success:1] List:[ignored:1 success:1]]" {
			c.Errorf("the client counted %s", got)
		}
	})
}

func TestNoSpellingGetsRoundAMethodsRule(t *testing.T) {
	engine := newEngine(t, `inbound:
  rules:
    - {grpc: shop.Flaky/Get, limits: {rate: 1/h}, fallback: {static: {body: '"none"'}}}
    - {grpc: shop.Flaky/Other, exempt: true}
    - {http: /files/, limits: {rate: 1/h}}`)
	f := new(flaky)
	server := serve(t, httpmw.Middleware(engine)(f.handler()))
	post := func(path, kind string) answer {
		request, _ := http.NewRequest(http.MethodPost, server.URL+path, strings.NewReader(`"tea"`))
		request.Header.Set("Content-Type", kind)
		got, err := do(server.Client(), request)
		check(t, err)
		return got
	}
	post("/shop.Flaky/Get", "application/json").want(t, 200, `"tea"`)
	post("/shop.Flaky/Get", "application/json").want(t, 200, `"none"`)
	post("/shop.Flaky/%47et", "application/json").want(t, 200, `"none"`)
	for _, options := range [][]connect.ClientOption{{connect.WithProtoJSON()}, {connect.WithProtoJSON(), connect.WithHTTPGet(), connect.WithIdempotency(connect.IdempotencyNoSideEffects)}} {
		if reply, err := (caller{t, server.Client(), server.URL, options}).unary("Flaky/Get"); err != nil || reply.Msg.GetValue() != "none" {
			t.Errorf("got %v, %v; want the default", reply, err)
		}
	}
	post("/files/a", "text/plain")
	for _, path := range []string{"/files/shop.Flaky/Other", "/files/grpc.health.v1.Health/Check"} {
		if got := post(path, "application/grpc").Header.Get("Grpc-Status"); got != "8" {
			t.Errorf("%s has the status %q", path, got)
		}
	}
}

func TestAFailureInATrailerIsRetriedAndNeverKept(t *testing.T) {
	const outbound = "{rules: {grpc: shop.Flaky/Get, reads: true, breaker: off, retry: {attempts: 2, backoff: 1ms, budget: off}, fallback: {stale: 1h}}}"
	eachRPC(t, outbound, "{}", func(c caller, f *flaky, _, _ *policy.Engine) {
		_, err := c.unary("Flaky/Get")
		check(c.T, err)
		f.code.Store(uint32(connect.CodeUnavailable))
		// On a stalled machine a status can come too long after its headers to be acted on.
		for served, tries := 0, 0; served < 2; tries++ {
			f.calls.Store(0)
			reply, err := c.unary("Flaky/Get")
			if err == nil && reply.Msg.GetValue() == "tea" && reply.Header().Get("X-Fallback") == "stale" && f.calls.Load() == 2 {
				served++
			} else if tries > 10 {
				c.Fatalf("got %v, %v after %d attempts", reply, err, f.calls.Load())
			}
		}
	})
}

func TestAServerWithoutSpillwayLearnsTheShortenedDeadline(t *testing.T) {
	server := serve(t, words())
	client := protectedClient(newEngine(t, "outbound: {rules: {grpc: shop.Words/*, timeout: 1m, third_party: true}}"), server)
	for name, protocol := range connectProtocols {
		for _, own := range []time.Duration{time.Hour, 0} {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			if own > 0 {
				ctx, cancel = context.WithTimeout(ctx, own)
				defer cancel()
			}
			left, err := connect.NewClient[word, durationpb.Duration](client, server.URL+"/shop.Words/Left", protocol).CallUnary(ctx, connect.NewRequest(new(word)))
			check(t, err)
			if got := left.Msg.AsDuration(); got > time.Minute || got < 30*time.Second {
				t.Errorf("%s: the handler had %v, want just under a minute", name, got)
			}
		}
	}
}

type failingService struct {
	pb.UnimplementedTestServiceServer
}

func (failingService) EmptyCall(context.Context, *pb.Empty) (*pb.Empty, error) {
	return new(pb.Empty), nil
}

func (failingService) UnaryCall(context.Context, *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	return nil, status.Error(codes.Unavailable, "down")
}

func serveHTTP2(t *testing.T, handler http.Handler) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	return server
}

func dialHTTP2(t *testing.T, server *httptest.Server, options ...grpc.DialOption) *grpc.ClientConn {
	roots := server.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs
	conn, err := grpc.NewClient("passthrough:///"+server.Listener.Addr().String(),
		append(options, grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: roots})))...)
	check(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

const oneEmptyCall = "inbound: {rules: {grpc: grpc.testing.TestService/EmptyCall, limits: {rate: 1/h}}}"

func TestGRPCGoBehindTheMiddleware(t *testing.T) {
	service := grpc.NewServer()
	pb.RegisterTestServiceServer(service, failingService{})
	grpc_health_v1.RegisterHealthServer(service, health.NewServer())
	engine, calling := newEngine(t, oneEmptyCall), newEngine(t, "{}")
	conn := dialHTTP2(t, serveHTTP2(t, httpmw.Middleware(engine)(service)), grpcint.DialOptions(calling)...)
	client := pb.NewTestServiceClient(conn)

	_, err := client.EmptyCall(t.Context(), new(pb.Empty))
	check(t, err)
	var trailer metadata.MD
	_, err = client.EmptyCall(t.Context(), new(pb.Empty), grpc.Trailer(&trailer))
	wait, _ := strconv.Atoi(strings.Join(trailer["grpc-retry-pushback-ms"], ","))
	if s := status.Convert(err); s.Code() != codes.ResourceExhausted || len(s.Details()) != 2 || wait < 3_000_000 {
		t.Errorf("got %v with %v", err, trailer)
	}
	_, _ = client.UnaryCall(t.Context(), new(pb.SimpleRequest))
	_, err = grpc_health_v1.NewHealthClient(conn).Check(t.Context(), new(grpc_health_v1.HealthCheckRequest))
	check(t, err)

	for _, route := range engine.Status().Routes {
		if route.Protocol == policy.HTTP {
			t.Errorf("%+v was counted as plain HTTP", route)
		}
	}
	for engine, want := range map[*policy.Engine]string{
		calling: "EmptyCall:[ignored:1 success:1] grpc.testing.TestService/UnaryCall:[failure:1]",
		engine:  "EmptyCall:[rejected:1 success:1] grpc.testing.TestService/UnaryCall:[failure:1]",
	} {
		if got := callsByMethod(t, engine); !strings.Contains(got, want) || strings.Contains(got, "Health") {
			t.Errorf("counted %s, want %s", got, want)
		}
	}
}

func TestAProxySpeaksGRPCForItsDependency(t *testing.T) {
	service := grpc.NewServer()
	pb.RegisterTestServiceServer(service, failingService{})
	backend := serveHTTP2(t, httpmw.Middleware(newEngine(t, oneEmptyCall))(service))
	target, _ := url.Parse(backend.URL)
	engine := newEngine(t, "outbound: {rules: {grpc: grpc.testing.TestService/UnaryCall, breaker: {force: open}}}")
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = httpmw.Transport(engine, backend.Client().Transport)
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, err error) { httpmw.Error(w, err) }
	client := pb.NewTestServiceClient(dialHTTP2(t, serveHTTP2(t, httpmw.Middleware(engine)(proxy))))

	_, err := client.EmptyCall(t.Context(), new(pb.Empty))
	check(t, err)
	var limited, broken metadata.MD
	_, limitedErr := client.EmptyCall(t.Context(), new(pb.Empty), grpc.Trailer(&limited))
	_, brokenErr := client.UnaryCall(t.Context(), new(pb.SimpleRequest), grpc.Trailer(&broken))
	for err, trailer := range map[error]metadata.MD{limitedErr: limited, brokenErr: broken} {
		if s := status.Convert(err); s.Code() != codes.Unavailable || len(s.Details()) > 0 || fmt.Sprint(trailer["grpc-retry-pushback-ms"]) != "[-1]" {
			t.Errorf("got %v with %v, want no word of the dependency's limit and no retry", err, trailer)
		}
	}
}

func TestAReplayIsJudgedByItsGRPCStatus(t *testing.T) {
	f := new(flaky)
	server := serveHTTP2(t, f.handler())
	replayer := httpmw.Replayer(protectedClient(newEngine(t, "outbound: {defaults: {retry: off}}"), server))
	for _, kind := range []string{"application/grpc", "application/grpc-web"} {
		for code, want := range map[connect.Code]string{0: "delivered", connect.CodeUnavailable: "kept", connect.CodeInvalidArgument: "dead"} {
			f.code.Store(uint32(code))
			err := replayer(t.Context(), policy.QueuedCall{
				Protocol: policy.HTTP, Method: http.MethodPost, Target: server.URL + "/shop.Flaky/List", Key: "k",
				Header: map[string][]string{"Content-Type": {kind}}, Body: make([]byte, 5),
			})
			if (err == nil) != (want == "delivered") || errors.Is(err, policy.ErrUndeliverable) != (want == "dead") {
				t.Errorf("%s, %v: got %v, want it %s", kind, code, err, want)
			}
		}
	}
}
