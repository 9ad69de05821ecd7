package redisx_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/spillway/spillway/grpcint"
	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/internal/testserver"
	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/redisx"
)

const grantMethod = "/shop.Loyalty/Grant"

func newEngine(t *testing.T, text string, opts ...policy.Option) *policy.Engine {
	t.Helper()
	cfg, err := policy.Parse([]byte(text))
	check(t, err)
	engine, err := policy.New(cfg, append(opts, policy.WithLogger(slog.New(slog.DiscardHandler)))...)
	check(t, err)
	t.Cleanup(func() { _ = engine.Close() })
	return engine
}

// serveGRPC answers every method with handle, and returns the address.
func serveGRPC(t *testing.T, handle func(context.Context, string) error, opts ...grpc.ServerOption) string {
	server := grpc.NewServer(append(opts, grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		var in wrapperspb.StringValue
		if err := stream.RecvMsg(&in); err != nil {
			return err
		}
		if err := handle(stream.Context(), in.Value); err != nil {
			return err
		}
		return stream.SendMsg(&in)
	}))...)
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

func dial(t *testing.T, addr string, opts ...grpc.DialOption) *grpc.ClientConn {
	conn := must(grpc.NewClient(addr, append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()))...))
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func grant(ctx context.Context, conn *grpc.ClientConn) error {
	return conn.Invoke(ctx, grantMethod, wrapperspb.String("40 points"), new(wrapperspb.StringValue))
}

func TestHTTPAndGRPCInstancesShareOneLimit(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	instance := func() *policy.Engine {
		return newEngine(t, `
service: shop
inbound:
  defaults: {shed: off}
  limits: [{rate: 10/h, algorithm: sliding_window, per: "header:X-User-Id", scope: cluster}]
`, policy.WithStore(redisx.NewStore(server.Client(), patient)))
	}
	web := httptest.NewServer(httpmw.Middleware(instance())(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
	defer web.Close()
	conn := dial(t, serveGRPC(t, func(context.Context, string) error { return nil }, grpcint.ServerOptions(instance())...))

	for _, user := range []string{"alice", "bob"} {
		var served atomic.Int64
		var calls sync.WaitGroup
		for range 15 {
			calls.Go(func() {
				req := must(http.NewRequest(http.MethodGet, web.URL, nil))
				req.Header.Set("X-User-Id", user)
				resp := must(web.Client().Do(req))
				defer resp.Body.Close()
				if resp.StatusCode == http.StatusOK {
					served.Add(1)
				} else if resp.StatusCode != http.StatusTooManyRequests || len(resp.Header.Get("Retry-After")) != len("3600") {
					t.Errorf("got %s, %v", resp.Status, resp.Header)
				}
			})
			calls.Go(func() {
				if err := grant(metadata.AppendToOutgoingContext(t.Context(), "x-user-id", user), conn); err == nil {
					served.Add(1)
				} else if status.Code(err) != codes.ResourceExhausted {
					t.Error(err)
				}
			})
		}
		calls.Wait()
		if served.Load() != 10 {
			t.Errorf("%s was served %d times, want 10", user, served.Load())
		}
	}
	if all := fmt.Sprint(dump(server.Client())); strings.Contains(all, "alice") {
		t.Errorf("Redis holds a user's name: %q", all)
	}
}

func succeeded(t *testing.T, engine *policy.Engine, calls int) (n int) {
	for range calls {
		_, err := policy.Do(t.Context(), engine, "partner", func(context.Context) (int, error) { return 0, nil })
		if err == nil {
			n++
		} else if !errors.Is(err, policy.ErrRejected) {
			t.Error(err)
		}
	}
	return n
}

const partnerPolicy = `
service: shop
cluster: %s
outbound:
  rules: [{func: partner, limits: [{rate: 12/h, scope: cluster}]}]
`

func TestPolicyDecidesWhileRedisIsDownFromTheStart(t *testing.T) {
	t.Parallel()
	for cluster, want := range map[string]int{"{instances: 3}": 4, "{on_failure: allow}": 20, "{on_failure: refuse}": 0} {
		store := redisx.NewStore(testserver.NewRedis(t, "redis-server").Client())
		if got := succeeded(t, newEngine(t, fmt.Sprintf(partnerPolicy, cluster), policy.WithStore(store)), 20); got != want {
			t.Errorf("%s: %d calls went through, want %d", cluster, got, want)
		}
	}
}

func TestAClosedEngineKeepsToItsShare(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"refuse", "allow"} {
		store := redisx.NewStore(testserver.StartRedis(t).Client(), patient)
		engine := newEngine(t, "{cluster: {on_failure: "+mode+"}, outbound: {limits: {rate: 10/h, scope: cluster}}}", policy.WithStore(store))
		check(t, engine.Close())
		if n := succeeded(t, engine, 50); n != 10 {
			t.Errorf("%s: %d calls passed, want 10", mode, n)
		}
	}
}

func TestAddingAClusterLimitKeepsAnothersSpentQuota(t *testing.T) {
	t.Parallel()
	const text = "{service: shop, outbound: {defaults: {limits: [%s{rate: 10/h, scope: cluster}]}}}"
	engine := newEngine(t, fmt.Sprintf(text, ""), policy.WithStore(redisx.NewStore(testserver.StartRedis(t).Client(), patient)))
	before := succeeded(t, engine, 20)
	if err := engine.Apply(must(policy.Parse(fmt.Appendf(nil, text, "{rate: 50/s, scope: cluster}, ")))); err != nil {
		t.Fatal(err)
	}
	if after := succeeded(t, engine, 20); before != 10 || after != 0 {
		t.Errorf("%d calls went through, and %d more after the reload", before, after)
	}
}

func TestEngineFallsBackToItsShareAndReturns(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	var events []bool
	observer := policy.WithObserver(policy.ObserverFunc(func(_ context.Context, e policy.Event) {
		if e.Kind == policy.EventStore {
			events = append(events, e.Err == nil)
		}
	}))
	startStore(t, server.Client(), patient)
	engine := newEngine(t, fmt.Sprintf(partnerPolicy, "{instances: 12}"), observer, policy.WithStore(redisx.NewStore(server.Client(), patient)))

	server.Stop()
	if got, store := succeeded(t, engine, 20), engine.Status().Store; got != 6 || store.Error == "" || store.Instances != 2 {
		t.Errorf("%d calls went through with %+v, want half of 12", got, store)
	}
	server.Start()
	eventually(t, "the engine reports the return", func() bool { succeeded(t, engine, 1); return len(events) > 1 })
	if !slices.Equal(events, []bool{false, true}) {
		t.Errorf("the store was reported as working: %v", events)
	}
}

// loyalty is a dependency that is down until it is mended.
type loyalty struct {
	mu        sync.Mutex
	mended    bool
	keys      []string
	delivered []string
}

func (l *loyalty) receive(key, credential, body string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.keys = append(l.keys, key)
	if l.mended {
		l.delivered = append(l.delivered, credential+": "+body)
	}
	return l.mended
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// A writer sets up one protocol. Its write carries the credential hunter2, and
// reports whether it was queued; its replayer's credential is worker.
type writer func(*testing.T, *policy.Engine, *loyalty) (write func() bool, replay policy.Replayer)

func writeHTTP(t *testing.T, engine *policy.Engine, l *loyalty) (func() bool, policy.Replayer) {
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !l.receive(r.Header.Get("Idempotency-Key"), r.Header.Get("Authorization"), string(must(io.ReadAll(r.Body)))) {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	t.Cleanup(web.Close)
	write := func() bool {
		target := strings.Replace(web.URL, "//", "//alice:hunter2@", 1) + "/points?access_token=hunter2"
		req := must(http.NewRequest(http.MethodPost, target, strings.NewReader("40 points")))
		req.Header.Set("Authorization", "hunter2")
		req.Header.Set("Cookie", "session=hunter2")
		resp := must((&http.Client{Transport: httpmw.Transport(engine, web.Client().Transport)}).Do(req))
		defer resp.Body.Close()
		if resp.StatusCode != http.StatusAccepted && resp.StatusCode != http.StatusServiceUnavailable {
			t.Errorf("got %s", resp.Status)
		}
		return resp.StatusCode == http.StatusAccepted
	}
	return write, httpmw.Replayer(&http.Client{Transport: httpmw.Transport(engine, roundTripper(func(req *http.Request) (*http.Response, error) {
		req = req.Clone(req.Context())
		req.Header.Set("Authorization", "worker")
		return web.Client().Transport.RoundTrip(req)
	}))})
}

func writeGRPC(t *testing.T, engine *policy.Engine, l *loyalty) (func() bool, policy.Replayer) {
	addr := serveGRPC(t, func(ctx context.Context, body string) error {
		value := func(name string) string { return strings.Join(metadata.ValueFromIncomingContext(ctx, name), ",") }
		if !l.receive(value("idempotency-key"), value("authorization"), body) {
			return status.Error(codes.Unavailable, "down")
		}
		return nil
	})
	as := func(credential string) *grpc.ClientConn {
		login := grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
			return next(metadata.AppendToOutgoingContext(ctx, "authorization", credential), method, req, reply, cc, opts...)
		})
		return dial(t, addr, append([]grpc.DialOption{login}, grpcint.DialOptions(engine)...)...)
	}
	conn := as("hunter2")
	return func() bool {
		err := grant(t.Context(), conn)
		if !errors.Is(err, policy.ErrQueued) && status.Code(err) != codes.Unavailable {
			t.Errorf("got %v", err)
		}
		return errors.Is(err, policy.ErrQueued)
	}, grpcint.Replayer(as("worker"))
}

func writeFunc(t *testing.T, engine *policy.Engine, l *loyalty) (func() bool, policy.Replayer) {
	send := func(ctx context.Context, credential string, body []byte) error {
		if !l.receive(policy.IdempotencyKey(ctx), credential, string(body)) {
			return errAway
		}
		return nil
	}
	return func() bool {
			body := []byte("40 points")
			_, _, err := policy.DoWith(t.Context(), engine, "loyalty.grant",
				func(ctx context.Context) (int, error) { return 0, send(ctx, "hunter2", body) }, policy.Options[int]{Payload: body})
			rejection, _ := errors.AsType[*policy.Rejection](err)
			if !errors.Is(err, policy.ErrQueued) && !errors.Is(err, errAway) && (rejection == nil || rejection.Reason != policy.OutOfOrder) {
				t.Errorf("got %v", err)
			}
			return errors.Is(err, policy.ErrQueued)
		}, policy.FuncReplayer(engine, func(ctx context.Context, call policy.QueuedCall) error {
			return send(ctx, "worker", call.Body)
		})
}

func TestQueuedWriteIsDeliveredOnceTheDependencyIsBack(t *testing.T) {
	t.Parallel()
	for match, setUp := range map[string]writer{
		"http: POST /points": writeHTTP, "grpc: shop.Loyalty/Grant": writeGRPC, "func: loyalty.grant": writeFunc,
	} {
		t.Run(match[:4], func(t *testing.T) {
			t.Parallel()
			server, l := testserver.StartRedis(t), new(loyalty)
			spool := newSpool(server.Client(), patient, quiet)
			engine := newEngine(t, `
service: shop
outbound:
  rules: [{name: points, `+match+`, idempotent: true, breaker: off, fallback: {queue: {max: 1, drop: [Authorization, Cookie, access_token]}}}]
`, policy.WithSpool(spool))
			write, replay := setUp(t, engine, l)

			if !write() {
				t.Fatal("the write was not queued")
			}
			if all := fmt.Sprint(dump(server.Client())); strings.Contains(all, "hunter2") || !strings.Contains(all, "40 points") {
				t.Errorf("Redis holds %q", all)
			}
			var failed atomic.Bool
			stop := work(t, spool, func(ctx context.Context, call policy.QueuedCall) error {
				err := replay(ctx, call)
				failed.CompareAndSwap(false, err != nil)
				return err
			})
			eventually(t, "a replay has failed", failed.Load)
			l.mu.Lock()
			l.mended = true
			l.mu.Unlock()
			awaitLength(t, spool, 0, 0)
			stop()
			l.mu.Lock()
			if keys := slices.Compact(l.keys); len(keys) != 1 || keys[0] == "" || !slices.Equal(l.delivered, []string{"worker: 40 points"}) {
				t.Errorf("delivered %q under the keys %q", l.delivered, keys)
			}
			l.mended = false
			l.mu.Unlock()

			if first, second := write(), write(); !first || second {
				t.Errorf("a queue for one call took a first: %v, and a second: %v", first, second)
			}
			check(t, server.Client().FlushAll(t.Context()).Err())
			server.Stop()
			if write() {
				t.Error("a write was said to be queued with Redis down")
			}
		})
	}
}
