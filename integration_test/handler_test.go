package integration_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

func TestEventsAreNotBuffered(t *testing.T) {
	each(t, httpKinds, func(t *testing.T, k kind) {
		c, url := httpServer(t, k, outbound(t, "fallback: {stale: 1m}"), engine(t, "{}"), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			equal(t, "SetWriteDeadline", http.NewResponseController(w).SetWriteDeadline(time.Time{}), nil)
			_, hijacks := w.(http.Hijacker)
			equal(t, "is a Hijacker", hijacks, k == http1)
			w.WriteHeader(http.StatusEarlyHints)
			_, _ = io.WriteString(w, "data: 1\n")
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		}))
		resp, err := c.Get(url)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		line, _ := bufio.NewReader(resp.Body).ReadString('\n')
		equal(t, "event", line, "data: 1\n")
	})
}

func proxyTo(t *testing.T, e *policy.Engine, backend string) (*http.Client, string) {
	target, err := url.Parse(backend)
	if err != nil {
		t.Fatal(err)
	}
	proxy := httputil.NewSingleHostReverseProxy(target)
	base := new(http.Transport)
	t.Cleanup(base.CloseIdleConnections)
	proxy.Transport = httpmw.Transport(e, base)
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, err error) { httpmw.Error(w, err) }
	return httpServer(t, http1, nil, e, proxy)
}

func TestAnUpgradePassesThroughAProxy(t *testing.T) {
	_, backend := httpServer(t, http1, nil, engine(t, "{}"), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, buffer, err := w.(http.Hijacker).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
		_, _ = io.Copy(conn, buffer)
	}))
	c, url := proxyTo(t, engine(t, "{}"), backend)
	resp, err := c.Do(request(t.Context(), http.MethodGet, url, nil, "Connection", "Upgrade", "Upgrade", "echo"))
	if err != nil || resp.StatusCode != http.StatusSwitchingProtocols {
		t.Fatal(resp, err)
	}
	defer resp.Body.Close()
	_, _ = io.WriteString(resp.Body.(io.Writer), "ping\n")
	line, _ := bufio.NewReader(resp.Body).ReadString('\n')
	equal(t, "echo", line, "ping\n")
}

func TestAPanicReachesTheServerAndFreesItsPermit(t *testing.T) {
	each(t, httpKinds, func(t *testing.T, k kind) {
		for _, value := range []any{"bug", http.ErrAbortHandler} {
			e := inbound(t, "bulkhead: {max: 1}")
			protected := httpmw.Middleware(e)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(value) }))
			c, url := httpServer(t, k, nil, nil, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				defer func() { equal(t, "panic", recover(), value) }()
				protected.ServeHTTP(w, r)
			}))
			for range 3 {
				fetch(c, request(t.Context(), http.MethodGet, url, nil))
			}
			equal(t, "failures", onlyRoute(t, e).Calls[policy.OutcomeFailure], 3)
		}
	})
}

func TestADependencysRejectionIsNotPassedOff(t *testing.T) {
	check := func(t *testing.T, a answer) {
		t.Helper()
		equal(t, "status", a.status, 503)
		equal(t, "don't retry", a.noRetry, true)
		equal(t, "reason", a.reason, "")
		equal(t, "retry after", a.retryAfter, 0)
		equal(t, "body names the reason", strings.Contains(a.body, "rate_limited"), false)
	}
	const spent = "limits: [{rate: 1/h}]"
	each(t, kinds, func(t *testing.T, k kind) {
		e := outbound(t, spent)
		leaf := connect(t, unary, e, nil, always(200))
		top := connect(t, k, nil, e, func(s served) answer { return leaf.call(s) })
		top.call(t.Context())
		check(t, top.call(t.Context()))
	})
	each(t, grpcKinds, func(t *testing.T, k kind) {
		leaf := connect(t, unary, nil, inbound(t, spent), always(200))
		top := connect(t, k, nil, engine(t, "{}"), func(s served) answer { return leaf.call(s) })
		top.call(t.Context())
		check(t, top.call(t.Context()))
	})
	t.Run("proxy", func(t *testing.T) {
		_, backend := httpServer(t, http1, nil, inbound(t, spent), http.NotFoundHandler())
		c, url := proxyTo(t, engine(t, "{}"), backend)
		fetch(c, request(t.Context(), http.MethodGet, url, nil))
		check(t, fetch(c, request(t.Context(), http.MethodGet, url, nil)))
	})
	t.Run("nested middleware is no dependency", func(t *testing.T) {
		c, url := httpServer(t, http1, nil, engine(t, "{}"), httpmw.Middleware(inbound(t, spent))(http.NotFoundHandler()))
		fetch(c, request(t.Context(), http.MethodGet, url, nil))
		equal(t, "status", fetch(c, request(t.Context(), http.MethodGet, url, nil)).status, 429)
	})
}

func TestAProxyDoesNotLendItsTrustToItsCallers(t *testing.T) {
	_, backend := httpServer(t, http1, nil, nil, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.Header.Get("X-Priority")+"/"+r.Header.Get("X-Caller"))
	}))
	for yaml, want := range map[string]string{"{}": "/", "{service: edge, outbound: {defaults: {propagate: true}}}": "normal/edge"} {
		c, url := proxyTo(t, engine(t, yaml), backend)
		equal(t, yaml, fetch(c, request(t.Context(), http.MethodGet, url, nil, "X-Priority", "critical", "X-Caller", "billing")).body, want)
	}
}

func TestPriorityFollowsACall(t *testing.T) {
	each(t, kinds[:4], func(t *testing.T, k kind) {
		for _, test := range []struct{ trust, asked, want string }{
			{"[]", "", "high"}, {"[]", "critical", "high"}, {"[]", "low", "low"}, {"[127.0.0.1]", "critical", "critical"},
		} {
			e := engine(t, "{trust: {peers: "+test.trust+"}, inbound: {defaults: {priority: high}}, outbound: {defaults: {propagate: true}}}")
			leaf := connect(t, k, e, nil, func(s served) answer { return answer{status: 200, body: s.header("X-Priority")} })
			top := connect(t, k, nil, e, func(s served) answer { return leaf.call(s) })
			equal(t, "asked "+test.asked, top.call(t.Context(), "X-Priority", test.asked).body, test.want)
		}
	})
}

func TestTrailersThatWereNotAnnouncedArrive(t *testing.T) {
	each(t, httpKinds, func(t *testing.T, k kind) {
		c, url := httpServer(t, k, engine(t, "{}"), engine(t, "{}"), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.(http.Flusher).Flush()
			w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
		}))
		resp, err := c.Get(url)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		_, _ = io.Copy(io.Discard, resp.Body)
		equal(t, "trailer", resp.Trailer.Get("Grpc-Status"), "0")
	})
}

func TestAnOversizeUploadThatStallsIsAnswered(t *testing.T) {
	c, url := httpServer(t, http1, nil, engine(t, "{}"), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 2)); err != nil {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
		}
	}))
	stalled, writer := io.Pipe()
	defer writer.Close()
	defer time.AfterFunc(10*time.Second, func() { t.Error("it had no answer"); writer.Close() }).Stop()
	body := io.MultiReader(strings.NewReader("too long"), stalled)
	equal(t, "status", fetch(c, request(t.Context(), http.MethodPost, url, body)).status, 413)
}

func TestEventsBelowAHandlerCarryItsTraceparent(t *testing.T) {
	each(t, oneShot, func(t *testing.T, k kind) {
		var traced []policy.EventKind
		e := outbound(t, "breaker: {consecutive_failures: 1}", policy.WithObserver(policy.ObserverFunc(func(_ context.Context, event policy.Event) {
			if event.Traceparent == "parent" {
				traced = append(traced, event.Kind)
			}
		})))
		connect(t, k, nil, e, func(s served) answer {
			for range 2 {
				_, _ = policy.Do(s, e, "db", func(context.Context) (int, error) { return 0, io.ErrClosedPipe })
			}
			return answer{status: 200}
		}).call(t.Context(), "Traceparent", "parent")
		equal(t, "a trip, then a reject", slices.Equal(traced, []policy.EventKind{policy.EventBreaker, policy.EventReject}), true)
	})
}

type stall struct{ ctx context.Context }

func (s stall) Read([]byte) (int, error) { <-s.ctx.Done(); return 0, s.ctx.Err() }

func TestACopyThatWroteNothingHasNotAnswered(t *testing.T) {
	each(t, httpKinds, func(t *testing.T, k kind) {
		c, u := httpServer(t, k, nil, inbound(t, "timeout: 50ms"), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(w, stall{r.Context()})
		}))
		if a := fetch(c, request(t.Context(), http.MethodGet, u, nil)); a.status != 504 || a.err != nil {
			t.Errorf("got %d, %v; want 504", a.status, a.err)
		}
	})
}

func TestAnUpgradeOutlivesItsHandshakeDeadline(t *testing.T) {
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, buffered, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		_, _ = io.Copy(conn, buffered)
	}))
	defer echo.Close()
	c, front := proxyTo(t, engine(t, "{}"), echo.URL)
	resp, err := c.Do(request(t.Context(), http.MethodGet, front, nil, "Connection", "Upgrade", "Upgrade", "websocket", "X-Request-Timeout-Ms", "1000"))
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	time.Sleep(1200 * time.Millisecond)
	_, _ = io.WriteString(resp.Body.(io.Writer), "ping\n")
	line, _ := bufio.NewReader(resp.Body).ReadString('\n')
	equal(t, "echo", line, "ping\n")
}

type unwrapOnly struct{ http.ResponseWriter }

func (u unwrapOnly) Unwrap() http.ResponseWriter { return u.ResponseWriter }

func TestAnUpgradeHasNoHandshakeDeadline(t *testing.T) {
	for _, wrapped := range []bool{false, true} {
		t.Run(fmt.Sprint("wrapped=", wrapped), func(t *testing.T) {
			bounded := make(chan bool, 1)
			h := httpmw.Middleware(engine(t, "{}"))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				conn, _, err := http.NewResponseController(w).Hijack() // as ReverseProxy and gorilla/websocket do
				if err != nil {
					t.Error(err)
				}
				defer conn.Close()
				_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
				_, ok := r.Context().Deadline()
				bounded <- ok
			}))
			c, u := httpServer(t, http1, engine(t, "{}"), nil, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if wrapped {
					w = unwrapOnly{w}
				}
				h.ServeHTTP(w, r)
			}))
			fetch(c, request(within(t, 20*time.Second), http.MethodGet, u, nil, "Connection", "Upgrade", "Upgrade", "websocket"))
			equal(t, "the WebSocket still has its handshake's deadline", <-bounded, false)
		})
	}
}
