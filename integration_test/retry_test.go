package integration_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/grpcint"
	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

const retrying = "idempotent: true, retry: {backoff: 1ms}"

func TestIdempotentCallsAreRetriedAndMarked(t *testing.T) {
	each(t, retryable, func(t *testing.T, k kind) {
		l := connect(t, k, outbound(t, retrying), nil, func(s served) answer {
			equal(t, "retry marker", s.header("X-Retry-Attempt"), []string{"", "1", "2"}[s.n-1])
			return answer{status: []int{503, 503, 200}[s.n-1], body: "done"}
		})
		a := l.call(t.Context())
		equal(t, "status", a.status, 200)
		equal(t, "body", a.body, "done")
	})
}

func TestOnlySomeStatusesAreRetried(t *testing.T) {
	each(t, retryable, func(t *testing.T, k kind) {
		for status, attempts := range map[int]int{400: 1, 404: 1, 500: 1, 501: 1, 503: 3} {
			l := connect(t, k, outbound(t, retrying), nil, always(status))
			equal(t, "status", l.call(t.Context()).status, status)
			equal(t, "attempts", l.count(), attempts)
		}
	})
}

func TestClientAndBidiStreamsAreNeverRetried(t *testing.T) {
	each(t, []kind{clientStream, bidi}, func(t *testing.T, k kind) {
		l := connect(t, k, outbound(t, retrying), nil, always(503))
		equal(t, "status", l.call(t.Context()).status, 503)
		equal(t, "attempts", l.count(), 1)
	})
}

func TestGRPCRetriesNeedADeclaration(t *testing.T) {
	var hits, finished atomic.Int64
	c := (&service{unary: func(context.Context, *pb.SimpleRequest) (*pb.SimpleResponse, error) {
		hits.Add(1)
		return nil, status.Error(codes.Unavailable, "down")
	}}).connect(t, engine(t, "{}"), nil)
	_, _ = invoke(t.Context(), unary, c)
	equal(t, "attempts, undeclared", hits.Swap(0), 1)
	_, err := invoke(t.Context(), unary, c, grpcint.Idempotent(), grpc.OnFinish(func(error) { finished.Add(1) }))
	equal(t, "attempts, declared", hits.Load(), 3)
	equal(t, "OnFinish calls", finished.Load(), 1)
	equal(t, "message", status.Convert(err).Message(), "down")
}

type closeCounter struct {
	io.Reader
	closed atomic.Int64
}

func (c *closeCounter) Close() error { c.closed.Add(1); return nil }

func TestRequestBodies(t *testing.T) {
	each(t, httpKinds, func(t *testing.T, k kind) {
		var hits atomic.Int64
		c, url := httpServer(t, k, outbound(t, "retry: {backoff: 1ms, budget: off}, breaker: off"), nil, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			hits.Add(1)
			body, _ := io.ReadAll(r.Body)
			equal(t, "request body", string(body), "whole")
			w.Header().Set("X-Reject-Nothing", "kept")
			http.Error(w, "last", http.StatusServiceUnavailable)
		}))
		body := func() io.Reader { return strings.NewReader("whole") }
		ctx := t.Context()
		declared := httpmw.Idempotent(request(ctx, http.MethodPost, url, body()))
		for name, test := range map[string]struct {
			req      *http.Request
			attempts int64
		}{
			"PUT":                    {request(ctx, http.MethodPut, url, body()), 3},
			"PUT that cannot replay": {request(ctx, http.MethodPut, url, io.MultiReader(body())), 1},
			"POST":                   {request(ctx, http.MethodPost, url, body()), 1},
			"POST with a key":        {request(ctx, http.MethodPost, url, body(), "Idempotency-Key", `"k"`), 3},
			"POST declared":          {declared.Clone(declared.Context()), 3},
			"POST on that context":   {request(declared.Context(), http.MethodPost, url+"/other", body()), 1},
		} {
			a := fetch(c, test.req)
			equal(t, name+": attempts", hits.Swap(0), test.attempts)
			equal(t, name+": last body", a.body, "last\n")
			equal(t, name+": caller's headers", test.req.Header.Get("X-Retry-Attempt"), "")
		}
	})
}

func TestRefusedRequestHasItsBodyClosed(t *testing.T) {
	c, url := httpServer(t, http1, outbound(t, "breaker: {force: open}"), nil, http.NotFoundHandler())
	body := &closeCounter{Reader: strings.NewReader("x")}
	equal(t, "refusal", refusal(fetch(c, request(t.Context(), http.MethodPut, url, body)).err), policy.BreakerOpen)
	equal(t, "closes", body.closed.Load(), 1)
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { clear(p); return len(p), nil }

func TestUploadsStream(t *testing.T) {
	each(t, httpKinds, func(t *testing.T, k kind) {
		// The writer goes on only once the server has its first byte, which no
		// buffering transport would allow.
		begun := make(chan struct{})
		c, url := httpServer(t, k, outbound(t, retrying), engine(t, "{}"), http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			_, _ = r.Body.Read(make([]byte, 1))
			close(begun)
			n, _ := io.Copy(io.Discard, r.Body)
			equal(t, "bytes", n+1, 9<<20)
		}))
		from, to := io.Pipe()
		go func() {
			_, _ = io.CopyN(to, zeros{}, 1<<20)
			<-begun
			_, _ = io.CopyN(to, zeros{}, 8<<20)
			to.Close()
		}()
		equal(t, "status", fetch(c, request(t.Context(), http.MethodPut, url, from)).status, 200)
	})
}

func TestDiscardedResponsesFreeTheirConnection(t *testing.T) {
	l := connect(t, http1, outbound(t, "retry: {backoff: 1ms, budget: off}, breaker: off"), nil, always(503))
	var fresh atomic.Int64
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{ConnectDone: func(string, string, error) { fresh.Add(1) }})
	for range 20 {
		l.call(ctx)
	}
	if l.count() != 60 || fresh.Load() > 10 {
		t.Errorf("%d attempts took %d connections", l.count(), fresh.Load())
	}
}

func TestEndlessAndTricklingResponsesAreCutOff(t *testing.T) {
	each(t, httpKinds, func(t *testing.T, k kind) {
		var hits atomic.Int64
		c, url := httpServer(t, k, outbound(t, retrying), nil, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			n := hits.Add(1)
			if n == 3 {
				return
			}
			w.WriteHeader(http.StatusServiceUnavailable)
			w.(http.Flusher).Flush()
			if n == 1 {
				_, _ = io.Copy(w, zeros{})
			}
			<-r.Context().Done()
		}))
		equal(t, "status", fetch(c, request(within(t, 20*time.Second), http.MethodGet, url, nil)).status, 200)
	})
}

func TestPushbackThatCannotBeWaitedForReturnsTheResponse(t *testing.T) {
	for value, attempts := range map[string]int64{
		"99999999999999999999999": 1, "11": 1, "6": 1, time.Now().Add(time.Hour).UTC().Format(time.ANSIC): 1,
		"soon": 3, "-5": 3, "0": 3,
	} {
		var hits atomic.Int64
		c, url := httpServer(t, http1, outbound(t, retrying), nil, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			hits.Add(1)
			w.Header().Set("Retry-After", value)
			w.WriteHeader(http.StatusTooManyRequests)
		}))
		equal(t, value+": status", fetch(c, request(within(t, 5*time.Second), http.MethodGet, url, nil)).status, 429)
		equal(t, value+": attempts", hits.Load(), attempts)
	}
}

func TestPushbackIsWaitedFor(t *testing.T) {
	each(t, []kind{http1, unary, serverStream}, func(t *testing.T, k kind) {
		client := outbound(t, retrying)
		l := connect(t, k, client, inbound(t, "limits: [{rate: 2/s, burst: 1}]"), always(200))
		equal(t, "first", l.call(t.Context()).status, 200)
		equal(t, "second", l.call(t.Context()).status, 200)
		if retries := onlyRoute(t, client).Retries; retries > 1 {
			t.Errorf("%d retries; one is enough after a true Retry-After", retries)
		}
	})
}

func closedPort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return listener.Addr().String()
}

func TestUnsentCallsAreRetriedOnlyIfTheRuleOptsIn(t *testing.T) {
	for settings, retries := range map[string]uint64{"retry: {backoff: 1ms}": 0, "retry: {backoff: 1ms, unsent: true}": 2} {
		e := outbound(t, settings)
		c := &http.Client{Transport: httpmw.Transport(e, nil)}
		a := fetch(c, request(t.Context(), http.MethodPost, "http://"+closedPort(t), strings.NewReader("x")))
		equal(t, "last error is visible", errors.Is(a.err, syscall.ECONNREFUSED), true)
		equal(t, "HTTP retries", onlyRoute(t, e).Retries, retries)

		e = outbound(t, settings)
		_, err := invoke(t.Context(), unary, pb.NewTestServiceClient(dial(t, e, closedPort(t))))
		equal(t, "code", status.Code(err), codes.Unavailable)
		equal(t, "gRPC retries", onlyRoute(t, e).Retries, retries)
	}
	l := connect(t, unary, outbound(t, "retry: {unsent: true}"), nil, always(503))
	l.call(t.Context())
	equal(t, "attempts of a call that did leave", l.count(), 1)
}

// chain returns a client of the first of three retrying hops, and their leaf.
func chain(t *testing.T, hops []kind, settings string, leafHandler func(served) answer) (top, leaf *link) {
	yaml := "outbound: {defaults: {" + settings + "}}"
	below := engine(t, yaml)
	leaf = connect(t, hops[0], below, nil, leafHandler)
	top = leaf
	for _, k := range hops[1:] {
		next, above := top, engine(t, yaml)
		top = connect(t, k, above, below, func(s served) answer {
			a := next.call(s)
			if a.err != nil && a.status != 0 && refusal(a.err) == "" {
				a.err = nil
			}
			return a
		})
		below = above
	}
	return top, leaf
}

var chains = [][]kind{{http1, http2, http1}, {unary, unary, unary}, {unary, http1, serverStream}, {http2, unary, http1}}

func TestRetriesDoNotMultiplyAlongAChain(t *testing.T) {
	for _, hops := range chains {
		top, leaf := chain(t, hops, retrying+", breaker: off", always(503))
		began := time.Now()
		equal(t, "status", top.call(t.Context()).status, 503)
		equal(t, "calls at the leaf", leaf.count(), 3)

		const calls = 300
		for range calls - 1 {
			top.call(t.Context())
		}
		floor := 10 + int(time.Since(began).Seconds()) + 1
		if most := calls*11/10 + floor; leaf.count() > most {
			t.Errorf("%v: %d calls reached the leaf %d times, want at most %d", hops, calls, leaf.count(), most)
		}
	}
}

func TestCallsThatServeARetryGetOneAttempt(t *testing.T) {
	each(t, retryable, func(t *testing.T, k kind) {
		e := outbound(t, retrying)
		leaf := connect(t, k, e, nil, func(s served) answer {
			equal(t, "the marker is passed on", s.header("X-Retry-Attempt"), "1")
			return answer{status: 503}
		})
		connect(t, k, nil, e, func(s served) answer { return leaf.call(s) }).call(t.Context(), "X-Retry-Attempt", "2")
		equal(t, "calls at the leaf", leaf.count(), 1)
	})
}

func TestAFunctionDoesNotMultiplyTheRetriesInsideIt(t *testing.T) {
	e := outbound(t, retrying)
	l := connect(t, unary, e, nil, always(503))
	_, err := policy.Do(t.Context(), e, "load", func(ctx context.Context) (int, error) { return 0, l.call(ctx).err })
	equal(t, "code", status.Code(err), codes.Unavailable)
	equal(t, "attempts", l.count(), 3)
}

func TestARetryKeepsItsOwnPlaceInTheBulkhead(t *testing.T) {
	each(t, retryable, func(t *testing.T, k kind) {
		l := connect(t, k, outbound(t, retrying+", bulkhead: {max: 1}"), nil, always(503))
		equal(t, "status", l.call(t.Context()).status, 503)
		equal(t, "attempts", l.count(), 3)
	})
}

func TestABodyThatIsDroppedGivesItsPermitBack(t *testing.T) {
	e := outbound(t, "bulkhead: {max: 1}")
	c, url := httpServer(t, http2, e, nil, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, zeros{}) }))
	open := func(ctx context.Context) io.Closer {
		resp, err := c.Do(request(ctx, http.MethodGet, url, nil))
		if err != nil {
			t.Fatal(err)
		}
		return resp.Body
	}
	ctx, cancel := context.WithCancel(t.Context())
	body := open(ctx)
	equal(t, "while the body is open", refusal(fetch(c, request(ctx, http.MethodGet, url, nil)).err), policy.BulkheadFull)
	cancel()
	eventually(t, "cancelling frees it", func() bool { return idle(e) })
	runtime.KeepAlive(body)

	open(t.Context())
	eventually(t, "the collector frees it", func() bool { runtime.GC(); return idle(e) })
}

func TestTheBudgetIsATenthOfRecentCalls(t *testing.T) {
	run := func(t *testing.T, before, after time.Duration) (retries int) {
		synctest.Test(t, func(t *testing.T) {
			e := outbound(t, "idempotent: true, breaker: off, retry: {backoff: off}")
			time.Sleep(before)
			for range 5000 {
				_, _ = policy.Do(t.Context(), e, "f", func(context.Context) (int, error) { return 0, nil })
			}
			time.Sleep(after)
			for range 100 {
				retries--
				_, _ = policy.Do(t.Context(), e, "f", func(context.Context) (int, error) { retries++; return 0, errors.New("x") })
			}
		})
		return retries
	}
	equal(t, "retries just after 5,000 calls", run(t, 0, 0), 200)
	equal(t, "the same, in a process that was idle for an hour first", run(t, time.Hour, 0), 200)
	if n := run(t, 0, 10*time.Second); n > 30 {
		t.Errorf("%d retries for 100 calls after 10 s of silence", n)
	}
}
