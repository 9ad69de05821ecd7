package integration_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/spillway/spillway/grpcint"
	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/internal/testserver/memnet"
	"github.com/spillway/spillway/policy"
)

// site is a host on a network in memory, and a client of it.
type site struct {
	*testing.T
	network *memnet.Network
	engine  *policy.Engine
	client  *http.Client
	began   time.Time
	// dials counts the client's attempts to connect.
	dials atomic.Int64
}

const siteAddress = "site:80"

// visit runs a test in virtual time, against a host that answers with the status
// that serve gives.
func visit(t *testing.T, yaml string, serve func(s *site, path string) int, test func(*site), opts ...policy.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &site{T: t, network: new(memnet.Network), engine: engine(t, yaml, opts...), began: time.Now()}
		server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(time.Millisecond)
			w.WriteHeader(serve(s, r.URL.Path))
		})}
		go server.Serve(s.network.Listen(siteAddress)) //nolint:errcheck // It ends when it is closed.
		defer server.Close()
		base := &http.Transport{MaxIdleConnsPerHost: 1000, DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			s.dials.Add(1)
			return s.network.Dial(ctx, address)
		}}
		defer base.CloseIdleConnections()
		s.client = &http.Client{Transport: httpmw.Transport(s.engine, base)}
		test(s)
	})
}

func (s *site) age() time.Duration { return time.Since(s.began) }

func (s *site) request(method, path string) *http.Request {
	return request(s.Context(), method, "http://"+siteAddress+path, nil)
}

// post is never retried, so no backoff brings chance into a test.
func (s *site) post(path string) answer { return fetch(s.client, s.request(http.MethodPost, path)) }

// offer makes calls at an even rate, and returns how many of them failed.
func offer(perSecond int, length time.Duration, call func(n int) (ok bool)) int {
	var calls sync.WaitGroup
	var failed atomic.Int64
	gap := time.Second / time.Duration(perSecond)
	for n := range int(length / gap) {
		calls.Go(func() {
			if !call(n) {
				failed.Add(1)
			}
		})
		time.Sleep(gap)
	}
	calls.Wait()
	return int(failed.Load())
}

func atMost(t *testing.T, what string, got, most int) {
	t.Helper()
	if got > most {
		t.Errorf("%s = %d, want at most %d", what, got, most)
	}
}

func failIf(broken bool) int {
	if broken {
		return http.StatusServiceUnavailable
	}
	return http.StatusOK
}

func TestAnOutageCostsLittleMoreThanItWouldWithNoLibrary(t *testing.T) {
	const ms = time.Millisecond
	for _, test := range []struct {
		perSecond     int
		length, every time.Duration
		times         int
	}{
		{10_000, 20 * ms, 200 * ms, 1}, {100, 200 * ms, 3 * time.Second, 1}, {1000, 300 * ms, time.Second, 1},
		{20, time.Second, time.Minute, 3}, {100, 40 * time.Second, time.Minute, 1}, {1, 10 * time.Minute, 15 * time.Minute, 1},
	} {
		var reached atomic.Int64
		serve := func(s *site, _ string) int {
			down := s.age()%test.every < test.length
			if down {
				reached.Add(1)
			}
			return failIf(down)
		}
		var log bytes.Buffer
		visit(t, "{}", serve, func(s *site) {
			lost := offer(test.perSecond, time.Duration(test.times)*test.every, func(n int) bool {
				return s.post(fmt.Sprintf("/%c/%d", 'a'+n%3, n)).status == http.StatusOK
			})
			name, without := fmt.Sprintf("%+v: ", test), int(test.length.Seconds()*float64(test.perSecond))
			atMost(t, name+"calls lost", lost, test.times*(without*5/4+max(2, test.perSecond/20)))
			if test.length >= 30*time.Second && test.perSecond >= 100 {
				atMost(t, name+"calls that reached it", int(reached.Load()), without/50)
			}
			equal(t, name+"trips", len(s.engine.Status().Trips), test.times)
			equal(t, name+"lines in the log", strings.Count(log.String(), "breaker opened"), test.times)
			equal(t, name+"state", onlyRoute(t, s.engine).Breaker, policy.StateClosed)
		}, policy.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	}
}

func TestHalfOfAllCallsFailingOpensNothing(t *testing.T) {
	var calls atomic.Int64
	visit(t, "{}", func(*site, string) int { return failIf(calls.Add(1)%10 < 5) }, func(s *site) {
		equal(t, "calls lost", offer(100, 10*time.Second, func(int) bool { return s.post("/").status == http.StatusOK }), 500)
		equal(t, "trips", len(s.engine.Status().Trips), 0)
	})
}

func TestALostConnectionIsOneFailure(t *testing.T) {
	visit(t, "{}", func(*site, string) int { time.Sleep(time.Second); return http.StatusOK }, func(s *site) {
		time.AfterFunc(500*time.Millisecond, func() { s.network.Cut(siteAddress) })
		equal(t, "calls lost", offer(100, 400*time.Millisecond, func(int) bool { return s.post("/").err == nil }), 40)
		equal(t, "trips", len(s.engine.Status().Trips), 0)
		time.Sleep(time.Second) // The handlers end.
	})
}

func TestABrokenEndpointIsSparedAndCostsTheOthersNothing(t *testing.T) {
	for _, yaml := range []string{"{}", "outbound: {rules: [{http: site/, timeout: 5s}]}", "outbound: {defaults: {breaker: {consecutive_failures: 3}}}"} {
		var reached atomic.Int64
		serve := func(_ *site, path string) int {
			broken := strings.HasPrefix(path, "/reports/")
			if broken {
				reached.Add(1)
			}
			return failIf(broken)
		}
		visit(t, yaml, serve, func(s *site) {
			var reports sync.WaitGroup
			reports.Go(func() {
				offer(100, 10*time.Second, func(n int) bool { return s.post(fmt.Sprint("/reports/", n)).err == nil })
			})
			lost := offer(3, 10*time.Second, func(n int) bool { return s.post(fmt.Sprint("/accounts/", n)).status == http.StatusOK })
			reports.Wait()
			equal(t, yaml+": healthy calls lost", lost, 0)
			atMost(t, yaml+": calls that reached the broken endpoint", int(reached.Load()), 100)
			equal(t, yaml+": state", onlyRoute(t, s.engine).Breaker, policy.StateOpen)
		})
	}
}

func TestPathsShareABreakerWhereThePolicySaysSo(t *testing.T) {
	const keys = "consecutive_failures: 2, open_for: 1m"
	for yaml, shared := range map[string]bool{
		"outbound: {defaults: {breaker: {" + keys + "}}}":                        false,
		"outbound: {defaults: {breaker: {per_endpoint: off, " + keys + "}}}":     true,
		"outbound: {rules: [{http: '/things/{name}', breaker: {" + keys + "}}]}": true,
	} {
		visit(t, yaml, func(_ *site, path string) int { return failIf(path == "/things/bad") }, func(s *site) {
			s.post("/things/bad")
			s.post("/things/bad")
			equal(t, yaml+": the broken path", refusal(s.post("/things/bad").err), policy.BreakerOpen)
			equal(t, yaml+": another is refused", refusal(s.post("/things/good").err) == policy.BreakerOpen, shared)
		})
	}
}

func TestAHostThatCannotBeReachedIsCutOffAsAWhole(t *testing.T) {
	for _, yaml := range []string{"{}", "outbound: {defaults: {breaker: {consecutive_failures: 10, open_for: 1m}}}"} {
		visit(t, yaml, func(*site, string) int { return http.StatusOK }, func(s *site) {
			s.network.Down(siteAddress)
			offer(100, 10*time.Second, func(n int) bool {
				path := fmt.Sprintf("/%c/%c", 'a'+n%26, 'a'+n/26%26)
				return fetch(s.client, s.request([]string{http.MethodPost, http.MethodPatch}[n%2], path)).err == nil
			})
			atMost(t, yaml+": dials", int(s.dials.Load()), 50)
			equal(t, yaml+": trips", len(s.engine.Status().Trips), 1)
			for _, route := range s.engine.Status().Routes {
				equal(t, yaml+": state of "+route.Method, route.Breaker, policy.StateOpen)
			}
		})
	}
}

func TestAGRPCTargetThatCannotBeReachedIsCutOffAsAWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := outbound(t, "breaker: {open_for: 1m}")
		conn, err := grpc.NewClient("passthrough:///"+siteAddress, append(grpcint.DialOptions(e),
			grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithContextDialer(new(memnet.Network).Dial))...)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		client := pb.NewTestServiceClient(conn)
		for range 10 {
			_, _ = client.EmptyCall(t.Context(), new(pb.Empty))
		}
		_, err = client.UnaryCall(t.Context(), new(pb.SimpleRequest))
		equal(t, "another method", refusal(err), policy.BreakerOpen)
	})
}

func TestOneRulesOpenTimeDoesNotGovernAnother(t *testing.T) {
	const yaml = "outbound: {rules: [{http: /slow, breaker: {open_for: 1h}}]}"
	visit(t, yaml, func(*site, string) int { return http.StatusOK }, func(s *site) {
		s.network.Down(siteAddress)
		for range 10 {
			s.post("/slow")
		}
		s.network.Up(siteAddress)
		equal(t, "its own", refusal(s.post("/slow").err), policy.BreakerOpen)
		equal(t, "another", s.post("/other").status, http.StatusOK)
	})
}

func TestEachEndpointHasItsOwnLatency(t *testing.T) {
	serve := func(_ *site, path string) int {
		if strings.HasPrefix(path, "/slow/") {
			time.Sleep(time.Second)
		}
		return http.StatusOK
	}
	visit(t, "outbound: {defaults: {hedge: {after: p90}}}", serve, func(s *site) {
		offer(100, 10*time.Second, func(n int) bool {
			path := "/quick/"
			if n%50 == 49 {
				path = "/slow/"
			}
			return fetch(s.client, s.request(http.MethodGet, fmt.Sprint(path, n))).err == nil
		})
		route := onlyRoute(t, s.engine)
		equal(t, "hedges of an endpoint that is always slow", route.Hedges, 0)
		equal(t, "the route's p99 counts it", route.P99 >= time.Second, true)
	})
}

func TestOnlyAPathsGivenNameIsShown(t *testing.T) {
	var shown bytes.Buffer
	observer := policy.ObserverFunc(func(_ context.Context, event policy.Event) {
		fmt.Fprintf(&shown, "%+v %+v\n", event.Route, event.Change)
	})
	visit(t, "{}", func(*site, string) int { return http.StatusInternalServerError }, func(s *site) {
		for n := range 20 {
			s.post(fmt.Sprint("/hooks/hunter/", n))
		}
		for n := range 20 {
			fetch(s.client, httpmw.Route(s.request(http.MethodPost, fmt.Sprintf("/users/hunter%c", 'a'+n)), "/users/{name}"))
		}
		status := s.engine.Status()
		equal(t, "encoding", json.NewEncoder(&shown).Encode(status), nil)
		equal(t, "a path is shown", strings.Contains(shown.String(), "hunter") || strings.Contains(shown.String(), "hooks"), false)
		if len(status.Trips) != 2 || status.Trips[0].Pattern != "/users/{name}" || status.Trips[1].Pattern != "" {
			t.Errorf("trips = %+v, want one of the named route, after one of the host", status.Trips)
		}
	}, policy.WithObserver(observer), policy.WithLogger(slog.New(slog.NewTextHandler(&shown, nil))))
}

func TestEndpointsShareTheirRoutesLimit(t *testing.T) {
	visit(t, "outbound: {defaults: {limits: [{rate: 2/h}]}}", func(*site, string) int { return http.StatusOK }, func(s *site) {
		equal(t, "a learned endpoint", s.post("/a").status, http.StatusOK)
		equal(t, "a named one", fetch(s.client, httpmw.Route(s.request(http.MethodPost, "/b"), "/b")).status, http.StatusOK)
		equal(t, "another learned", refusal(s.post("/c").err), policy.RateLimited)
		equal(t, "another named", refusal(fetch(s.client, httpmw.Route(s.request(http.MethodPost, "/d"), "/d")).err), policy.RateLimited)
	})
}
