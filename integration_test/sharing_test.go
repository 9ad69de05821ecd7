package integration_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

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

// An answer goes to another caller only if it is whole, current and not personal.

// cart is a dependency whose reads take a second to come back.
type cart struct{ items, reads atomic.Int64 }

func (c *cart) read() string {
	c.reads.Add(1)
	items := c.items.Load()
	time.Sleep(time.Second)
	return strconv.FormatInt(items, 10)
}

// cartClients returns ways to read and to write a cart. The writes go to other
// routes and hosts than the reads.
func cartClients(t *testing.T, e *policy.Engine, c *cart) (reads map[string]func() string, writes map[string]func()) {
	client := &http.Client{Transport: httpmw.Transport(e, roundTripper(func(r *http.Request) (*http.Response, error) {
		switch r.URL.Path {
		case "/cart":
			return canned(r, 200, strings.NewReader(c.read())), nil
		case "/failing":
			c.items.Add(1)
			return canned(r, 500, nil), nil
		}
		c.items.Add(1)
		return canned(r, 204, nil), nil
	}))}
	post := func(path string) func() {
		return func() { fetch(client, request(t.Context(), http.MethodPost, "http://writes.test"+path, nil)) }
	}
	conn, err := grpc.NewClient("passthrough:///cart.test", append(grpcint.DialOptions(e), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithChainUnaryInterceptor(func(_ context.Context, _ string, _, reply any, _ *grpc.ClientConn, _ grpc.UnaryInvoker, _ ...grpc.CallOption) error {
			if r, isRead := reply.(*pb.SimpleResponse); isRead {
				r.Username = c.read()
			} else {
				c.items.Add(1)
			}
			return nil
		}))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	stub := pb.NewTestServiceClient(conn)

	reads = map[string]func() string{
		"HTTP": func() string {
			return fetch(client, request(t.Context(), http.MethodGet, "http://reads.test/cart", nil)).body
		},
		"gRPC": func() string { items, _ := invoke(t.Context(), unary, stub); return items },
		"func": func() string {
			items, _, _ := policy.DoWith(t.Context(), e, "cache.cart", func(context.Context) (string, error) { return c.read(), nil }, policy.Options[string]{Key: "k"})
			return items
		},
	}
	return reads, map[string]func(){
		"HTTP": post("/cart/items"), "exempt": post("/exempt"), "failed": post("/failing"),
		"gRPC": func() { _, _ = stub.EmptyCall(t.Context(), new(pb.Empty)) },
		"func": func() {
			_, _ = policy.Do(t.Context(), e, "db.add", func(context.Context) (int64, error) { return c.items.Add(1), nil })
		},
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

const cartPolicy = `outbound:
  defaults: {collapse: true}
  rules: [{grpc: grpc.testing.TestService/UnaryCall, reads: true}, {http: /exempt, exempt: true}]`

func TestAReadNeverMissesAFinishedWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := new(cart)
		reads, writes := cartClients(t, engine(t, cartPolicy), c)
		for readBy, read := range reads {
			for writtenBy, write := range writes {
				var all sync.WaitGroup
				c.reads.Store(0)
				all.Go(func() { read() })
				synctest.Wait()
				write()
				for range 5 {
					all.Go(func() { equal(t, readBy+" read after "+writtenBy+" write", read(), fmt.Sprint(c.items.Load())) })
				}
				all.Wait()
				equal(t, readBy+" reads sent", c.reads.Load(), 2)
			}
		}
	})
}

func TestAWriteIsNotFinishedUntilItsBodyIs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, e := new(cart), engine(t, cartPolicy)
		reads, _ := cartClients(t, e, c)
		slow := httpmw.Transport(e, roundTripper(func(r *http.Request) (*http.Response, error) {
			return canned(r, 200, readerFunc(func(p []byte) (int, error) { c.items.Add(1); return copy(p, "done"), nil })), nil
		}))
		resp, err := slow.RoundTrip(request(t.Context(), http.MethodPost, "http://writes.test/", nil))
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		go reads["HTTP"]()
		synctest.Wait()
		_, _ = resp.Body.Read(make([]byte, 4))
		equal(t, "items", reads["HTTP"](), "1")
	})
}

func TestAnAnswerForOneCallerIsNeitherKeptNorShared(t *testing.T) {
	for _, header := range [][]string{{"Set-Cookie", "id=1", "Cache-Control", "public, max-age=60"}, {"Cache-Control", "no-cache"}} {
		synctest.Test(t, func(t *testing.T) {
			var sessions atomic.Int64
			c := &http.Client{Transport: httpmw.Transport(outbound(t, "collapse: true, retry: off, fallback: {stale: 1h}"),
				roundTripper(func(r *http.Request) (*http.Response, error) {
					time.Sleep(time.Second)
					if id := sessions.Add(1); id <= 20 {
						return canned(r, 200, strings.NewReader(fmt.Sprint(id)), header...), nil
					}
					return canned(r, 503, nil), nil
				}))}
			visit := func() answer { return fetch(c, request(t.Context(), http.MethodGet, "http://shop.test/session", nil)) }
			var all sync.WaitGroup
			for range 20 {
				all.Go(func() { visit() })
			}
			all.Wait()
			equal(t, header[0]+": sessions", sessions.Load(), 20)
			equal(t, header[0]+": status in an outage", visit().status, 503)
		})
	}
}

func TestAGRPCReplyThatSetsACookieIsNotKept(t *testing.T) {
	for _, set := range []func(context.Context, metadata.MD) error{grpc.SetHeader, grpc.SetTrailer} {
		var calls atomic.Int64
		s := &service{unary: func(ctx context.Context, _ *pb.SimpleRequest) (*pb.SimpleResponse, error) {
			if calls.Add(1) > 1 {
				return nil, status.Error(codes.Unavailable, "down")
			}
			return new(pb.SimpleResponse), set(ctx, metadata.Pairs("set-cookie", "id=1"))
		}}
		c := s.connect(t, outbound(t, "reads: true, retry: off, fallback: {stale: 1h}"), nil)
		for _, want := range []codes.Code{codes.OK, codes.Unavailable} {
			_, err := invoke(t.Context(), unary, c)
			equal(t, "code", status.Code(err), want)
		}
	}
}

func TestAStaleAnswerHasItsTrailersAndItsAge(t *testing.T) {
	each(t, httpKinds, func(t *testing.T, k kind) {
		var down atomic.Bool
		c, url := httpServer(t, k, outbound(t, "retry: off, fallback: {stale: 1h}"), nil, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if down.Load() {
				w.WriteHeader(http.StatusServiceUnavailable)
				return
			}
			if k == http2 {
				w.Header().Set("Content-Length", "4")
			}
			w.Header().Set("Age", "600, 7")
			_, _ = io.WriteString(w, "body")
			_ = http.NewResponseController(w).Flush()
			w.Header().Set(http.TrailerPrefix+r.URL.Path[1:], "abc")
		}))
		get := func(path, control string) *http.Response {
			resp, err := c.Do(request(t.Context(), http.MethodGet, url+path, nil, "Cache-Control", control))
			if err != nil {
				t.Fatal(err)
			}
			_, _ = io.Copy(io.Discard, resp.Body)
			resp.Body.Close()
			return resp
		}
		twice := func(path, control string) *http.Response {
			down.Store(false)
			get(path, control)
			down.Store(true)
			return get(path, control)
		}
		stale := twice("/Digest", "stale-if-error=3000")
		age, _ := strconv.Atoi(stale.Header.Get("Age"))
		equal(t, "trailer", stale.Trailer.Get("Digest"), "abc")
		equal(t, "it is as old as it came", age >= 600, true)
		equal(t, "older than its request allows", twice("/Digest", "stale-if-error=60").StatusCode, 503)
		equal(t, "with a cookie in a trailer", twice("/Set-Cookie", "").StatusCode, 503)
	})
}

type profile struct{ tags map[string]string }

var errOutage = errors.New("down")

func TestAValueIsKeptOnlyIfItCanBeCopiedWhole(t *testing.T) {
	e := outbound(t, "fallback: {stale: 1h}")
	get := func(opts policy.Options[profile], err error) (profile, error) {
		p, _, err := policy.DoWith(t.Context(), e, "users.get", func(context.Context) (profile, error) {
			return profile{map[string]string{"plan": "free"}}, err
		}, opts)
		return p, err
	}
	plain := policy.Options[profile]{Key: "plain"}
	own := policy.Options[profile]{Key: "own", Copy: func(p profile) (profile, int) { return profile{maps.Clone(p.tags)}, 100 }}
	huge := policy.Options[profile]{Key: "huge", Copy: func(p profile) (profile, int) { return p, 1 << 30 }}
	for _, opts := range []policy.Options[profile]{plain, huge} {
		_, _ = get(opts, nil)
		_, err := get(opts, errOutage)
		equal(t, opts.Key+": error", err, errOutage)
	}
	for _, result := range []error{nil, errOutage, errOutage} {
		p, err := get(own, result)
		equal(t, "error", err, nil)
		equal(t, "plan", p.tags["plan"], "free")
		p.tags["plan"] = "changed"
	}
}

func TestKeptValuesStayWithinTheirMemory(t *testing.T) {
	const size, bound = 256 << 10, 8 << 20
	type hidden struct{ data *[]byte }
	type guarded struct {
		sync.Mutex
		Data []byte
	}
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	e := outbound(t, "fallback: {stale: 1h}", policy.WithStaleMemory(bound))
	for name, build := range map[string]func() any{
		"plain":     func() any { return make([]byte, size) },
		"hidden":    func() any { return hidden{new(make([]byte, size))} },
		"guarded":   func() any { return &guarded{Data: make([]byte, size)} },
		"substring": func() any { return strings.Repeat("x", size)[:1] },
	} {
		before := heap()
		for i := range 400 {
			_, _, _ = policy.DoWith(t.Context(), e, name, func(context.Context) (any, error) { return build(), nil }, policy.Options[any]{Key: strconv.Itoa(i)})
		}
		if held := heap() - before; held > 3*bound {
			t.Errorf("%s: %d MiB are held", name, held>>20)
		}
	}
}
