package redisx_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/admin"
	"github.com/spillway/spillway/grpcint"
	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/internal/testserver"
	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/redisx"
)

// warehouse is a dependency that keeps the last body written to each path.
type warehouse struct {
	url   string
	up    atomic.Bool
	items sync.Map
}

func newWarehouse(t *testing.T) *warehouse {
	w := new(warehouse)
	server := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if !w.up.Load() {
			rw.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		w.items.Store(r.URL.Path, r.Method+" "+string(must(io.ReadAll(r.Body))))
	}))
	t.Cleanup(server.Close)
	w.url = server.URL
	return w
}

// instance is a program that writes to a warehouse, with its own engine and spool.
type instance struct {
	*warehouse
	engine *policy.Engine
	spool  *redisx.Spool
	client *http.Client
}

func (w *warehouse) instance(t *testing.T, server *testserver.Redis, rules string) instance {
	spool := newSpool(server.Client(), patient, quiet)
	engine := newEngine(t, "{service: shop, outbound: {defaults: {retry: off, breaker: off}, rules: ["+rules+"]}}", policy.WithSpool(spool))
	transport := new(http.Transport)
	t.Cleanup(transport.CloseIdleConnections)
	return instance{w, engine, spool, &http.Client{Transport: httpmw.Transport(engine, transport)}}
}

// write returns the status, or the reason for a rejection.
func (in instance) write(method, path, body string, header ...string) string {
	req := must(http.NewRequest(method, in.url+path, strings.NewReader(body)))
	for pair := range slices.Chunk(header, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	resp, err := in.client.Do(req)
	if rejection, ok := errors.AsType[*policy.Rejection](err); ok {
		return string(rejection.Reason)
	} else if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	return fmt.Sprint(resp.StatusCode)
}

func same[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

const itemsRule = `{name: points, http: "PUT /items/{id}", fallback: {queue: {}}}`

func TestTheLastAcknowledgedWriteWins(t *testing.T) {
	t.Parallel()
	const resources = 50
	server, w := testserver.StartRedis(t), newWarehouse(t)
	a, b := w.instance(t, server, itemsRule), w.instance(t, server, itemsRule)
	for i := range resources {
		same(t, "in the outage", a.write(http.MethodPut, fmt.Sprint("/items/", i), "old"), "202")
	}
	w.up.Store(true)
	same(t, "another resource", b.write(http.MethodPut, "/items/other", "new"), "200")
	same(t, "a POST", b.write(http.MethodPost, "/items/0", "new"), "200")
	same(t, "a write that cannot be queued", b.write(http.MethodPatch, "/items/0", "new"), "out_of_order")
	same(t, "a user's write", b.write(http.MethodPut, "/items/0", "new", "Authorization", "alice"), "out_of_order")
	// No rule matches a DELETE.
	methods := []string{http.MethodPut, http.MethodDelete}
	for i := range resources {
		if i == resources/2 {
			work(t, a.spool, httpmw.Replayer(a.client))
			work(t, b.spool, httpmw.Replayer(b.client))
		}
		got := b.write(methods[i%2], fmt.Sprint("/items/", i), "new")
		if got != "202" && (got != "200" || i < resources/2) {
			t.Errorf("write %d got %s", i, got)
		}
	}
	awaitLength(t, a.spool, 0, 0)
	for i := range resources {
		got, _ := w.items.Load(fmt.Sprint("/items/", i))
		same(t, fmt.Sprint("resource ", i), got, any(methods[i%2]+" new"))
	}
	same(t, "once the queue is empty", b.write(http.MethodPut, "/items/0", "newer"), "200")
}

func TestWhileRedisIsAwayOnlyQueuedResourcesAreRefused(t *testing.T) {
	t.Parallel()
	server, w := testserver.StartRedis(t, "--appendonly", "yes"), newWarehouse(t)
	a := w.instance(t, server, itemsRule)
	same(t, "in the outage", a.write(http.MethodPut, "/items/1", "old"), "202")
	server.Stop()
	w.up.Store(true)
	same(t, "the queued resource", a.write(http.MethodPut, "/items/1", "new"), "out_of_order")
	same(t, "another", a.write(http.MethodPut, "/items/2", "new"), "200")
	away := func() bool { queues := a.engine.Status().Queues; return len(queues) == 1 && queues[0].Error != "" }
	eventually(t, "the status says that Redis is away", away)
	server.Start()
	eventually(t, "it is back", func() bool { return !away() })
	same(t, "the queued resource", a.write(http.MethodPut, "/items/1", "new"), "202")
}

func TestAWriteGoesBehindOneOfTheReleasedFormat(t *testing.T) {
	t.Parallel()
	spool := redisx.NewSpool(releasedQueue(t).Client(), patient)
	check(t, spool.Check(t.Context(), "shop", "points"))
	engine := newEngine(t, "{service: shop, outbound: {rules: [{name: points, http: /cart/, fallback: {queue: {}}}]}}", policy.WithSpool(spool))
	client := &http.Client{Transport: httpmw.Transport(engine, roundTripper(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
	}))}
	in := instance{warehouse: &warehouse{url: "http://loyalty.example"}, client: client}
	same(t, "another resource", in.write(http.MethodPut, "/cart/2", "new"), "200")
	same(t, "its own", in.write(http.MethodPut, "/cart/1", "new"), "202")
}

func TestOrderNamesTheResourceOfAnHTTPCall(t *testing.T) {
	t.Parallel()
	type write struct{ path, body, user string }
	for order, test := range map[string]struct{ behind, apart write }{
		"header:X-User": {write{"/items/2", "{}", "alice"}, write{"/items/1", "{}", "bob"}},
		"path:id":       {write{"/items/1?force", "{}", "bob"}, write{"/items/2", "{}", "alice"}},
		"field:cart.id": {write{"/items/2", `{"n": 1, "cart": {"id": "7"}}`, ""}, write{"/items/1", `{"cart": {"id": 8}}`, ""}},
		"off":           {apart: write{"/items/1", `{"cart": {"id": 7}}`, "alice"}},
	} {
		w := newWarehouse(t)
		in := w.instance(t, testserver.StartRedis(t), `{http: "/items/{id}", idempotent: true, fallback: {queue: {keep: X-User, order: "`+order+`"}}}`)
		post := func(c write) string { return in.write(http.MethodPost, c.path, c.body, "X-User", c.user) }
		same(t, order, post(write{"/items/1", `{"cart": {"id": 7}}`, "alice"}), "202")
		w.up.Store(true)
		same(t, order+", another resource", post(test.apart), "200")
		sent, _ := w.items.Load(test.apart.path)
		same(t, order+", what was sent", sent, any("POST "+test.apart.body))
		if order != "off" {
			same(t, order+", the same resource", post(test.behind), "202")
		}
	}
}

type userToken struct{}

func (userToken) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "alice"}, nil
}
func (userToken) RequireTransportSecurity() bool { return false }

func TestOrderNamesTheResourceOfAMethodOrAFunction(t *testing.T) {
	t.Parallel()
	var up atomic.Bool
	addr := serveGRPC(t, func(context.Context, string) error {
		if !up.Load() {
			return status.Error(codes.Unavailable, "down")
		}
		return nil
	})
	engine := newEngine(t, `
outbound:
  defaults: {idempotent: true, retry: off, breaker: off}
  rules:
    - {grpc: shop.Cart/*, fallback: {queue: {order: "field:response_status.message"}}}
    - {grpc: shop.Log/*, fallback: {queue: {}}}
    - {func: "cart.*", fallback: {queue: {order: given}}}
`, policy.WithSpool(newSpool(testserver.StartRedis(t).Client(), patient)))
	conn := dial(t, addr, grpcint.DialOptions(engine)...)
	invoke := func(ctx context.Context, method, id string, opts ...grpc.CallOption) (queued bool) {
		req := &pb.SimpleRequest{ResponseStatus: &pb.EchoStatus{Message: id}}
		return errors.Is(conn.Invoke(ctx, method, req, new(pb.Empty), opts...), policy.ErrQueued)
	}
	do := func(name, id string) (queued bool) {
		_, _, err := policy.DoWith(t.Context(), engine, name, func(context.Context) (int, error) {
			return 0, map[bool]error{false: errAway}[up.Load()]
		}, policy.Options[int]{Payload: []byte{}, Order: id})
		return errors.Is(err, policy.ErrQueued)
	}
	ctx := t.Context()
	same(t, "in the outage", invoke(ctx, "/shop.Cart/Set", "1") && invoke(ctx, "/shop.Log/Add", "1") && do("cart.set", "1") && do("cart.tidy", ""), true)
	same(t, "with a user's metadata", invoke(metadata.AppendToOutgoingContext(ctx, "authorization", "alice"), "/shop.Cart/Set", "3"), false)
	same(t, "with a user's call option", invoke(ctx, "/shop.Cart/Set", "3", grpc.PerRPCCredentials(userToken{})), false)
	up.Store(true)
	same(t, "the same field", invoke(ctx, "/shop.Cart/Delete", "1"), true)
	same(t, "another", invoke(ctx, "/shop.Cart/Set", "2"), false)
	same(t, "the same method", invoke(ctx, "/shop.Log/Add", "2"), true)
	same(t, "another", invoke(ctx, "/shop.Log/Trim", "1"), false)
	same(t, "the same Order", do("cart.delete", "1"), true)
	same(t, "another", do("cart.set", "2"), false)
	same(t, "the same function, with none", do("cart.tidy", ""), true)
}

func TestAStockRedisGivesNo202AndSaysWhy(t *testing.T) {
	t.Parallel()
	var log strings.Builder
	cfg := must(policy.Parse([]byte("outbound: {rules: [" + itemsRule + "]}")))
	engine := must(policy.New(cfg, policy.WithSpool(redisx.NewSpool(testserver.StartRedis(t).Client(), patient)),
		policy.WithLogger(slog.New(slog.NewTextHandler(&log, nil)))))
	in := instance{warehouse: newWarehouse(t), client: &http.Client{Transport: httpmw.Transport(engine, nil)}}
	defer in.client.CloseIdleConnections()
	same(t, "a write", in.write(http.MethodPut, "/items/1", "v"), "503")
	eventually(t, "the status says why", func() bool { return strings.Contains(fmt.Sprint(engine.Status().Queues), "appendonly yes") })
	page := httptest.NewRecorder()
	admin.Handler(engine).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/?format=json", nil))
	same(t, "the status page says so", strings.Contains(page.Body.String(), "takes no calls"), true)
	check(t, engine.Close())
	same(t, "warnings that say why", strings.Count(log.String(), "redisx.WithVolatile()"), 2)
}

func TestAClusterLimitTakesItsRateFromTheProgram(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	for _, algorithm := range algorithms {
		var handlers []http.Handler
		for range 2 {
			engine := newEngine(t, fmt.Sprintf(`{service: %s, inbound: {limits: [{rate: 2/h, algorithm: %[1]s, per: "header:X-Tenant", scope: cluster, quota: plans, headers: true}]}}`, algorithm),
				policy.WithStore(redisx.NewStore(server.Client(), patient)),
				policy.WithQuota("plans", func(context.Context, string) (policy.Tier, error) {
					return policy.Tier{Rate: policy.Rate{Count: 5, Per: time.Hour}}, nil
				}))
			handlers = append(handlers, httpmw.Middleware(engine)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
		}
		var got []string
		for i := range 7 {
			req, w := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
			req.Header.Set("X-Tenant", "acme")
			handlers[i%2].ServeHTTP(w, req)
			left, _, _ := strings.Cut(w.Header().Get("RateLimit"), ";t=")
			got = append(got, fmt.Sprint(w.Code, " ", strings.TrimPrefix(left, `"default";`)))
			if i < 2 {
				// On a busy machine, an instance's first call may not wait for the lookup.
				time.Sleep(200 * time.Millisecond)
			}
		}
		same(t, string(algorithm), strings.Join(got[2:], ", "), "200 r=2, 200 r=1, 200 r=0, 429 r=0, 429 r=0")
	}
}
