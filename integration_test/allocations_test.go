package integration_test

import (
	"context"
	"io"
	"net/http"
	"testing"

	"google.golang.org/grpc"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/spillway/spillway/grpcint"
	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

// discardWriter is a ResponseWriter that allocates nothing.
type discardWriter http.Header

func (w discardWriter) Header() http.Header       { return http.Header(w) }
func (discardWriter) Write(p []byte) (int, error) { return len(p), nil }
func (discardWriter) WriteHeader(int)             {}

type emptyBody struct{}

func (emptyBody) Read([]byte) (int, error) { return 0, io.EOF }
func (emptyBody) Close() error             { return nil }

// Each call runs over a transport or a handler that itself allocates nothing.
func TestAllocationsOfACall(t *testing.T) {
	const method = "/grpc.testing.TestService/UnaryCall"
	ctx := context.Background()
	for _, test := range []struct {
		name                       string
		defaults, passing, refused float64
		prepare                    func(*testing.T, *policy.Engine) func()
	}{
		{"Do", 1, 4, 1, func(_ *testing.T, e *policy.Engine) func() {
			return func() { _, _ = policy.Do(ctx, e, "db.get", func(context.Context) (int, error) { return 1, nil }) }
		}},
		{"gRPC client", 2, 5, 1, func(t *testing.T, e *policy.Engine) func() {
			intercept, conn := grpcint.UnaryClientInterceptor(e), dial(t, nil, closedPort(t))
			req, reply := new(pb.SimpleRequest), new(pb.SimpleResponse)
			invoke := func(context.Context, string, any, any, *grpc.ClientConn, ...grpc.CallOption) error { return nil }
			return func() { _ = intercept(ctx, method, req, reply, conn, invoke) }
		}},
		{"gRPC server", 1, 1, 1, func(_ *testing.T, e *policy.Engine) func() {
			intercept, info := grpcint.UnaryServerInterceptor(e), &grpc.UnaryServerInfo{FullMethod: method}
			return func() { _, _ = intercept(ctx, nil, info, func(context.Context, any) (any, error) { return nil, nil }) }
		}},
		{"HTTP client", 8, 11, 1, func(_ *testing.T, e *policy.Engine) func() {
			req := request(ctx, http.MethodGet, "http://dep.test/items/7", nil)
			resp := &http.Response{StatusCode: http.StatusOK, Body: emptyBody{}}
			transport := httpmw.Transport(e, roundTripper(func(*http.Request) (*http.Response, error) { return resp, nil }))
			return func() {
				if resp, err := transport.RoundTrip(req); err == nil {
					resp.Body.Close()
				}
			}
		}},
		{"HTTP server", 2, 2, 1, func(_ *testing.T, e *policy.Engine) func() {
			h, w, req := httpmw.Middleware(e)(okHandler), discardWriter{}, request(ctx, http.MethodGet, "/items/7", nil)
			return func() { h.ServeHTTP(w, req) }
		}},
	} {
		for rule, most := range map[string]float64{
			"": test.defaults,
			"timeout: 1m, bulkhead: {max: 9}, limits: [{rate: 1000000/s}]": test.passing,
			"limits: [{rate: 1/h}]": test.refused,
		} {
			t.Run(test.name+"/"+rule, func(t *testing.T) {
				call := test.prepare(t, engine(t, "{inbound: {defaults: {"+rule+"}}, outbound: {defaults: {"+rule+"}}}"))
				if got := testing.AllocsPerRun(1000, call); got > most {
					t.Errorf("%v allocations, want at most %v", got, most)
				}
			})
		}
	}
}
