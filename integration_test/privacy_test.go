package integration_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/httpmw"
)

// What one caller is answered, or says, must not reach or change another's.

type asUser struct {
	grpc.EmptyCallOption
	name string
}

func TestCredentialsFromACallOptionKeepAnswersApart(t *testing.T) {
	var down atomic.Bool
	s := &service{unary: func(ctx context.Context, _ *pb.SimpleRequest) (*pb.SimpleResponse, error) {
		if down.Load() {
			return nil, status.Error(codes.Unavailable, "down")
		}
		return &pb.SimpleResponse{Username: metadata.ValueFromIncomingContext(ctx, "authorization")[0]}, nil
	}}
	c := s.connect(t, outbound(t, "reads: true, fallback: {stale: 1m}"), nil, grpc.WithChainUnaryInterceptor(
		func(ctx context.Context, m string, req, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
			for _, o := range opts {
				if u, ok := o.(asUser); ok {
					ctx = metadata.AppendToOutgoingContext(ctx, "authorization", u.name)
				}
			}
			return next(ctx, m, req, reply, cc, opts...)
		}))
	_, _ = c.UnaryCall(t.Context(), new(pb.SimpleRequest), asUser{name: "alice"})
	down.Store(true)
	if r, err := c.UnaryCall(t.Context(), new(pb.SimpleRequest), asUser{name: "bob"}); err == nil {
		t.Errorf("bob got the answer of %s", r.Username)
	}
}

func TestWithdrawingSharedAnswersStopsSharing(t *testing.T) {
	e := outbound(t, "shared_answers: true, retry: off, fallback: {stale: 1h}")
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Header.Get("X-Api-Key")) }))
	c := &http.Client{Transport: httpmw.Transport(e, roundTripper(func(r *http.Request) (*http.Response, error) {
		r = r.Clone(r.Context())
		r.Header.Set("X-Api-Key", r.Context().Value(userKey{}).(string))
		return s.Client().Transport.RoundTrip(r)
	}))}
	fetch(c, request(context.WithValue(t.Context(), userKey{}, "alice"), http.MethodGet, s.URL, nil))
	s.Close()
	equal(t, "error of the reload", e.Apply(parse(t, "outbound: {defaults: {retry: off, fallback: {stale: 1h}}}")), nil)
	if a := fetch(c, request(context.WithValue(t.Context(), userKey{}, "bob"), http.MethodGet, s.URL, nil)); a.err == nil {
		t.Errorf("bob got %q", a.body)
	}
}

func TestACallerCannotStripTheProgramsOwnHeader(t *testing.T) {
	each(t, oneShot, func(t *testing.T, k kind) {
		e := engine(t, "{}")
		leaf := connect(t, k, e, nil, func(s served) answer { return answer{status: 200, body: s.header("X-Caller")} })
		front := connect(t, k, nil, e, func(s served) answer { return leaf.call(s, "X-Caller", "tenant-7") })
		equal(t, "plain", front.call(t.Context()).body, "tenant-7")
		equal(t, "with X-Priority", front.call(t.Context(), "X-Priority", "low").body, "tenant-7")
	})
}
