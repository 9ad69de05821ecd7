package integration_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/grpcint"
	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

// A bottleneck is a pool of slots that calls share.
type bottleneck struct {
	slots   chan struct{}
	service time.Duration
}

// newBottleneck serves 400 calls a second.
func newBottleneck() *bottleneck {
	return &bottleneck{make(chan struct{}, 8), 20 * time.Millisecond}
}

func (b *bottleneck) use(ctx context.Context) error {
	select {
	case b.slots <- struct{}{}:
		time.Sleep(b.service)
		<-b.slots
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (b *bottleneck) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := b.use(r.Context()); err != nil {
		httpmw.Error(w, err)
	}
}

// A crowd sends calls at an even rate, whatever becomes of them.
type crowd struct {
	perSecond int
	call      func(context.Context) (status int)
	// These count the calls sent once the shedder has had two seconds.
	sent, served, shed atomic.Int64
}

// surge runs crowds for five seconds of a bubble's time, so that the figures
// are the same on any machine.
func surge(crowds ...*crowd) {
	var calls sync.WaitGroup
	began := time.Now()
	for _, c := range crowds {
		calls.Go(func() {
			for ; time.Since(began) < 5*time.Second; time.Sleep(time.Second / time.Duration(c.perSecond)) {
				counted := time.Since(began) >= 2*time.Second
				calls.Go(func() {
					ctx, cancel := context.WithTimeout(context.Background(), 500*time.Millisecond)
					defer cancel()
					if code := c.call(ctx); counted {
						c.count(code)
					}
				})
			}
		})
	}
	calls.Wait()
}

func (c *crowd) count(code int) {
	c.sent.Add(1)
	switch code {
	case http.StatusOK:
		c.served.Add(1)
	case http.StatusServiceUnavailable:
		c.shed.Add(1)
	}
}

func (c *crowd) wantGoodput(t *testing.T, perSecond int64) {
	t.Helper()
	if got := c.served.Load() / 3; got < perSecond {
		t.Errorf("served %d calls a second, want at least %d", got, perSecond)
	}
}

func (c *crowd) wantAllServed(t *testing.T) {
	t.Helper()
	if c.sent.Load() == 0 || c.served.Load() != c.sent.Load() {
		t.Errorf("served %d of %d calls, want all", c.served.Load(), c.sent.Load())
	}
}

func httpCrowd(perSecond int, h http.Handler, path string, headers ...string) *crowd {
	return &crowd{perSecond: perSecond, call: func(ctx context.Context) int {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, request(ctx, http.MethodGet, "http://shop.test"+path, nil, headers...))
		return w.Code
	}}
}

func grpcCrowd(perSecond int, e *policy.Engine, b *bottleneck, method string) *crowd {
	intercept, info := grpcint.UnaryServerInterceptor(e), &grpc.UnaryServerInfo{FullMethod: method}
	return &crowd{perSecond: perSecond, call: func(ctx context.Context) int {
		_, err := intercept(ctx, nil, info, func(ctx context.Context, _ any) (any, error) {
			return nil, status.FromContextError(b.use(ctx)).Err()
		})
		return map[codes.Code]int{codes.OK: http.StatusOK, codes.Unavailable: http.StatusServiceUnavailable}[status.Code(err)]
	}}
}

func TestOverloadIsShedOnTheWireAndThenLetGo(t *testing.T) {
	each(t, oneShot, func(t *testing.T, k kind) {
		e := inbound(t, "")
		b := &bottleneck{make(chan struct{}, 2), 40 * time.Millisecond}
		l := connect(t, k, nil, e, func(s served) answer {
			if b.use(s) != nil {
				return answer{status: 504}
			}
			return answer{status: 200}
		})
		equal(t, "status before the flood", l.call(t.Context()).status, 200)

		flood, stop := context.WithCancel(t.Context())
		defer stop()
		var first atomic.Pointer[answer]
		var calls sync.WaitGroup
		for i := 0; i < 4000 && first.Load() == nil; i++ {
			time.Sleep(4 * time.Millisecond)
			calls.Go(func() {
				if a := l.call(flood); a.reason != "" {
					first.CompareAndSwap(nil, &a)
				}
			})
		}
		limit := e.Status().Shedder.Limit
		stop()
		calls.Wait()

		if a := first.Load(); a == nil || a.status != 503 || a.reason != "overloaded" || a.retryAfter <= 0 || limit == 0 {
			t.Fatalf("first refusal = %+v under a limit of %d, want an overloaded 503 with a time to retry", a, limit)
		}
		eventually(t, "the bound is lifted", func() bool { return e.Status().Shedder.Limit == 0 })
		equal(t, "status after the flood", l.call(t.Context()).status, 200)
	})
}

func TestOverloadKeepsGoodputUnlessShedIsOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		on := httpCrowd(2000, httpmw.Middleware(inbound(t, ""))(newBottleneck()), "/")
		off := httpCrowd(2000, httpmw.Middleware(inbound(t, "shed: off"))(newBottleneck()), "/")
		surge(on, off)
		on.wantGoodput(t, 380)
		equal(t, "calls shed with shed: off", off.shed.Load(), 0)
	})
}

func TestOverloadShedsLowPriorityFirst(t *testing.T) {
	const rules = `
inbound:
  rules:
    - {http: GET /pay, priority: critical}
    - {grpc: shop.Orders/Pay, priority: critical}
    - {grpc: shop.Orders/Browse, priority: low}
`
	for name, crowds := range map[string]func(*policy.Engine, *bottleneck) (flood, vital *crowd){
		"by gRPC rule": func(e *policy.Engine, b *bottleneck) (_, _ *crowd) {
			return grpcCrowd(2000, e, b, "/shop.Orders/Browse"), grpcCrowd(200, e, b, "/shop.Orders/Pay")
		},
		"a caller lowers its own": func(e *policy.Engine, b *bottleneck) (_, _ *crowd) {
			h := httpmw.Middleware(e)(b)
			return httpCrowd(2000, h, "/", "X-Priority", "low"), httpCrowd(200, h, "/")
		},
		"a stranger cannot raise its own": func(e *policy.Engine, b *bottleneck) (_, _ *crowd) {
			h := httpmw.Middleware(e)(b)
			return httpCrowd(2000, h, "/", "X-Priority", "critical"), httpCrowd(200, h, "/pay")
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				flood, vital := crowds(engine(t, rules), newBottleneck())
				surge(flood, vital)
				vital.wantAllServed(t)
				flood.wantGoodput(t, 170)
			})
		})
	}
}

func TestOverloadSparesHealthChecks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, b := engine(t, "inbound: {rules: [{http: GET /healthz, exempt: true}]}"), newBottleneck()
		h := httpmw.Middleware(e)(b)
		// The checks use the pool too, so only their exemption can save them.
		flood, probes, checks := httpCrowd(2000, h, "/"), httpCrowd(20, h, "/healthz"), grpcCrowd(20, e, b, "/grpc.health.v1.Health/Check")
		surge(flood, probes, checks)
		probes.wantAllServed(t)
		checks.wantAllServed(t)
		flood.wantGoodput(t, 330)
	})
}

func TestOverloadLeavesNoRoomToLongLivedCalls(t *testing.T) {
	for name, flushes := range map[string]bool{"event streams": true, "long polls": false} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := newBottleneck()
				var open atomic.Int64
				// With no ServeMux, both kinds of call are one route.
				h := httpmw.Middleware(inbound(t, ""))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if r.URL.Path != "/watch" {
						b.ServeHTTP(w, r)
						return
					}
					if open.Add(1); flushes {
						_, _ = io.WriteString(w, "data: hello\n\n")
						_ = http.NewResponseController(w).Flush()
					}
					time.Sleep(time.Minute)
				}))
				flood := httpCrowd(2000, h, "/")
				surge(flood, httpCrowd(77, h, "/watch"))
				flood.wantGoodput(t, 360)
				if open.Load() < 20 {
					t.Errorf("only %d long-lived calls were open, too few to fill the gate", open.Load())
				}
			})
		})
	}
}

func TestTheThrottleDropsAMatchingShareOfStreams(t *testing.T) {
	s, _ := status.New(codes.Unavailable, "").WithDetails(&errdetails.ErrorInfo{Domain: "spillway", Reason: "OVERLOADED"})
	each(t, grpcKinds, func(t *testing.T, k kind) {
		l := connect(t, k, outbound(t, "retry: off"), nil, func(served) answer { return answer{err: s.Err()} })
		for range 1000 {
			l.call(t.Context())
		}
		if l.count() > 350 {
			t.Errorf("%d of 1000 calls were sent to a peer that refuses all", l.count())
		}
	})
}

func TestTheThrottleTakesAnEmptyStreamForAnAnswer(t *testing.T) {
	for _, messages := range []int{1, 0} {
		var n atomic.Int64
		over, _ := status.New(codes.Unavailable, "overloaded").WithDetails(&errdetails.ErrorInfo{Domain: "spillway", Reason: "OVERLOADED"})
		s := &service{output: func(s pb.TestService_StreamingOutputCallServer) error {
			if n.Add(1)%10 == 0 {
				return over.Err()
			}
			if messages > 0 {
				return s.Send(payload("x"))
			}
			return nil
		}}
		c, throttled := s.connect(t, outbound(t, "throttle: on"), nil), 0
		for range 600 {
			before := n.Load()
			if _, _ = invoke(t.Context(), serverStream, c); n.Load() == before {
				throttled++
			}
		}
		if throttled > 150 {
			t.Errorf("%d messages, 10%% shed: %d of 600 throttled", messages, throttled)
		}
	}
}
