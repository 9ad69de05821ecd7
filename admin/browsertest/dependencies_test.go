package browsertest

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/internal/testserver"
	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/redisx"
)

// replica is a server that a test can break.
type replica struct {
	addr   string
	broken atomic.Bool
}

func startReplica(t *testing.T) *replica {
	r := new(replica)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if r.broken.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	t.Cleanup(server.Close)
	r.addr = server.Listener.Addr().String()
	return r
}

// sender returns a function that sends a few requests through the engine.
func (s *service) sender(method, url string) func() {
	base := new(http.Transport)
	s.Cleanup(base.CloseIdleConnections)
	client := &http.Client{Transport: httpmw.Transport(s.engine, base)}
	return func() {
		for range 10 {
			if response, err := client.Do(must(http.NewRequest(method, url, nil))); err == nil {
				response.Body.Close()
			}
		}
	}
}

func TestEjectionsAndFailoverAreShown(t *testing.T) {
	a, b, c, standby := startReplica(t), startReplica(t), startReplica(t), startReplica(t)
	s := serve(t, fmt.Sprintf(`outbound: {rules: [{name: prices, http: "%s/", replicas: [%[1]q, %q, %q], failover: ["http://%s"]}]}`, a.addr, b.addr, c.addr, standby.addr))
	traffic := s.sender(http.MethodGet, "http://"+a.addr+"/")
	s.awaitDuring(traffic, "#replicas .card", c.addr)

	b.broken.Store(true)
	s.awaitDuring(traffic, "#findings", "has 1 of 3 replicas out of service")
	s.awaitDuring(traffic, "#replicas tr:nth-child(2)", b.addr+"\tejected")

	a.broken.Store(true)
	c.broken.Store(true)
	s.awaitDuring(traffic, "#findings", a.addr+" has failed over to "+standby.addr)

	for _, r := range []*replica{a, b, c} {
		r.broken.Store(false)
	}
	s.until("the replicas to return", func() bool {
		traffic()
		return !strings.Contains(s.text("#findings")+s.text("#replicas"), "ejected") && !strings.Contains(s.text("#findings"), "failed over")
	})
}

func TestWhyWritesAreNotQueuedIsShown(t *testing.T) {
	redis, orders := testserver.StartRedis(t), startReplica(t)
	orders.broken.Store(true)
	s := serve(t, `{service: shop, outbound: {defaults: {breaker: {force: open}, fallback: {queue: {order: off}}}}}`,
		policy.WithSpool(redisx.NewSpool(redis.Client(), redisx.WithVolatile())))
	s.awaitDuring(s.sender(http.MethodPut, "http://"+orders.addr+"/?access_token=hush"), "#findings", `"access_token"`)
	if got := s.text("body"); !strings.Contains(got, "has failed writes that are not queued") || strings.Contains(got, "hush") {
		t.Errorf("the page says:\n%s", got)
	}
	redis.Stop()
	s.await("#findings", "takes no calls")
}

func TestTheFairQueueShowsWhoWaits(t *testing.T) {
	s := serve(t, `{}`)
	var worker sync.Mutex
	handler := httpmw.Middleware(s.engine)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		worker.Lock()
		defer worker.Unlock()
		time.Sleep(10 * time.Millisecond)
	}))
	var clients sync.WaitGroup
	s.Cleanup(clients.Wait)
	for i := range 100 {
		clients.Go(func() {
			request := httptest.NewRequest(http.MethodGet, "/", nil)
			request.RemoteAddr = fmt.Sprintf("192.0.2.%d:1", 1+i/90)
			for s.Context().Err() == nil {
				handler.ServeHTTP(httptest.NewRecorder(), request)
				time.Sleep(10 * time.Millisecond)
			}
		})
	}
	s.await(`[data-key="Load shedding"]`, "waiting")
	s.await(`[data-key="fair queue"] tr:nth-child(2)`, "192.0.2.1")
	s.await(".group table", "concurrency limit")
}
