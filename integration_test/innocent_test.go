package integration_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"google.golang.org/grpc"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/internal/deadline"
	"github.com/spillway/spillway/policy"
)

// What says nothing of a dependency's health must cost its other callers nothing.

// gateway passes on a request's path and tenant, and turns any error status into a 503.
func gateway(backend *http.Client) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		a := fetch(backend, request(r.Context(), r.Method, memoryURL+r.URL.Path, nil, "X-Tenant", r.Header.Get("X-Tenant")))
		if a.err != nil {
			httpmw.Error(w, a.err)
		} else if a.status != http.StatusOK {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
}

// throughGateways returns a client that is so many proxies away from a backend.
func throughGateways(t *testing.T, hops int, backend http.Handler) (*http.Client, []*policy.Engine) {
	engines := []*policy.Engine{engine(t, "{}")}
	c := memoryHTTP(t, http2, engines[0], nil, backend)
	for hop := range hops {
		engines = append(engines, engine(t, "{}"))
		c = memoryHTTP(t, http2, engines[hop+1], engines[hop], gateway(c))
	}
	return c, engines
}

func noTrips(t *testing.T, engines ...*policy.Engine) {
	t.Helper()
	for _, e := range engines {
		equal(t, "trips", len(e.Status().Trips), 0)
	}
}

func TestOneTenantsLimitCostsTheOthersNothingThroughAGateway(t *testing.T) {
	const limit = "limits: [{rate: 5/s, per: 'header:X-Tenant'}]"
	for name, backend := range map[string]func(*testing.T) http.Handler{
		"Spillway": func(t *testing.T) http.Handler { return httpmw.Middleware(inbound(t, limit))(okHandler) },
		"a bare 429": func(*testing.T) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Header.Get("X-Tenant") == "greedy" {
					w.WriteHeader(http.StatusTooManyRequests)
				}
			})
		},
	} {
		for _, method := range []string{http.MethodGet, http.MethodPost} {
			synctest.Test(t, func(t *testing.T) {
				c, engines := throughGateways(t, 2, backend(t))
				as := func(tenant string) bool {
					return fetchWithin(c, time.Second, method, memoryURL+"/items", "X-Tenant", tenant).status == http.StatusOK
				}
				var greedy sync.WaitGroup
				greedy.Go(func() { offer(100, 5*time.Second, func(int) bool { return as("greedy") }) })
				equal(t, name+": others' calls lost", offer(4, 5*time.Second, func(n int) bool { return as(fmt.Sprint(n)) }), 0)
				greedy.Wait()
				noTrips(t, engines...)
			})
		}
	}
}

func TestOneCallersShortDeadlineCostsTheOthersNothingThroughAGateway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, engines := throughGateways(t, 1, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			deadline.Sleep(r.Context(), time.Second)
		}))
		get := func(timeout time.Duration) func(int) bool {
			return func(int) bool {
				return fetchWithin(c, timeout, http.MethodGet, memoryURL+"/slow").status == http.StatusOK
			}
		}
		for range 2 { // Before its latency is known, and after.
			equal(t, "hurried calls lost", offer(20, time.Second, get(300*time.Millisecond)), 20)
			equal(t, "others' calls lost", offer(20, time.Second, get(5*time.Second)), 0)
		}
		noTrips(t, engines...)
	})
}

func TestABlipTwoProxiesAwayCostsLittleMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		c, _ := throughGateways(t, 2, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(time.Millisecond)
			w.WriteHeader(failIf(time.Since(began)/time.Second == 1))
		}))
		lost := offer(100, 4*time.Second, func(int) bool {
			return fetchWithin(c, time.Second, http.MethodPost, memoryURL).status == http.StatusOK
		})
		atMost(t, "calls lost", lost, 100*5/4+5)
	})
}

func TestIdleLongPollsCostNothing(t *testing.T) {
	virtual(t, httpKinds, func(t *testing.T, k kind) {
		e := engine(t, "{}")
		c := memoryHTTP(t, k, e, nil, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/poll" {
				<-r.Context().Done()
			}
		}))
		var polls sync.WaitGroup
		polls.Go(func() {
			offer(3, 10*time.Second, func(int) bool {
				err := fetchWithin(c, 5*time.Second, http.MethodGet, memoryURL+"/poll").err
				equal(t, "a poll ends at its deadline", errors.Is(err, context.DeadlineExceeded), true)
				return true
			})
		})
		equal(t, "calls lost", offer(20, 15*time.Second, func(int) bool {
			return fetchWithin(c, time.Second, http.MethodGet, memoryURL+"/items").status == http.StatusOK
		}), 0)
		polls.Wait()
		noTrips(t, e)
	})
}

type sqlState string

func (s sqlState) Error() string    { return "SQLSTATE " + string(s) }
func (s sqlState) SQLState() string { return string(s) }

func TestAMissOrAViolationIsTriedOnceAndOpensNothing(t *testing.T) {
	for _, answer := range []error{redis.Nil, sqlState("23505")} {
		e, attempts := outbound(t, "idempotent: true"), 0
		for range 30 {
			_, err := policy.Do(t.Context(), e, "f", func(context.Context) (int, error) { attempts++; return 0, answer })
			equal(t, "error", err, answer)
		}
		equal(t, "attempts", attempts, 30)
		noTrips(t, e)
	}
}

func TestAStockGRPCClientWaitsAsItIsTold(t *testing.T) {
	const config = `{"methodConfig": [{"name": [{}], "retryPolicy": {"maxAttempts": 5, "initialBackoff": "0.001s",
		"maxBackoff": "0.001s", "backoffMultiplier": 1, "retryableStatusCodes": ["RESOURCE_EXHAUSTED"]}}]}`
	synctest.Test(t, func(t *testing.T) {
		server := inbound(t, "limits: [{rate: 1/h}]")
		var served atomic.Int64
		c := memoryGRPC(t, nil, server, func(context.Context, *pb.SimpleRequest) error { served.Add(1); return nil },
			grpc.WithDefaultServiceConfig(config))
		began := time.Now()
		for range 2 {
			_, err := c.UnaryCall(t.Context(), new(pb.SimpleRequest))
			equal(t, "error", err, nil)
		}
		equal(t, "served", served.Load(), 2)
		equal(t, "the wait", time.Since(began).Round(time.Second), time.Hour)
		equal(t, "refused", onlyRoute(t, server).Rejects[policy.RateLimited], 1)
	})
}
