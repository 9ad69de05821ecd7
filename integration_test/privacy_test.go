package integration_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/admin"
	"github.com/spillway/spillway/grpcint"
	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/otelx"
	"github.com/spillway/spillway/policy"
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

func TestAResolversCredentialsAreNotShown(t *testing.T) {
	var log bytes.Buffer
	spans := tracetest.NewSpanRecorder()
	reader := sdkmetric.NewManualReader()
	e := outbound(t, "", policy.WithLogger(slog.New(slog.NewTextHandler(&log, nil))), policy.WithObserver(otelx.Observer(
		otelx.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))),
		otelx.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))))))
	addr := grpcServer(t, nil, func(g *grpc.Server) {
		pb.RegisterTestServiceServer(g, &service{unary: func(context.Context, *pb.SimpleRequest) (*pb.SimpleResponse, error) {
			return nil, status.Error(codes.Internal, "x")
		}})
	})
	r := manual.NewBuilderWithScheme("consul")
	r.InitialState(resolver.State{Addresses: []resolver.Address{{Addr: addr}}})
	conn, err := grpc.NewClient("consul://user:SECRET1@consul.test/catalog?token=SECRET2",
		append(grpcint.DialOptions(e), grpc.WithResolvers(r), grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	for range 11 {
		_, _ = pb.NewTestServiceClient(conn).UnaryCall(t.Context(), new(pb.SimpleRequest))
	}
	var m metricdata.ResourceMetrics
	_ = reader.Collect(t.Context(), &m)
	seen := map[string]string{"log": log.String(), "metrics": fmt.Sprint(m.ScopeMetrics), "status page": hit(admin.Handler(e), "/?format=json", "127.0.0.1:1").Body.String()}
	for _, s := range spans.Ended() {
		for _, a := range s.Attributes() {
			seen[s.Name()+" "+string(a.Key)] = a.Value.AsString()
		}
	}
	for where, text := range seen {
		if strings.Contains(text, "SECRET") {
			t.Errorf("the secret is in %s", where)
		}
	}
}

func TestARefusedPolicyShowsNoTiersName(t *testing.T) {
	var log bytes.Buffer
	const y = `inbound: {defaults: {cost: %d, limits: [{rate: 50/s, per: "header:X-Api-Key", tier: "header:X-Api-Key", tiers: {sk_live_SECRET: {rate: 5/s}}}]}}`
	e := engine(t, fmt.Sprintf(y, 1), policy.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	page := admin.Handler(e)
	if strings.Contains(hit(page, "/?format=json", "127.0.0.1:1").Body.String(), "SECRET") {
		t.Fatal("shown even before")
	}
	cfg := parse(t, fmt.Sprintf(y, 1))
	cfg.Inbound.Defaults.Limits[0].Tiers["sk_live_SECRET"] = policy.Tier{} // its rate was forgotten
	equal(t, "refused", e.Apply(cfg) != nil, true)
	if strings.Contains(log.String(), "SECRET") {
		t.Error("the API key is in the log")
	}
	if strings.Contains(hit(admin.Handler(e), "/?format=json", "127.0.0.1:1").Body.String(), "SECRET") {
		t.Error("the API key is on the status page")
	}
}

func TestNoAnswerCrossesBetweenUsers(t *testing.T) {
	names := []string{"X-Api-Key", "X-Tenant", "X-A", "X-Ab", "Accept-Language"}
	each(t, oneShot, func(t *testing.T, k kind) {
		var down atomic.Bool
		l := connect(t, k, outbound(t, staleReads+", breaker: off"), nil, func(s served) answer {
			if down.Load() {
				return answer{status: 503}
			}
			return answer{status: 200, body: s.header("X-Request-Id")}
		})
		random := rand.New(rand.NewPCG(1, 2))
		seen, served := map[string]bool{}, 0
		for i := range 600 {
			down.Store(i >= 300)
			var headers []string
			for _, name := range names {
				for range random.IntN(6) / 3 * (1 + random.IntN(4)/3) {
					headers = append(headers, name, []string{"a", "b", "a,b"}[random.IntN(3)])
				}
			}
			user := fmt.Sprintf("%q", headers)
			a := l.call(t.Context(), append(headers, "X-Request-Id", user)...)
			if i < 300 {
				seen[user] = true
			} else if equal(t, user+" is answered", a.status == 200, seen[user]); a.status == 200 {
				equal(t, "whose answer", a.body, user)
				served++
			}
		}
		equal(t, "some were served stale", served > 20, true)
	})
}

type userKey struct{}

type userCredentials struct{}

func (userCredentials) RequireTransportSecurity() bool { return false }

func (userCredentials) GetRequestMetadata(ctx context.Context, _ ...string) (map[string]string, error) {
	user, _ := ctx.Value(userKey{}).(string)
	return map[string]string{"x-user": user}, nil
}

func TestCredentialsAddedBelowKeepAnswersApart(t *testing.T) {
	var down atomic.Bool
	var current atomic.Value
	plain, url := httpServer(t, http1, nil, nil, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_, _ = io.WriteString(w, r.Header.Get("X-User"))
	}))
	signing := &http.Client{Transport: httpmw.Transport(outbound(t, staleReads), roundTripper(func(r *http.Request) (*http.Response, error) {
		r = r.Clone(r.Context())
		r.Header.Set("X-User", current.Load().(string))
		return plain.Transport.RoundTrip(r)
	}))}
	echo := &service{unary: func(ctx context.Context, _ *pb.SimpleRequest) (*pb.SimpleResponse, error) {
		if down.Load() {
			return nil, status.Error(codes.Unavailable, "down")
		}
		return &pb.SimpleResponse{Username: "for " + metadata.ValueFromIncomingContext(ctx, "x-user")[0]}, nil
	}}
	dialled := echo.connect(t, outbound(t, staleReads), nil, grpc.WithPerRPCCredentials(userCredentials{}))
	perCall := echo.connect(t, outbound(t, staleReads+", shared_answers: true"), nil)

	for name, answered := range map[string]func(context.Context) bool{
		"transport": func(ctx context.Context) bool {
			return fetch(signing, request(ctx, http.MethodGet, url, nil)).status == 200
		},
		"dial option": func(ctx context.Context) bool { _, err := invoke(ctx, unary, dialled); return err == nil },
		"call option": func(ctx context.Context) bool {
			_, err := invoke(ctx, unary, perCall, grpc.PerRPCCredentials(userCredentials{}))
			return err == nil
		},
	} {
		as := func(user string) context.Context {
			current.Store(user)
			return context.WithValue(t.Context(), userKey{}, user)
		}
		down.Store(false)
		equal(t, name+": healthy", answered(as("ann")), true)
		down.Store(true)
		equal(t, name+": another user", answered(as("bob")), false)
		equal(t, name+": nobody", answered(t.Context()), false)
	}

	down.Store(false)
	_, _ = invoke(t.Context(), unary, dialled)
	down.Store(true)
	_, err := invoke(t.Context(), unary, dialled)
	equal(t, "nobody gets nobody's answer", err, nil)
	_, err = invoke(context.WithValue(t.Context(), userKey{}, "bob"), unary, dialled)
	equal(t, "a user does not", status.Code(err), codes.Unavailable)
}
