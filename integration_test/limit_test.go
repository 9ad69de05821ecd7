package integration_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

func TestARateLimitSaysWhyAndWhen(t *testing.T) {
	each(t, kinds, func(t *testing.T, k kind) {
		l := connect(t, k, nil, inbound(t, "limits: [{rate: 1/m}]"), always(200))
		equal(t, "first", l.call(t.Context()).status, 200)
		a := l.call(t.Context())
		equal(t, "second", a.status, 429)
		equal(t, "reason", a.reason, "rate_limited")
		if a.retryAfter < 45*time.Second || a.retryAfter > 62*time.Second {
			t.Errorf("retry after %v, want about a minute", a.retryAfter)
		}
	})
}

func TestAnHTTPRejectionIsAProblemDocument(t *testing.T) {
	c, url := httpServer(t, http1, nil, engine(t, `inbound: {rules: [{name: 'a "b"', http: /, limits: [{rate: 20/h, burst: 1}]}]}`), http.NotFoundHandler())
	fetch(c, request(t.Context(), http.MethodGet, url, nil))
	resp, err := c.Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	var problem struct {
		Status int
		Reason string
	}
	equal(t, "decoding", json.NewDecoder(resp.Body).Decode(&problem), nil)
	equal(t, "problem", fmt.Sprint(problem), "{429 rate_limited}")
	equal(t, "type", resp.Header.Get("Content-Type"), "application/problem+json")
	equal(t, "RateLimit", resp.Header.Get("RateLimit"), `"a _b_";r=0;t=`+resp.Header.Get("Retry-After"))
	equal(t, "RateLimit-Policy", resp.Header.Get("RateLimit-Policy"), `"a _b_";q=20;w=3600`)
}

func TestWhoTheClientIs(t *testing.T) {
	const xff = "X-Forwarded-For"
	each(t, kinds, func(t *testing.T, k kind) {
		limit := "inbound: {defaults: {limits: [{rate: 1/h, per: ip}]}}"
		l := connect(t, k, nil, engine(t, limit), always(200))
		equal(t, "first", l.call(t.Context(), xff, "192.0.2.1").status, 200)
		equal(t, "forged", l.call(t.Context(), xff, "192.0.2.2").status, 429)

		l = connect(t, k, nil, engine(t, "trust: {proxies: [127.0.0.0/8, 10.0.0.0/8]}\n"+limit), always(200))
		for _, test := range []struct {
			headers []string
			want    int
		}{
			{[]string{xff, "192.0.2.1"}, 200},
			{[]string{xff, "192.0.2.2"}, 200},
			{[]string{xff, "192.0.2.9, 192.0.2.1, 10.0.0.1"}, 429},
			{[]string{xff, "192.0.2.9", xff, "192.0.2.1:443", xff, "10.0.0.1"}, 429},
			{[]string{xff, "::ffff:192.0.2.2"}, 429},
			{[]string{xff, "2001:db8:0:1::1"}, 200},
			{[]string{xff, "[2001:db8:0:1::2]:443"}, 429},
			{[]string{xff, "2001:db8:0:2::1"}, 200},
		} {
			equal(t, fmt.Sprint(test.headers), l.call(t.Context(), test.headers...).status, test.want)
		}
	})
}

func admitted(t *testing.T, l *link, calls int, headers ...string) (n int) {
	for range calls {
		if l.call(t.Context(), headers...).status == 200 {
			n++
		}
	}
	return n
}

func TestOnlyTrustedCallersGetTheirTier(t *testing.T) {
	const limit = "inbound: {defaults: {limits: [{rate: 2/h, per: caller, tier: caller, tiers: {billing: {rate: 5/h}}}]}}"
	each(t, kinds, func(t *testing.T, k kind) {
		billing := engine(t, "{service: billing, outbound: {defaults: {propagate: true, retry: off}}}")
		equal(t, "untrusted", admitted(t, connect(t, k, billing, engine(t, limit), always(200)), 9), 2)
		equal(t, "trusted", admitted(t, connect(t, k, billing, engine(t, "trust: {peers: [127.0.0.1]}\n"+limit), always(200)), 9), 5)
	})
}

func TestAnAbusiveKeyDoesNotDrainASharedBudget(t *testing.T) {
	each(t, kinds, func(t *testing.T, k kind) {
		e := engine(t, `inbound: {limits: [{rate: 6/h}], defaults: {limits: [{rate: 4/h, per: "header:X-User"}]}}`)
		l := connect(t, k, nil, e, always(200))
		equal(t, "abuser", admitted(t, l, 20, "X-User", "a"), 4)
		equal(t, "another", admitted(t, l, 20, "X-User", "b"), 2)
		// What the shared limit refused was given back to the key.
		equal(t, "apply", e.Apply(parse(t, `inbound: {defaults: {limits: [{rate: 4/h, per: "header:X-User"}]}}`)), nil)
		equal(t, "the other, later", admitted(t, l, 20, "X-User", "b"), 2)
	})
}

func TestKeysAndCostsFromCode(t *testing.T) {
	e := inbound(t, `limits: [{rate: 10/h, per: "key:tenant"}]`,
		policy.WithKey("tenant", func(ctx context.Context, c policy.Call) string { return c.Header(ctx, "x-tenant") }),
		policy.WithCost(func(ctx context.Context, c policy.Call) int { return len(c.Header(ctx, "x-size")) }))
	each(t, kinds[1:3], func(t *testing.T, k kind) {
		l := connect(t, k, nil, e, always(200))
		equal(t, "at 3 each", admitted(t, l, 9, "X-Tenant", string(k), "X-Size", "xxx"), 3)
		equal(t, "at 1 each", admitted(t, l, 9, "X-Tenant", string(k)), 1)
	})
}

func TestPathsAreMatchedCleanAndNeverKeyed(t *testing.T) {
	e := engine(t, `inbound: {rules: [{http: "GET /p/{id}", limits: [{rate: 1/h, per: "path:id"}]}]}`)
	c, url := httpServer(t, http1, nil, e, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	for _, test := range []struct {
		path string
		want int
	}{{"/p/1", 200}, {"/p/2", 200}, {"/p/1", 429}, {"//p/x/../1", 429}, {"/p/%31", 429}, {"/a", 200}, {"/b", 200}} {
		equal(t, test.path, fetch(c, request(t.Context(), http.MethodGet, url+test.path, nil)).status, test.want)
	}
	equal(t, "routes", len(e.Status().Routes), 2)
}

func TestEachPatternOfAMuxHasItsOwnLimit(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /a/{id}", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /b", func(http.ResponseWriter, *http.Request) {})
	protected := httpmw.Middleware(inbound(t, "limits: [{rate: 1/h}]"))(mux)
	patterns := make(chan string, 3)
	c, url := httpServer(t, http1, nil, nil, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		protected.ServeHTTP(w, r)
		patterns <- r.Pattern
	}))
	for i, path := range []string{"/a/1", "/b", "/a/2"} {
		equal(t, path, fetch(c, request(t.Context(), http.MethodGet, url+path, nil)).status, []int{200, 200, 429}[i])
	}
	equal(t, "the pattern that outer middleware sees", <-patterns, "GET /a/{id}")
}

func TestHealthChecksAlwaysPass(t *testing.T) {
	e := engine(t, "inbound: {limits: [{rate: 1/h}], rules: [{http: GET /healthz, exempt: true}]}")
	c, url := httpServer(t, http1, nil, e, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	conn := dial(t, nil, grpcServer(t, e, func(s *grpc.Server) { grpc_health_v1.RegisterHealthServer(s, health.NewServer()) }))
	for _, want := range []int{200, 429, 429} {
		equal(t, "another path", fetch(c, request(t.Context(), http.MethodGet, url, nil)).status, want)
		equal(t, "HTTP", fetch(c, request(t.Context(), http.MethodGet, url+"/healthz", nil)).status, 200)
		_, err := grpc_health_v1.NewHealthClient(conn).Check(t.Context(), new(grpc_health_v1.HealthCheckRequest))
		equal(t, "gRPC", err, nil)
	}
}

func TestSecretsStayOutOfErrorsLogsAndEvents(t *testing.T) {
	var seen bytes.Buffer
	e := outbound(t, `retry: off, breaker: {consecutive_failures: 2}, limits: [{rate: 1/h, per: "header:X-Key"}]`,
		policy.WithLogger(slog.New(slog.NewTextHandler(&seen, nil))),
		policy.WithObserver(policy.ObserverFunc(func(_ context.Context, event policy.Event) {
			fmt.Fprintf(&seen, "%+v %+v\n", event.Route, event.Err)
		})))
	c, url := httpServer(t, http1, e, nil, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) }))
	url = strings.Replace(url, "//", "//me:hunter2@", 1) + "/hunter2?token=hunter2"
	for _, key := range []string{"hunter2", "hunter2", "hunter2b", "hunter2c"} {
		resp, err := c.Transport.RoundTrip(request(t.Context(), http.MethodGet, url, nil, "X-Key", key))
		if fmt.Fprintln(&seen, err); err == nil {
			resp.Body.Close()
		}
	}
	fmt.Fprintf(&seen, "%+v", e.Status())
	for _, want := range []string{"rate_limited", "breaker_open", "breaker opened"} {
		equal(t, "mentions "+want, strings.Contains(seen.String(), want), true)
	}
	equal(t, "mentions the secret", strings.Contains(seen.String(), "hunter2"), false)
}

func TestHostsIgnoreCaseInLimits(t *testing.T) {
	e := engine(t, "outbound: {rules: [{http: 'localhost/', limits: [{rate: 1/h}]}]}")
	c := &http.Client{Transport: httpmw.Transport(e, roundTripper(func(r *http.Request) (*http.Response, error) {
		return canned(r, 200, nil), nil
	}))}
	fetch(c, request(t.Context(), http.MethodGet, "http://localhost/", nil))
	equal(t, "refusal", refusal(fetch(c, request(t.Context(), http.MethodGet, "http://LocalHost/", nil)).err), policy.RateLimited)
}

func TestTiersByIPAndMethod(t *testing.T) {
	for name, tier := range map[string]string{
		"v6 prefix":  `tier: ip, tiers: {"2001:db8::/64": {rate: 10/m}}`,
		"v6 address": `tier: ip, tiers: {"2001:DB8:0::7": {rate: 10/m}}`,
		"method":     `tier: method, tiers: {"GET /p/{id}": {rate: 10/m}}`,
	} {
		t.Run(name, func(t *testing.T) {
			h := httpmw.Middleware(engine(t, `inbound: {rules: [{http: "GET /p/{id}", limits: [{rate: 1/m, per: ip, `+tier+`}]}]}`))(okHandler)
			n := 0
			for range 10 {
				if hit(h, "/p/1", "[2001:db8::7]:1").Code == http.StatusOK {
					n++
				}
			}
			equal(t, "admitted", n, 10)
		})
	}
}

func TestRetryAfterCoversEveryLayer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := inbound(t, "limits: [{rate: 5/s, per: ip}, {rate: 5/h, per: ip}]")
		h := httpmw.Middleware(e)(okHandler)
		for range 5 {
			hit(h, "/", "192.0.2.1:1")
		}
		equal(t, "error of a reload", e.Apply(e.Config()), nil)
		w := hit(h, "/", "192.0.2.1:1")
		wait, _ := time.ParseDuration(w.Header().Get("Retry-After") + "s")
		time.Sleep(wait)
		if w = hit(h, "/", "192.0.2.1:1"); w.Code != http.StatusOK {
			t.Errorf("after the advised %v: %d, Retry-After %s", wait, w.Code, w.Header().Get("Retry-After"))
		}
	})
}

func TestTheCountOfSpentTokensOnlyGrows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := outbound(t, "limits: [{rate: 1/s, algorithm: leaky_bucket, max_wait: 20s}]")
		ctx, cancel := context.WithCancel(t.Context())
		for range 5 {
			go func() { _, _ = policy.Do(ctx, e, "f", func(context.Context) (int, error) { return 0, nil }) }()
		}
		synctest.Wait()
		equal(t, "while four queue", onlyRoute(t, e).Limits[0].Spent, 1)
		cancel()
		synctest.Wait()
		equal(t, "once they have left", onlyRoute(t, e).Limits[0].Spent, 1)
	})
}

func TestRetryAfterIsTrueWhileWarming(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := httpmw.Middleware(inbound(t, "cost: 5, limits: [{rate: 6/s, warm_up: 10s}]"))(okHandler)
		hit(h, "/", "127.0.0.1:1")
		wait, _ := time.ParseDuration(hit(h, "/", "127.0.0.1:1").Header().Get("Retry-After") + "s")
		time.Sleep(wait)
		equal(t, "status after Retry-After", hit(h, "/", "127.0.0.1:1").Code, 200)
	})
}
