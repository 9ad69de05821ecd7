package integration_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

// What a caller does wrong or slowly must open no breaker for the others.

func TestRequestsThatCannotBeSentOpenNoBreaker(t *testing.T) {
	e := outbound(t, touchy)
	l := connect(t, http1, e, nil, always(200))
	c := (&service{}).connect(t, e, nil)
	plain, closed := &http.Client{Transport: httpmw.Transport(e, nil)}, closedPort(t)
	toLive, live := httpServer(t, http1, e, nil, http.NotFoundHandler())
	for range 5 {
		equal(t, "HTTP fails", l.call(t.Context(), "X-Name", "a\nb").err != nil, true)
		equal(t, "a bad name fails", l.call(t.Context(), "X Name", "a").err != nil, true)
		tabbed := request(t.Context(), http.MethodGet, live, nil)
		tabbed.URL.RawQuery = "q=a\tb"
		equal(t, "a bad query fails", fetch(toLive, tabbed).err != nil, true)
		equal(t, "a bad scheme fails", fetch(plain, request(t.Context(), http.MethodGet, "ftp://"+closed, nil)).err != nil, true)
		_, err := c.UnaryCall(t.Context(), &pb.SimpleRequest{ResponseStatus: &pb.EchoStatus{Message: "\xff"}})
		equal(t, "gRPC fails", err != nil, true)
	}
	equal(t, "trips", len(e.Status().Trips), 0)
}

// headThenHang begins a response, and never ends it.
func headThenHang(w http.ResponseWriter, r *http.Request) {
	_, _ = io.WriteString(w, "begun")
	w.(http.Flusher).Flush()
	<-r.Context().Done()
}

func TestABodyTimesOutAgainstWhoeverKeptTheOtherWaiting(t *testing.T) {
	each(t, httpKinds, func(t *testing.T, k kind) {
		e := outbound(t, "timeout: 300ms, bulkhead: {max: 9}, "+touchy)
		c, url := httpServer(t, k, e, nil, http.HandlerFunc(headThenHang))
		thrice := func(use func(*http.Response)) {
			var calls sync.WaitGroup
			for range 3 {
				calls.Go(func() {
					if resp, err := c.Do(request(t.Context(), http.MethodGet, url, nil)); err == nil {
						use(resp)
						resp.Body.Close()
					}
				})
			}
			calls.Wait()
		}
		thrice(func(resp *http.Response) { <-resp.Request.Context().Done() })
		equal(t, "after bodies left unread", state(t, e), policy.StateClosed)
		thrice(func(resp *http.Response) {
			<-resp.Request.Context().Done()
			_, _ = io.ReadAll(resp.Body)
		})
		equal(t, "after bodies read too late", state(t, e), policy.StateClosed)
		thrice(func(resp *http.Response) { _, _ = io.ReadAll(resp.Body) })
		equal(t, "after bodies waited for in vain", state(t, e), policy.StateOpen)
	})
}

// dawdler is a request body that gives a byte each time that it has waited.
type dawdler time.Duration

func (d dawdler) Read(p []byte) (int, error) {
	time.Sleep(time.Duration(d))
	return copy(p, "x"), nil
}

func TestSlowUploadsOpenNoBreaker(t *testing.T) {
	each(t, httpKinds, func(t *testing.T, k kind) {
		e := outbound(t, "timeout: 200ms, "+touchy)
		c, url := httpServer(t, k, e, nil, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
		}))
		for range 3 {
			err := fetch(c, request(t.Context(), http.MethodPost, url, dawdler(300*time.Millisecond))).err
			equal(t, "timed out", errors.Is(err, context.DeadlineExceeded), true)
		}
		equal(t, "state", state(t, e), policy.StateClosed)
	})
}

func TestStreamsWithNothingToSayOpenNoBreaker(t *testing.T) {
	each(t, grpcKinds[1:], func(t *testing.T, k kind) {
		e := outbound(t, touchy)
		l := connect(t, k, e, nil, hang)
		var calls sync.WaitGroup
		for range 30 {
			calls.Go(func() { equal(t, "status", l.call(within(t, 600*time.Millisecond)).status, 504) })
		}
		calls.Wait()
		equal(t, "state", state(t, e), policy.StateClosed)
	})
}

func TestAPeersRejectionIsKnownOutsideItsAdapter(t *testing.T) {
	e := outbound(t, touchy)
	peer := connect(t, unary, engine(t, "{}"), engine(t, "{switches: {x: off}, inbound: {defaults: {switch: x}}}"), always(200))
	front := connect(t, http1, nil, nil, func(s served) answer {
		_, err := policy.Do(s, e, "peer", func(ctx context.Context) (int, error) { return 0, peer.call(ctx).err })
		return answer{err: err}
	})
	for range 4 {
		equal(t, "status", front.call(t.Context()).status, 503)
	}
	equal(t, "state", state(t, e), policy.StateClosed)
}

func TestErrorAnswersSayWhoseFaultItWas(t *testing.T) {
	for _, test := range []struct {
		err     error
		status  int
		noRetry bool
	}{
		{sql.ErrNoRows, 404, false},
		{status.Error(codes.AlreadyExists, "secret"), 409, false},
		{status.Error(codes.InvalidArgument, "secret"), 400, false},
		{status.Error(codes.Unauthenticated, "secret"), 502, true},
		{status.Error(codes.Internal, "secret"), 502, true},
		{errors.New("secret"), 502, false},
	} {
		a := connect(t, http1, nil, nil, func(served) answer { return answer{err: test.err} }).call(t.Context())
		if a.status != test.status || a.noRetry != test.noRetry || strings.Contains(a.body, "secret") {
			t.Errorf("%v is answered with %+v", test.err, a)
		}
	}
}

func TestAnotherSchemesFailuresCount(t *testing.T) {
	e, closed := outbound(t, touchy), closedPort(t)
	c := &http.Client{Transport: httpmw.Transport(e, roundTripper(func(r *http.Request) (*http.Response, error) {
		return http.DefaultTransport.RoundTrip(request(r.Context(), r.Method, "http://"+closed, nil))
	}))}
	for range 3 {
		fetch(c, request(t.Context(), http.MethodGet, "http+unix://socket/", nil))
	}
	equal(t, "state", state(t, e), policy.StateOpen)
}

func TestMetadataThatCannotBeSentOpensNoBreaker(t *testing.T) {
	each(t, grpcKinds, func(t *testing.T, k kind) {
		l := connect(t, k, engine(t, "{}"), nil, always(200))
		var bad answer
		for range 10 {
			bad = l.call(t.Context(), "x-user-name", "José")
		}
		if a := l.call(t.Context()); a.err != nil {
			t.Errorf("a good call: %v (server saw %d; bad calls: %v)", a.err, l.count(), bad.err)
		}
	})
}

func TestHeadersTooLargeToSendOpenNoBreaker(t *testing.T) {
	s := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	s.EnableHTTP2, s.Config.MaxHeaderBytes = true, 8<<10
	s.StartTLS()
	defer s.Close()
	c := &http.Client{Transport: httpmw.Transport(engine(t, "{}"), s.Client().Transport)}
	fetch(c, request(t.Context(), http.MethodGet, s.URL, nil))
	for range 4 {
		equal(t, "it fails", fetch(c, request(t.Context(), http.MethodGet, s.URL, nil, "Cookie", strings.Repeat("a", 16<<10))).err != nil, true)
	}
	if a := fetch(c, request(t.Context(), http.MethodGet, s.URL, nil)); a.err != nil {
		t.Errorf("a good call: %v", a.err)
	}
}

func TestAJoinedStatusMeansItsCode(t *testing.T) {
	e := engine(t, "{}")
	var err error
	for range 11 {
		_, err = policy.Do(t.Context(), e, "x", func(context.Context) (int, error) {
			return 0, fmt.Errorf("%w: %w", errors.New("no such user"), status.Error(codes.NotFound, "nope"))
		})
	}
	equal(t, "refusal", refusal(err), "")
}

// trickle answers after 50 ms, with a body that takes so many times 20 ms more.
func trickle(hits *atomic.Int64, rows int) http.RoundTripper {
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		hits.Add(1)
		time.Sleep(50 * time.Millisecond)
		return canned(r, 200, &slowRows{r.Context(), rows}), nil
	})
}

type slowRows struct {
	ctx  context.Context
	left int
}

func (s *slowRows) Read(p []byte) (int, error) {
	if s.left--; s.left < 0 {
		return 0, io.EOF
	}
	select {
	case <-s.ctx.Done():
		return 0, s.ctx.Err()
	case <-time.After(20 * time.Millisecond):
		return copy(p, "row\n"), nil
	}
}

func TestShortDeadlinesOnAHealthyDownloadOpenNoBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := engine(t, "{}")
		c := &http.Client{Transport: httpmw.Transport(e, trickle(new(atomic.Int64), 50))}
		equal(t, "error", fetch(c, request(t.Context(), http.MethodGet, "http://127.0.0.1/", nil)).err, nil)
		for range 12 {
			equal(t, "error", fetch(c, request(within(t, 500*time.Millisecond), http.MethodGet, "http://127.0.0.1/", nil)).err, context.DeadlineExceeded)
		}
		equal(t, "breaker", state(t, e), policy.StateClosed)
	})
}

func TestEventStreamsOpenNoBreaker(t *testing.T) {
	for _, accept := range []string{"text/event-stream", "application/json, text/event-stream", "*/*"} {
		t.Run(accept, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := &http.Client{Transport: httpmw.Transport(engine(t, "{}"), roundTripper(func(r *http.Request) (*http.Response, error) {
					return canned(r, 200, &slowRows{r.Context(), 1000}, "Content-Type", "text/event-stream"), nil
				}))}
				for i := range 12 {
					if a := fetch(c, request(within(t, 2*time.Second), http.MethodGet, "http://dep.test/events", nil, "Accept", accept)); a.body == "" {
						t.Fatalf("listen %d: %v", i+1, a.err)
					}
				}
			})
		})
	}
}

func TestAnUpgradeThatHTTP2CannotSendOpensNoBreaker(t *testing.T) {
	c, backend := httpServer(t, http2, engine(t, "{}"), nil, okHandler)
	target, _ := url.Parse(backend)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = c.Transport
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, err error) { httpmw.Error(w, err) }
	for range 4 { // what Java's HttpClient and curl --http2 send over plain HTTP
		hit(proxy, "/", "127.0.0.1:1", "Connection", "Upgrade", "Upgrade", "h2c")
	}
	equal(t, "another user's plain GET", hit(proxy, "/", "127.0.0.2:1").Code, 200)
}

func TestAShortBodyOpensNoBreaker(t *testing.T) {
	c, u := httpServer(t, http1, engine(t, "{}"), nil, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	for range 10 {
		req := request(t.Context(), http.MethodPost, u, io.LimitReader(strings.NewReader("short"), 5))
		req.ContentLength = 10
		fetch(c, req)
	}
	equal(t, "error", fetch(c, request(t.Context(), http.MethodPost, u, strings.NewReader("good"))).err, nil)
}

func TestAHungBodyCountsOnceItHadMostOfTheRulesTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := outbound(t, "timeout: 1s")
		c := &http.Client{Transport: httpmw.Transport(e, roundTripper(func(r *http.Request) (*http.Response, error) {
			return canned(r, 200, stall{r.Context()}), nil
		}))}
		for range 10 {
			fetch(c, request(within(t, time.Second), http.MethodGet, "http://dep.test/", nil))
		}
		equal(t, "breaker", state(t, e), policy.StateOpen)
	})
}

func TestARejectionFromATransportBelowIsNotTheDependencys(t *testing.T) {
	outer, inner := outbound(t, touchy), outbound(t, "breaker: {force: open}")
	c := &http.Client{Transport: httpmw.Transport(outer, httpmw.Transport(inner, nil))}
	for range 5 {
		fetch(c, request(t.Context(), http.MethodGet, "http://"+closedPort(t), nil))
	}
	for _, route := range outer.Status().Routes {
		equal(t, "retries and failures", route.Retries+route.Calls[policy.OutcomeFailure], 0)
	}
	equal(t, "routes", len(outer.Status().Routes) > 0, true)
}
