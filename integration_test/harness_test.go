// Package integration_test drives the public packages over loopback sockets.
package integration_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/grpcint"
	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// engine returns an engine for a policy, and checks at the end of the test
// that every permit has come back.
func engine(t *testing.T, yaml string, opts ...policy.Option) *policy.Engine {
	t.Helper()
	e, err := policy.New(parse(t, yaml), append([]policy.Option{policy.WithLogger(slog.New(slog.DiscardHandler))}, opts...)...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		eventually(t, "every permit is back", func() bool { return idle(e) })
		e.Close()
	})
	return e
}

func parse(t *testing.T, yaml string) policy.Config {
	t.Helper()
	cfg, err := policy.Parse([]byte(yaml))
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func outbound(t *testing.T, defaults string, opts ...policy.Option) *policy.Engine {
	t.Helper()
	return engine(t, "outbound: {defaults: {"+defaults+"}}", opts...)
}

func inbound(t *testing.T, defaults string, opts ...policy.Option) *policy.Engine {
	t.Helper()
	return engine(t, "inbound: {defaults: {"+defaults+"}}", opts...)
}

func idle(e *policy.Engine) bool {
	for _, r := range e.Status().Routes {
		if r.InFlight != 0 || r.Waiting != 0 || r.Bulkhead != nil && r.Bulkhead.InUse != 0 {
			return false
		}
	}
	return true
}

// onlyRoute returns the status of an engine's one route.
func onlyRoute(t *testing.T, e *policy.Engine) policy.RouteStatus {
	t.Helper()
	routes := e.Status().Routes
	if len(routes) != 1 {
		t.Fatalf("routes = %+v, want one", routes)
	}
	return routes[0]
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(20 * time.Second); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// kind is one way for a call to travel.
type kind string

const (
	http1        kind = "HTTP1"
	http2        kind = "HTTP2"
	unary        kind = "unary"
	serverStream kind = "server stream"
	clientStream kind = "client stream"
	bidi         kind = "bidi"
)

var (
	kinds     = []kind{http1, http2, unary, serverStream, clientStream, bidi}
	retryable = kinds[:4]
	oneShot   = kinds[:3]
	httpKinds = kinds[:2]
	grpcKinds = kinds[2:]
)

func each(t *testing.T, kinds []kind, test func(*testing.T, kind)) {
	for _, k := range kinds {
		t.Run(string(k), func(t *testing.T) { test(t, k) })
	}
}

// served is a call as a handler sees it. n counts from 1.
type served struct {
	context.Context
	n      int
	header func(name string) string
}

// answer is the same for all kinds, with gRPC codes as their HTTP statuses.
type answer struct {
	status           int
	body             string
	err              error
	reason, fallback string
	retryAfter       time.Duration
	noRetry          bool
}

var codeOf = map[int]codes.Code{
	200: codes.OK, 400: codes.InvalidArgument, 404: codes.NotFound, 429: codes.ResourceExhausted, 499: codes.Canceled,
	500: codes.Internal, 501: codes.Unimplemented, 503: codes.Unavailable, 504: codes.DeadlineExceeded,
}

func always(status int) func(served) answer {
	return func(served) answer { return answer{status: status, body: strconv.Itoa(status)} }
}

func hang(s served) answer {
	<-s.Done()
	return answer{status: 504}
}

// link is a client joined to a server. Either may lack an engine.
type link struct {
	call func(ctx context.Context, headers ...string) answer
	hits atomic.Int64
	// kill closes the server and its connections at once.
	kill func()
}

func (l *link) count() int { return int(l.hits.Load()) }

func connect(t *testing.T, k kind, client, server *policy.Engine, handle func(served) answer) *link {
	t.Helper()
	l := new(link)
	counted := func(ctx context.Context, header func(string) string) answer {
		return handle(served{ctx, int(l.hits.Add(1)), header})
	}
	if k == http1 || k == http2 {
		l.call, l.kill = httpLink(t, k, client, server, counted)
	} else {
		l.call, l.kill = grpcLink(t, k, client, server, counted)
	}
	return l
}

type handler = func(context.Context, func(string) string) answer

func httpServer(t *testing.T, k kind, client, server *policy.Engine, h http.Handler) (*http.Client, string) {
	c, s := startHTTP(t, k, client, server, h)
	return c, s.URL
}

func startHTTP(t *testing.T, k kind, client, server *policy.Engine, h http.Handler) (*http.Client, *httptest.Server) {
	if server != nil {
		h = httpmw.Middleware(server)(h)
	}
	s := httptest.NewUnstartedServer(h)
	s.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	if s.EnableHTTP2 = k == http2; s.EnableHTTP2 {
		s.StartTLS()
	} else {
		s.Start()
	}
	t.Cleanup(func() {
		s.CloseClientConnections()
		s.Close()
	})
	c := *s.Client()
	if client != nil {
		c.Transport = httpmw.Transport(client, c.Transport)
	}
	return &c, s
}

func httpLink(t *testing.T, k kind, client, server *policy.Engine, handle handler) (call func(context.Context, ...string) answer, kill func()) {
	c, s := startHTTP(t, k, client, server, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		a := handle(r.Context(), r.Header.Get)
		if a.err != nil {
			httpmw.Error(w, a.err)
			return
		}
		w.WriteHeader(a.status)
		_, _ = io.WriteString(w, a.body)
	}))
	return func(ctx context.Context, headers ...string) answer {
		return fetch(c, request(ctx, http.MethodGet, s.URL, nil, headers...))
	}, func() { s.Config.Close() }
}

func request(ctx context.Context, method, url string, body io.Reader, headers ...string) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		panic(err)
	}
	addPairs(req.Header, headers)
	return req
}

func fetch(c *http.Client, req *http.Request) answer {
	resp, err := c.Do(req)
	if err != nil {
		return answer{err: err}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	seconds, _ := strconv.Atoi(resp.Header.Get("Retry-After"))
	return answer{
		status: resp.StatusCode, body: string(body), err: err,
		reason: resp.Header.Get("X-Reject-Reason"), fallback: resp.Header.Get("X-Fallback"),
		retryAfter: time.Duration(seconds) * time.Second, noRetry: resp.Header.Get("X-Should-Retry") == "false",
	}
}

// service has a function for each kind of gRPC call.
type service struct {
	pb.UnimplementedTestServiceServer
	server *grpc.Server
	unary  func(context.Context, *pb.SimpleRequest) (*pb.SimpleResponse, error)
	output func(pb.TestService_StreamingOutputCallServer) error
	input  func(pb.TestService_StreamingInputCallServer) error
	duplex func(pb.TestService_FullDuplexCallServer) error
}

func (s *service) UnaryCall(ctx context.Context, r *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	return s.unary(ctx, r)
}

func (s *service) StreamingOutputCall(_ *pb.StreamingOutputCallRequest, stream pb.TestService_StreamingOutputCallServer) error {
	return s.output(stream)
}

func (s *service) StreamingInputCall(stream pb.TestService_StreamingInputCallServer) error {
	return s.input(stream)
}

func (s *service) FullDuplexCall(stream pb.TestService_FullDuplexCallServer) error {
	return s.duplex(stream)
}

func grpcServer(t *testing.T, e *policy.Engine, register func(*grpc.Server), opts ...grpc.ServerOption) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	if e != nil {
		opts = append(opts, grpcint.ServerOptions(e)...)
	}
	s := grpc.NewServer(opts...)
	register(s)
	var serving sync.WaitGroup
	serving.Go(func() { _ = s.Serve(listener) })
	t.Cleanup(func() {
		s.Stop()
		serving.Wait()
	})
	return listener.Addr().String()
}

func dial(t *testing.T, e *policy.Engine, addr string, opts ...grpc.DialOption) *grpc.ClientConn {
	if e != nil {
		opts = append(grpcint.DialOptions(e), opts...)
	}
	conn, err := grpc.NewClient("passthrough:///"+addr, append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

func (s *service) connect(t *testing.T, client, server *policy.Engine, opts ...grpc.DialOption) pb.TestServiceClient {
	addr := grpcServer(t, server, func(g *grpc.Server) {
		s.server = g
		pb.RegisterTestServiceServer(g, s)
	})
	return pb.NewTestServiceClient(dial(t, client, addr, opts...))
}

func payload(text string) *pb.StreamingOutputCallResponse {
	return &pb.StreamingOutputCallResponse{Payload: &pb.Payload{Body: []byte(text)}}
}

func grpcLink(t *testing.T, k kind, client, server *policy.Engine, handle handler) (call func(context.Context, ...string) answer, kill func()) {
	run := func(ctx context.Context, send func(string) error) error {
		a := handle(ctx, func(name string) string { return strings.Join(metadata.ValueFromIncomingContext(ctx, name), ",") })
		if a.err != nil {
			return a.err
		}
		if a.status != http.StatusOK {
			return status.Error(codeOf[a.status], a.body)
		}
		return send(a.body)
	}
	s := &service{
		unary: func(ctx context.Context, _ *pb.SimpleRequest) (*pb.SimpleResponse, error) {
			reply := new(pb.SimpleResponse)
			return reply, run(ctx, func(body string) error { reply.Username = body; return nil })
		},
		output: func(s pb.TestService_StreamingOutputCallServer) error {
			return run(s.Context(), func(body string) error { return s.Send(payload(body)) })
		},
		input: func(s pb.TestService_StreamingInputCallServer) error {
			return run(s.Context(), func(string) error { return s.SendAndClose(new(pb.StreamingInputCallResponse)) })
		},
		duplex: func(s pb.TestService_FullDuplexCallServer) error {
			return run(s.Context(), func(body string) error { return s.Send(payload(body)) })
		},
	}
	c := s.connect(t, client, server)

	return func(ctx context.Context, headers ...string) answer {
		var header, trailer metadata.MD
		body, err := invoke(metadata.AppendToOutgoingContext(ctx, headers...), k, c, grpc.Header(&header), grpc.Trailer(&trailer))
		a := answer{body: body, err: err, fallback: strings.Join(header["x-fallback"], ",")}
		a.noRetry = strings.Join(trailer["grpc-retry-pushback-ms"], ",") == "-1"
		for httpStatus, code := range codeOf {
			if code == status.Code(err) {
				a.status = httpStatus
			}
		}
		for _, detail := range status.Convert(err).Details() {
			switch detail := detail.(type) {
			case *errdetails.ErrorInfo:
				a.reason = strings.ToLower(detail.GetReason())
			case *errdetails.RetryInfo:
				a.retryAfter = detail.GetRetryDelay().AsDuration()
			}
		}
		return a
	}, s.server.Stop
}

func invoke(ctx context.Context, k kind, c pb.TestServiceClient, opts ...grpc.CallOption) (string, error) {
	switch k {
	case unary:
		reply, err := c.UnaryCall(ctx, new(pb.SimpleRequest), opts...)
		return reply.GetUsername(), err
	case clientStream:
		stream, err := c.StreamingInputCall(ctx, opts...)
		if err == nil {
			_, err = stream.CloseAndRecv()
		}
		return "", err
	case serverStream:
		return readAll(c.StreamingOutputCall(ctx, new(pb.StreamingOutputCallRequest), opts...))
	default:
		return readAll(c.FullDuplexCall(ctx, opts...))
	}
}

func readAll(stream pb.TestService_StreamingOutputCallClient, err error) (text string, _ error) {
	for err == nil {
		var m *pb.StreamingOutputCallResponse
		m, err = stream.Recv()
		text += string(m.GetPayload().GetBody())
	}
	if errors.Is(err, io.EOF) {
		return text, nil
	}
	return text, err
}

// refusal returns why this process refused a call, or "".
func refusal(err error) policy.Reason {
	if r, ok := errors.AsType[*policy.Rejection](err); ok && errors.Is(err, policy.ErrRejected) {
		return r.Reason
	}
	return ""
}

var okHandler = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

// hit serves one request in memory.
func hit(h http.Handler, path, from string, headers ...string) *httptest.ResponseRecorder {
	r := httptest.NewRequest(http.MethodGet, path, nil)
	r.RemoteAddr = from
	addPairs(r.Header, headers)
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func canned(r *http.Request, status int, body io.Reader, headers ...string) *http.Response {
	resp := &http.Response{StatusCode: status, Header: http.Header{}, Body: http.NoBody, Request: r, ProtoMajor: 1}
	if body != nil {
		resp.Body, resp.ContentLength = io.NopCloser(body), -1
	}
	addPairs(resp.Header, headers)
	return resp
}

func addPairs(header http.Header, pairs []string) {
	for i := 0; i < len(pairs); i += 2 {
		header.Add(pairs[i], pairs[i+1])
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }
