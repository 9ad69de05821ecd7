package integration_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

// from makes every request come from one address.
func from(address string, h http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.RemoteAddr = address + ":4000"
		h.ServeHTTP(w, r)
	})
}

func TestAFloodTakesNoOtherTenantsShare(t *testing.T) {
	const secret = "key-of-the-greedy"
	for name, test := range map[string]struct{ policy, otherAddress, shownAs string }{
		"by address": {"{}", "192.0.2.2", "192.0.2.1"},
		"by fair_by": {`inbound: {fair_by: "header:X-Api-Key"}`, "192.0.2.1", "#"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				e := engine(t, test.policy)
				h := httpmw.Middleware(e)(newBottleneck())
				flood := httpCrowd(2000, from("192.0.2.1", h), "/", "X-Api-Key", secret)
				modest := httpCrowd(160, from(test.otherAddress, h), "/", "X-Api-Key", "another")
				status := make(chan policy.Status, 1)
				time.AfterFunc(4*time.Second, func() { status <- e.Status() })
				surge(flood, modest)
				modest.wantAllServed(t)
				flood.wantGoodput(t, 220)

				s := <-status
				tenants := s.Shedder.Tenants
				if len(tenants) != 2 || !strings.HasPrefix(tenants[0].Name, test.shownAs) || tenants[0].Refused < 1000 || tenants[1].Refused > 0 {
					t.Errorf("tenants = %+v", tenants)
				}
				if limit := s.Routes[0].Concurrency; limit == nil || limit.Limit == 0 || limit.Refused < 0.7 {
					t.Errorf("the route's limit = %+v", limit)
				}
			})
		})
	}
}

func TestTheProgramSetsAPriority(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := httpmw.Middleware(inbound(t, ""))(newBottleneck())
		paying := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			h.ServeHTTP(w, r.WithContext(policy.WithPriority(r.Context(), policy.Critical)))
		})
		flood, vital := httpCrowd(2000, h, "/"), httpCrowd(300, paying, "/")
		surge(flood, vital)
		vital.wantAllServed(t)
	})
}

func TestTheProgramsPriorityIsPropagated(t *testing.T) {
	each(t, oneShot, func(t *testing.T, k kind) {
		l := connect(t, k, outbound(t, "propagate: true"), nil, func(s served) answer {
			return answer{status: 200, body: s.header("X-Priority")}
		})
		equal(t, "priority", l.call(policy.WithPriority(t.Context(), policy.Low)).body, "low")
	})
}

func TestABulkheadWithPerGivesEachKeyItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := inbound(t, "bulkhead: {max: 2, per: ip}")
		h := httpmw.Middleware(e)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(time.Second) }))
		var held sync.WaitGroup
		for range 2 {
			held.Go(func() { hit(h, "/", "192.0.2.1:1") })
		}
		synctest.Wait()
		equal(t, "places in use", onlyRoute(t, e).Bulkhead.InUse, 2)
		equal(t, "a third call's refusal", hit(h, "/", "192.0.2.1:2").Header().Get("X-Reject-Reason"), "bulkhead_full")
		equal(t, "another client's status", hit(h, "/", "192.0.2.2:1").Code, http.StatusOK)
		held.Wait()
		equal(t, "status once the calls have ended", hit(h, "/", "192.0.2.1:2").Code, http.StatusOK)
	})
}

func TestASpikeOfPatientCallsWaitsAndIsServed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := inbound(t, "")
		h := httpmw.Middleware(e)(newBottleneck())
		var waiting atomic.Int64
		time.AfterFunc(time.Second, func() { waiting.Store(int64(min(e.Status().Shedder.Waiting, e.Status().Routes[0].Waiting))) })
		equal(t, "calls lost", offer(1000, time.Second, func(int) bool { return hit(h, "/", "192.0.2.1:1").Code == http.StatusOK }), 0)
		if waiting.Load() < 500 {
			t.Errorf("Status showed %d calls waiting, of about 600", waiting.Load())
		}
	})
}

// direct is a client whose requests go straight to a handler.
func direct(e *policy.Engine, h http.Handler) func(path string, timeout time.Duration) (ok bool) {
	client := &http.Client{Transport: httpmw.Transport(e, roundTripper(func(r *http.Request) (*http.Response, error) {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, r)
		return w.Result(), r.Context().Err()
	}))}
	return func(path string, timeout time.Duration) bool {
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		a := fetch(client, request(ctx, http.MethodGet, "http://dep.test"+path, nil))
		return a.err == nil && a.status == http.StatusOK
	}
}

func TestAFloodedDependencyKeepsItsGoodput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBottleneck()
		var work sync.WaitGroup
		defer work.Wait()
		call := direct(outbound(t, ""), http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			// It finishes work that nobody waits for.
			done, finish := context.WithCancel(r.Context())
			work.Go(func() {
				_ = b.use(context.Background())
				finish()
			})
			<-done.Done()
		}))
		send := func(int) bool { return call("/", time.Second) }
		offer(200, time.Second, send)
		atMost(t, "calls lost of 10,000, with room for 3200", offer(1250, 8*time.Second, send), 10_000-3200*95/100)
		offer(200, time.Second, send)
		equal(t, "calls lost a second later", offer(200, time.Second, send), 0)
	})
}

func TestAVerySlowDependencyLeavesWorkersForOrders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		call := direct(outbound(t, ""), http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			if time.Since(began) < 2*time.Second {
				time.Sleep(50 * time.Millisecond)
			} else {
				time.Sleep(5 * time.Second)
			}
		}))
		workers := make(chan struct{}, 100)
		var side sync.WaitGroup
		side.Go(func() {
			offer(100, 20*time.Second, func(int) bool {
				workers <- struct{}{}
				defer func() { <-workers }()
				return call("/", time.Minute)
			})
		})
		equal(t, "orders that found no worker", offer(100, 20*time.Second, func(int) bool {
			select {
			case workers <- struct{}{}:
				time.Sleep(50 * time.Millisecond)
				<-workers
				return true
			default:
				return false
			}
		}), 0)
		side.Wait()
	})
}

func TestAPeersOverloadThrottlesOnlyThatEndpoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mux := http.NewServeMux()
		mux.Handle("/reports/{id}", newBottleneck())
		mux.Handle("/users/{id}", okHandler)
		client := outbound(t, "")
		call := direct(client, httpmw.Middleware(inbound(t, ""))(mux))
		send := func(resource string) func(int) bool {
			return func(n int) bool { return call(fmt.Sprintf("/%s/%d", resource, 100+n), 500*time.Millisecond) }
		}
		var flood sync.WaitGroup
		flood.Go(func() { offer(2000, 3*time.Second, send("reports")) })
		equal(t, "calls lost to the quiet endpoint", offer(200, 3*time.Second, send("users")), 0)
		flood.Wait()
		if onlyRoute(t, client).Rejects[policy.Throttled] == 0 {
			t.Error("no call was throttled")
		}
	})
}
