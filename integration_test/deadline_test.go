package integration_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

func left(ctx context.Context) time.Duration {
	deadline, ok := ctx.Deadline()
	if !ok {
		return -1
	}
	return time.Until(deadline)
}

func TestDeadlinesShrinkOnEveryHop(t *testing.T) {
	each(t, kinds, func(t *testing.T, k kind) {
		var seen [3]time.Time
		var next *link
		below := engine(t, "{}")
		for hop, k := range []kind{k, unary, http1} {
			inner, above := next, engine(t, "{}")
			next = connect(t, k, above, below, func(s served) answer {
				if seen[hop], _ = s.Deadline(); inner != nil {
					return inner.call(s)
				}
				return answer{status: 200}
			})
			below = above
		}
		ctx := within(t, 20*time.Second)
		equal(t, "status", next.call(ctx).status, 200)
		top, _ := ctx.Deadline()
		if seen[0].IsZero() || !seen[0].Before(seen[1]) || !seen[1].Before(seen[2]) || !seen[2].Before(top) {
			t.Errorf("deadlines from the leaf up are %v, under %v", seen, top)
		}
	})
}

func TestTimeoutsShowInTheContext(t *testing.T) {
	shows := func(t *testing.T, k kind, client, server *policy.Engine, most time.Duration) {
		t.Helper()
		l := connect(t, k, client, server, func(s served) answer {
			if got := left(s); got > most || got < most/2 && most > 0 {
				t.Errorf("time left = %v, want just under %v", got, most)
			}
			return answer{status: 200}
		})
		equal(t, "status", l.call(t.Context()).status, 200)
	}
	each(t, kinds, func(t *testing.T, k kind) {
		shows(t, k, outbound(t, "timeout: 10s"), engine(t, "{}"), 10*time.Second)
		shows(t, k, nil, inbound(t, "timeout: 10s"), 10*time.Second)
		shows(t, k, engine(t, "{}"), engine(t, "{}"), -1)
		told := time.Minute // Only a call that ends with its answer can be told of attempt_timeout.
		if k == unary {
			told = 10 * time.Second
		}
		shows(t, k, outbound(t, "timeout: 1m, attempt_timeout: 10s"), engine(t, "{}"), told)
	})
}

func TestInboundTimeoutHeaders(t *testing.T) {
	l := connect(t, http1, nil, inbound(t, "timeout: 1m"), func(s served) answer {
		return answer{status: 200, body: (left(s) + 9*time.Second).Truncate(10 * time.Second).String()}
	})
	for _, test := range [][3]string{
		{"X-Request-Timeout-Ms", "20000", "20s"}, {"Grpc-Timeout", "20S", "20s"}, {"Grpc-Timeout", "20000m", "20s"},
		{"Connect-Timeout-Ms", "20000", "20s"}, {"X-Envoy-Expected-Rq-Timeout-Ms", "20000", "1m0s"},
		{"X-Envoy-Expected-Rq-Timeout-Ms", "0", "1m0s"}, {"Grpc-Timeout", "99999999H", "1m0s"},
		{"X-Request-Timeout-Ms", "99999999999999999999", "1m0s"}, {"X-Request-Timeout-Ms", "soon", "1m0s"},
	} {
		equal(t, test[0]+": "+test[1], l.call(t.Context(), test[0], test[1]).body, test[2])
	}
	before := l.count()
	a := l.call(t.Context(), "X-Request-Timeout-Ms", "0")
	equal(t, "status", a.status, 504)
	equal(t, "reason", a.reason, "deadline_too_short")
	equal(t, "handler runs", l.count(), before)
}

func TestACallWithNoTimeLeftIsNotSent(t *testing.T) {
	each(t, kinds, func(t *testing.T, k kind) {
		l := connect(t, k, engine(t, "{}"), nil, always(200))
		equal(t, "refusal", refusal(l.call(within(t, 1500*time.Microsecond)).err), policy.DeadlineTooShort)
		equal(t, "calls sent", l.count(), 0)
	})
}

func TestAHungCallTimesOutAndIsNotRetried(t *testing.T) {
	each(t, kinds, func(t *testing.T, k kind) {
		e := outbound(t, retrying+", timeout: 50ms")
		a := connect(t, k, e, nil, hang).call(t.Context())
		if a.status != 504 && !errors.Is(a.err, context.DeadlineExceeded) {
			t.Errorf("answer = %+v, want a timeout", a)
		}
		eventually(t, "it is counted", func() bool { return onlyRoute(t, e).Calls[policy.OutcomeTimeout] == 1 })
		equal(t, "retries", onlyRoute(t, e).Retries, 0)
	})
}

func TestAnAttemptThatTimesOutIsRetried(t *testing.T) {
	each(t, oneShot, func(t *testing.T, k kind) {
		l := connect(t, k, outbound(t, "idempotent: true, attempt_timeout: 200ms, retry: {attempts: 9}"), nil, func(s served) answer {
			if s.n == 1 {
				return hang(s)
			}
			return answer{status: 200}
		})
		equal(t, "status", l.call(t.Context()).status, 200)
	})
}

func TestABodyOutlivesItsAttemptTimeout(t *testing.T) {
	each(t, httpKinds, func(t *testing.T, k kind) {
		e := outbound(t, "attempt_timeout: 300ms, retry: {attempts: 9}")
		c, url := httpServer(t, k, e, engine(t, "{}"), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.(http.Flusher).Flush()
			if time.Sleep(400 * time.Millisecond); r.Context().Err() == nil && left(r.Context()) == -1 {
				_, _ = io.CopyN(w, zeros{}, 1<<20)
			}
		}))
		resp, err := c.Do(request(t.Context(), http.MethodGet, url, nil))
		if err != nil {
			t.Fatal(err)
		}
		n, err := io.CopyN(io.Discard, resp.Body, 1<<20)
		equal(t, "bytes", n, 1<<20)
		equal(t, "error", err, nil)
		resp.Body.Close()
		equal(t, "context after Close", resp.Request.Context().Err(), context.Canceled)
	})
}

func TestAHandlerThatRunsOutOfTimeDoesNotAnswer200(t *testing.T) {
	c, url := httpServer(t, http1, nil, inbound(t, "timeout: 10ms"), http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		<-r.Context().Done()
	}))
	equal(t, "status", fetch(c, request(t.Context(), http.MethodGet, url, nil)).status, 504)
}

func TestABodyOutlivesItsAttemptTimeoutBehindAProxy(t *testing.T) {
	each(t, httpKinds, func(t *testing.T, k kind) {
		proxying := engine(t, "{}")
		toLeaf, leafURL := httpServer(t, k, proxying, engine(t, "{}"), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			before, _ := r.Context().Deadline()
			w.(http.Flusher).Flush()
			time.Sleep(400 * time.Millisecond)
			after, _ := r.Context().Deadline()
			_, _ = fmt.Fprint(w, before.Equal(after), left(r.Context()) > time.Second, left(r.Context()) < time.Minute)
		}))
		target, _ := url.Parse(leafURL)
		proxy := &httputil.ReverseProxy{Transport: toLeaf.Transport, Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }}
		c, front := httpServer(t, k, outbound(t, "timeout: 1m, attempt_timeout: 300ms, retry: {attempts: 9}"), proxying, proxy)
		equal(t, "unchanged, long and bounded", fetch(c, request(t.Context(), http.MethodGet, front, nil)).body, "true true true")
	})
}

func TestOneTimeoutCoversAllRedirects(t *testing.T) {
	var allowed []int
	c, url := httpServer(t, http1, nil, nil, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if time.Sleep(50 * time.Millisecond); r.URL.Path != "/end" {
			http.Redirect(w, r, "/end", http.StatusFound)
		}
	}))
	base := c.Transport
	c.Transport = httpmw.Transport(outbound(t, "timeout: 1m, attempt_timeout: 10s"), roundTripper(func(r *http.Request) (*http.Response, error) {
		ms, _ := strconv.Atoi(r.Header.Get("X-Request-Timeout-Ms"))
		allowed = append(allowed, ms)
		return base.RoundTrip(r)
	}))
	equal(t, "status", fetch(c, request(t.Context(), http.MethodGet, url, nil)).status, 200)
	if len(allowed) != 2 || allowed[0] != 60_000 || allowed[1] > 59_955 || allowed[1] < 30_000 {
		t.Errorf("the hops' milliseconds are %v", allowed)
	}
}

func TestAnInboundTimeoutEndsAStalledUpload(t *testing.T) {
	each(t, httpKinds, func(t *testing.T, k kind) {
		e := inbound(t, "timeout: 200ms, bulkhead: {max: 1}")
		c, url := httpServer(t, k, nil, e, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, err := io.ReadAll(r.Body)
			if err != nil {
				equal(t, "the read's error", err, context.DeadlineExceeded)
			} else if string(body) == "slow" {
				<-r.Context().Done()
			} else if r.Context().Err() == nil {
				_, _ = w.Write(body)
			}
		}))
		post := func(body io.Reader) answer { return fetch(c, request(t.Context(), http.MethodPost, url, body)) }
		stalled, writer := io.Pipe()
		defer writer.Close()
		equal(t, "stalled", post(io.MultiReader(strings.NewReader("half"), stalled)).status, 504)
		equal(t, "read whole, then too slow", post(strings.NewReader("slow")).status, 504)
		equal(t, "the next on that connection", post(strings.NewReader("fine")).body, "fine")
	})
}

func TestTheRestOfACutUploadIsNotServedAsARequest(t *testing.T) {
	var hits atomic.Int64
	_, url := httpServer(t, http1, nil, inbound(t, "timeout: 100ms"), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		hits.Add(1)
		controller := http.NewResponseController(w)
		w.Header().Set("Content-Type", "text/event-stream")
		equal(t, "full duplex", errors.Join(controller.EnableFullDuplex(), controller.Flush()), nil)
		_, _ = io.Copy(io.Discard, r.Body)
	}))
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(url, "http://"))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	const rest = "GET /rest HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n"
	_, _ = fmt.Fprintf(conn, "POST / HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n", len(rest))
	time.Sleep(400 * time.Millisecond)
	_, _ = io.WriteString(conn, rest)
	_ = conn.SetReadDeadline(time.Now().Add(time.Second))
	_, _ = io.Copy(io.Discard, conn)
	equal(t, "requests", hits.Load(), 1)
}

func TestEnvoysTimeoutBoundsQueueingAndEndsNoContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var had time.Duration
		handler := httpmw.Middleware(inbound(t, "limits: [{rate: 2/s, algorithm: leaky_bucket, max_wait: 1s}]"))(
			http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { had = left(r.Context()) }))
		serve := func(ms string) int {
			w := httptest.NewRecorder()
			handler.ServeHTTP(w, request(t.Context(), http.MethodPost, "/", nil, "X-Envoy-Expected-Rq-Timeout-Ms", ms))
			return w.Code
		}
		equal(t, "the first", serve("100"), http.StatusOK)
		equal(t, "one that cannot wait its turn", serve("100"), http.StatusTooManyRequests)
		equal(t, "one that can", serve("800"), http.StatusOK)
		equal(t, "its time left", had, -1)
	})
}

func TestAFaultsDelayComesOffThePeersDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var told string
		e := outbound(t, "timeout: 500ms, fault: {delay: 400ms, until: 2000-01-02T00:00:00Z}")
		fetch(&http.Client{Transport: httpmw.Transport(e, roundTripper(func(r *http.Request) (*http.Response, error) {
			told = r.Header.Get("X-Request-Timeout-Ms")
			return &http.Response{StatusCode: http.StatusOK}, nil
		}))}, request(t.Context(), http.MethodGet, "http://127.0.0.1/", nil))
		equal(t, "milliseconds told", told, "100")
	})
}

func TestAFunctionThatTimedOutAnswers504(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, err := policy.Do(t.Context(), outbound(t, "timeout: 1s"), "f", func(ctx context.Context) (int, error) {
			<-ctx.Done()
			return 0, status.Error(codes.Unavailable, "last attempt of the SDK")
		})
		w := httptest.NewRecorder()
		httpmw.Error(w, err)
		equal(t, "status", w.Code, 504)
	})
}

func TestEveryCutBodyIsAnError(t *testing.T) {
	cut := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status, _ := strconv.Atoi(r.URL.Path[1:])
		w.Header().Set("Content-Type", r.Header.Get("Accept"))
		w.WriteHeader(status)
		headThenHang(w, r)
	})
	hidden := func(h http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			h.ServeHTTP(struct {
				http.ResponseWriter
				http.Flusher
			}{w, w.(http.Flusher)}, r)
		})
	}
	for _, test := range [][2]string{{"/200", "text/csv"}, {"/201", "text/csv"}, {"/206", "video/mp4"}, {"/200", "text/event-stream"}} {
		virtual(t, httpKinds, func(t *testing.T, k kind) {
			get := func(c *http.Client) answer {
				return fetch(c, request(t.Context(), http.MethodGet, memoryURL+test[0], nil, "Accept", test[1]))
			}
			// The server is told 299 ms, and so ends the body just before the client would.
			a := get(memoryHTTP(t, k, outbound(t, "timeout: 299900us"), engine(t, "{}"), cut))
			if a.body != "begun" || !errors.Is(a.err, context.DeadlineExceeded) || !os.IsTimeout(a.err) {
				t.Errorf("%v, at the caller's timeout: %+v", test, a)
			}
			own := httpmw.Middleware(inbound(t, "timeout: 200ms"))(cut)
			for _, h := range []http.Handler{own, hidden(own)} {
				if a := get(memoryHTTP(t, k, nil, nil, h)); a.err == nil {
					t.Errorf("%v, at the server's timeout: %+v", test, a)
				}
			}
		})
	}
}

func TestAnAnswerThatBeginsAfterTheDeadlineIsTheHandlersWord(t *testing.T) {
	virtual(t, httpKinds, func(t *testing.T, k kind) {
		c := memoryHTTP(t, k, nil, inbound(t, "timeout: 200ms"), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			<-r.Context().Done()
			_, _ = io.WriteString(w, "what there is")
		}))
		equal(t, "answer", fetch(c, request(t.Context(), http.MethodGet, memoryURL, nil)), answer{status: 200, body: "what there is"})
	})
}

func TestAHandlersOwnTimeoutFiresAfterItsResponseBegins(t *testing.T) {
	virtual(t, httpKinds, func(t *testing.T, k kind) {
		c := memoryHTTP(t, k, outbound(t, "attempt_timeout: 100ms"), engine(t, "{}"), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			own, cancel := context.WithTimeout(r.Context(), 300*time.Millisecond)
			defer cancel()
			w.(http.Flusher).Flush()
			<-own.Done()
		}))
		began := time.Now()
		equal(t, "error", fetch(c, request(t.Context(), http.MethodGet, memoryURL, nil)).err, nil)
		equal(t, "time taken", time.Since(began), 300*time.Millisecond)
	})
}

func TestEnvoysTimeoutCutsNoUploadOrDownload(t *testing.T) {
	virtual(t, httpKinds, func(t *testing.T, k kind) {
		c := memoryHTTP(t, k, nil, engine(t, "{}"), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			n, _ := io.Copy(io.Discard, r.Body)
			_, _ = io.Copy(struct{ io.Writer }{w}, &slowRows{r.Context(), int(n) * 10})
		}))
		upload := io.LimitReader(dawdler(200*time.Millisecond), 5)
		a := fetch(c, request(t.Context(), http.MethodPost, memoryURL, upload, "X-Envoy-Expected-Rq-Timeout-Ms", "300"))
		equal(t, "answer", a, answer{status: 200, body: strings.Repeat("row\n", 50)})
	})
}
