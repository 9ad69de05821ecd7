package integration_test

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/internal/testserver/memnet"
	"github.com/spillway/spillway/policy"
)

// Sending a call again must change nothing that its caller or its dependency sees.

func TestAWriteThatMayHaveAppliedNeverGetsItsRetrys4xx(t *testing.T) {
	for _, test := range []struct {
		rule, method string
		answers      []int
		want         int
	}{
		{"", http.MethodPut, []int{502, 412}, 502},
		{"", http.MethodDelete, []int{504, 503, 404}, 504},
		{"", http.MethodPut, []int{502, 429, 429}, 502},
		{"", http.MethodPut, []int{502, 200}, 200},
		{"", http.MethodPut, []int{429, 412}, 412},
		{"", http.MethodGet, []int{502, 404}, 404},
		{"results: {success: [404]}", http.MethodDelete, []int{502, 404}, 404},
		{"hedge: {after: 1ms}, retry: off", http.MethodPut, []int{200, 412}, 200},
		{"hedge: {after: 1ms}, retry: off", http.MethodPut, []int{502, 412}, 502},
	} {
		virtual(t, httpKinds, func(t *testing.T, k kind) {
			var hits atomic.Int64
			c := memoryHTTP(t, k, outbound(t, test.rule), nil, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				n := hits.Add(1)
				if n == 1 {
					time.Sleep(time.Second)
				}
				http.Error(w, http.StatusText(test.answers[n-1]), test.answers[n-1])
			}))
			a := fetch(c, request(t.Context(), test.method, memoryURL, strings.NewReader("new")))
			if a.status != test.want || a.err != nil || a.body != http.StatusText(test.want)+"\n" {
				t.Errorf("%+v: got %+v", test, a)
			}
		})
	}
	l := connect(t, unary, outbound(t, "idempotent: true"), nil, func(s served) answer {
		return answer{status: map[bool]int{true: 503, false: 404}[s.n == 1]}
	})
	equal(t, "gRPC code", status.Code(l.call(t.Context()).err), codes.Unavailable)
	equal(t, "gRPC attempts", l.count(), 2)
}

// As connect-go's does, this GetBody rewinds and returns the same reader.
func TestABodyNeverHasTwoLiveReaders(t *testing.T) {
	for _, rule := range []string{"", "fallback: {stale: 1m}", "collapse: on", "hedge: {after: 1ms}"} {
		for _, size := range []int{100, 3 << 20} {
			virtual(t, httpKinds, func(t *testing.T, k kind) {
				sent := make([]byte, size)
				_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
				var hits atomic.Int64
				c := memoryHTTP(t, k, outbound(t, "reads: true, "+rule), nil, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if hits.Add(1) == 1 {
						time.Sleep(time.Second)
						w.WriteHeader(http.StatusServiceUnavailable)
					} else if got, err := io.ReadAll(r.Body); err == nil && !bytes.Equal(got, sent) {
						t.Errorf("%q: %d bytes arrived whole, and wrong", rule, size)
					}
				}))
				reader := bytes.NewReader(sent)
				req := request(t.Context(), http.MethodPost, memoryURL, reader)
				req.GetBody = func() (io.ReadCloser, error) {
					reader.Reset(sent)
					return io.NopCloser(reader), nil
				}
				equal(t, rule+": answer", fetch(c, req), answer{status: 200})
				time.Sleep(time.Second)
			})
		}
	}
}

func TestRetriesThatWorkAreNotRationed(t *testing.T) {
	const calls = 5000
	for _, test := range []struct {
		rule                          string
		failing                       float64
		leastLost, mostLost, mostSent int
	}{
		{"", 0.2, 0, calls * 2 / 100, calls * 13 / 10},
		{"breaker: off", 1, calls, calls, calls*11/10 + 20},
		{"retry: {budget: 10%}", 0.2, calls * 8 / 100, calls * 14 / 100, calls*11/10 + 20},
	} {
		synctest.Test(t, func(t *testing.T) {
			var sent, lost atomic.Int64
			e := outbound(t, "idempotent: true, "+test.rule)
			arrive(1000, calls*time.Millisecond, func(n int) {
				if n >= calls {
					return
				}
				random := rand.New(rand.NewPCG(7, uint64(n)))
				_, err := policy.Do(t.Context(), e, "f", func(context.Context) (int, error) {
					if sent.Add(1); random.Float64() < test.failing {
						return 0, io.ErrUnexpectedEOF
					}
					return 0, nil
				})
				if err != nil {
					lost.Add(1)
				}
			})
			if n := int(lost.Load()); n < test.leastLost*9/10 || n > test.mostLost || int(sent.Load()) > test.mostSent {
				t.Errorf("%+v: %d lost, %d sent", test, n, sent.Load())
			}
		})
	}
}

// mutable is a connection whose writes can be made to vanish.
type mutable struct {
	net.Conn
	silent *atomic.Bool
}

func (m mutable) Write(p []byte) (int, error) {
	if m.silent.Load() {
		return len(p), nil
	}
	return m.Conn.Write(p)
}

func TestASilentHTTP2ConnectionIsReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var network memnet.Network
		var protocols http.Protocols
		protocols.SetUnencryptedHTTP2(true)
		server, listener := &http.Server{Handler: okHandler, Protocols: &protocols}, network.Listen("dep.test:80")
		go func() { _ = server.Serve(listener) }()
		defer server.Close()
		var latest atomic.Pointer[atomic.Bool]
		c := &http.Client{Transport: httpmw.Transport(outbound(t, "attempt_timeout: 100ms"), &http.Transport{
			Protocols: &protocols,
			DialContext: func(ctx context.Context, kind, address string) (net.Conn, error) {
				conn, err := network.DialContext(ctx, kind, address)
				latest.Store(new(atomic.Bool))
				return mutable{conn, latest.Load()}, err
			},
		})}
		for range 3 {
			equal(t, "answer", fetch(c, request(t.Context(), http.MethodGet, memoryURL, nil)), answer{status: 200})
			time.Sleep(2 * time.Second)
			latest.Load().Store(true)
		}
	})
}

func TestAnErrorThatCannotMendIsTriedOnce(t *testing.T) {
	var asked atomic.Int64
	_, proxy := httpServer(t, http1, nil, nil, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		asked.Add(1)
		w.WriteHeader(http.StatusProxyAuthRequired)
	}))
	through := request(t.Context(), http.MethodGet, proxy, nil).URL
	c := &http.Client{Transport: httpmw.Transport(engine(t, "{}"), &http.Transport{Proxy: http.ProxyURL(through)})}
	equal(t, "it fails", fetch(c, request(t.Context(), http.MethodGet, "https://dep.test/", nil)).err != nil, true)
	equal(t, "times asked", asked.Load(), 1)
}

func TestACallCancelledTheOldWayIsNotRetried(t *testing.T) {
	virtual(t, httpKinds, func(t *testing.T, k kind) {
		e := outbound(t, touchy)
		c := memoryHTTP(t, k, e, nil, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
		for range 4 {
			req, cancel := request(t.Context(), http.MethodGet, memoryURL, nil), make(chan struct{})
			req.Cancel = cancel //nolint:staticcheck // It is deprecated, but still works.
			time.AfterFunc(time.Second, func() { close(cancel) })
			fetch(c, req)
		}
		equal(t, "cancelled", onlyRoute(t, e).Calls[policy.OutcomeCanceled], 4)
		equal(t, "retries", onlyRoute(t, e).Retries, 0)
	})
}

func TestTheMarksOfARetryEndWithItsCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := outbound(t, "idempotent: true")
		var detached context.Context
		hit(httpmw.Middleware(e)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			detached = context.WithoutCancel(r.Context())
		})), "/", "127.0.0.1:1", "X-Retry-Attempt", "1")
		attempts := 0
		_, _ = policy.Do(detached, e, "f", func(context.Context) (int, error) { attempts++; return 0, io.ErrUnexpectedEOF })
		equal(t, "attempts", attempts, 3)
	})
}

func TestAHandlersOwnAdviceStands(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := outbound(t, "idempotent: true")
		w := hit(httpmw.Middleware(e)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = policy.Do(r.Context(), e, "optional", func(context.Context) (int, error) { return 0, io.ErrUnexpectedEOF })
			w.Header().Set("Retry-After", "2")
			w.WriteHeader(http.StatusServiceUnavailable)
		})), "/", "127.0.0.1:1")
		equal(t, "X-Should-Retry", w.Header().Get("X-Should-Retry"), "")
	})
}
