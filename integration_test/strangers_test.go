package integration_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/admin"
	"github.com/spillway/spillway/grpcint"
	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

// Hosts and clients that have nothing to do with each other share no allowance.

func TestHostsNeverShareALimitABulkheadOrAThrottle(t *testing.T) {
	const hosts = 40_000 // well over the routes that are kept
	synctest.Test(t, func(t *testing.T) {
		e := outbound(t, "retry: off, bulkhead: {max: 1}, limits: {rate: 1/h, per: method}")
		transport := httpmw.Transport(e, roundTripper(func(r *http.Request) (*http.Response, error) {
			if r.Host == "busy.test" {
				return canned(r, 503, nil, "X-Reject-Reason", "overloaded"), nil
			}
			return canned(r, 200, strings.NewReader("")), nil
		}))
		call := func(method, host string) (*http.Response, error) {
			return transport.RoundTrip(request(t.Context(), method, "http://"+host+"/", nil))
		}
		refused := func(method, host string) policy.Reason {
			resp, err := call(method, host)
			if err == nil {
				resp.Body.Close()
			}
			return refusal(err)
		}
		for i := range hosts {
			if reason := refused(http.MethodGet, fmt.Sprint("h", i, ".test")); reason != "" {
				t.Fatalf("host %d was refused: %s", i, reason)
			}
		}
		runtime.GC()
		for _, i := range []int{0, hosts - 1} {
			equal(t, "a second call", refused(http.MethodGet, fmt.Sprint("h", i, ".test")), policy.RateLimited)
		}
		if routes := len(e.Status().Routes); routes > hosts/2 {
			t.Errorf("%d routes are kept", routes)
		}

		open, err := call(http.MethodGet, "held.test")
		if err != nil {
			t.Fatal(err)
		}
		runtime.GC()
		equal(t, "the same host", refused(http.MethodHead, "held.test"), policy.BulkheadFull)
		equal(t, "another host", refused(http.MethodHead, "free.test"), "")
		open.Body.Close()

		equal(t, "reload", e.Apply(parse(t, "outbound: {defaults: {retry: off}}")), nil)
		for i := range 500 {
			refused(http.MethodGet, "busy.test")
			equal(t, "beside an overloaded host", refused(http.MethodGet, fmt.Sprint("calm", i, ".test")), "")
		}
	})
}

func listenUnix(t *testing.T) net.Listener {
	dir, err := os.MkdirTemp("", "") // A socket's path must be short.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	listener, err := net.Listen("unix", filepath.Join(dir, "s"))
	if err != nil {
		t.Fatal(err)
	}
	return listener
}

const oneEach = "inbound: {defaults: {limits: {rate: 1/h, per: ip}}}\n"

// overUnix returns ways to ask a server on a unix socket whether it admits a client.
func overUnix(t *testing.T, text string) map[string]func(headers ...string) bool {
	plain := &httptest.Server{Listener: listenUnix(t), Config: &http.Server{Handler: httpmw.Middleware(engine(t, text))(okHandler)}}
	plain.Start()
	t.Cleanup(plain.Close)
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", plain.Listener.Addr().String())
	}}}

	listener, server := listenUnix(t), grpc.NewServer(grpcint.ServerOptions(engine(t, text))...)
	pb.RegisterTestServiceServer(server, new(service))
	go server.Serve(listener) //nolint:errcheck // It ends with Stop.
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient("unix://"+listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })

	return map[string]func(...string) bool{
		"HTTP": func(headers ...string) bool {
			return fetch(client, request(t.Context(), http.MethodGet, "http://shop.test/", nil, headers...)).status == 200
		},
		"gRPC": func(headers ...string) bool {
			_, err := pb.NewTestServiceClient(conn).EmptyCall(metadata.AppendToOutgoingContext(t.Context(), headers...), new(pb.Empty))
			return status.Code(err) == codes.Unimplemented
		},
	}
}

func TestClientsBehindAUnixSocketAreToldApart(t *testing.T) {
	for _, c := range []struct {
		trust, header, format string
		apart                 bool
	}{
		{"{proxies: unix}", "X-Forwarded-For", "192.0.2.99, 192.0.2.%d", true},
		{"{proxies: unix, header: x-real-ip}", "X-Real-IP", "192.0.2.%d", true},
		{"{proxies: unix, header: Forwarded}", "Forwarded", `for=192.0.2.99, proto=https;For="[2001:db8:%d::1]:80"`, true},
		{"{proxies: unix}", "X-Real-IP", "192.0.2.%d", false},
		{"{proxies: ['::/0', 0.0.0.0/0]}", "X-Forwarded-For", "192.0.2.%d", false},
	} {
		for protocol, admits := range overUnix(t, oneEach+"trust: "+c.trust) {
			as := func(client int) bool { return admits(c.header, fmt.Sprintf(c.format, client)) }
			equal(t, protocol+" by "+c.header+" under "+c.trust, [...]bool{as(1), as(2), as(1)}, [...]bool{true, c.apart, false})
		}
	}
}

func TestOnlyAUnixPeerIsTrustedAsOne(t *testing.T) {
	const text = "trust: {proxies: [unix, 10.0.0.0/8], peers: unix}\ninbound: {defaults: {limits: {rate: 1/h, per: caller}}}"
	for protocol, admits := range overUnix(t, text) {
		equal(t, protocol+": two names", admits("X-Caller", "a") && admits("X-Caller", "b"), true)
	}
	e := engine(t, text)
	h := httpmw.Middleware(e)(okHandler)
	for _, forged := range []string{"::%unix", policy.Unix.Addr().String()} {
		hit(h, "/", "10.0.0.1:1", "X-Forwarded-For", forged, "X-Caller", "a"+forged)
		equal(t, "another name from "+forged, hit(h, "/", "10.0.0.1:1", "X-Forwarded-For", forged, "X-Caller", "b"+forged).Code, 429)
	}
	equal(t, "as a literal", fmt.Sprint(e.Config().Trust.Peers), fmt.Sprint([]netip.Prefix{policy.Unix}))
	equal(t, "as shown", strings.Contains(hit(admin.Handler(e), "/?format=json", "127.0.0.1:1").Body.String(), "peers: [unix]"), true)
}

func TestAPreflightSpendsNoClientsAllowanceAndHasItsOwn(t *testing.T) {
	h := httpmw.Middleware(engine(t, "inbound: {defaults: {limits: {rate: 5/h, per: ip}}}"))(okHandler)
	send := func(method string, headers ...string) int {
		w, r := httptest.NewRecorder(), httptest.NewRequest(method, "/cart", nil)
		addPairs(r.Header, append(headers, "Origin", "https://shop.test", "Access-Control-Request-Method", "PUT"))
		h.ServeHTTP(w, r)
		return w.Code
	}
	for range 4 {
		equal(t, "a preflight and its call", [...]int{send(http.MethodOptions), send(http.MethodPut)}, [...]int{200, 200})
	}
	equal(t, "with credentials it is a call", [...]int{send(http.MethodOptions, "Cookie", "a=b"), send(http.MethodPut)}, [...]int{200, 429})
	equal(t, "preflights run out too", [...]int{send(http.MethodOptions), send(http.MethodOptions)}, [...]int{200, 429})
}

func TestAThirdPartyGetsNoneOfOurHeaders(t *testing.T) {
	each(t, oneShot, func(t *testing.T, k kind) {
		for rule, want := range map[string]bool{"": true, "third_party: true, ": false} {
			e := engine(t, "{service: shop, outbound: {defaults: {"+rule+"propagate: true, idempotent: true, timeout: 1m, retry: {backoff: 1ms}}}}")
			l := connect(t, k, e, nil, func(s served) answer {
				if s.n == 1 {
					return answer{status: 503}
				}
				return answer{status: 200, body: s.header("X-Request-Timeout-Ms") + s.header("X-Retry-Attempt") + s.header("X-Priority") + s.header("X-Caller")}
			})
			a := l.call(t.Context())
			equal(t, "status", a.status, 200)
			equal(t, rule+"told "+a.body, a.body != "", want)
		}
	})
}
