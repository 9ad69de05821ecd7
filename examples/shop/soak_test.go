package main

import (
	"context"
	"database/sql"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"runtime"
	"runtime/pprof"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spillway/spillway/internal/testserver"
	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/sqlmw"
)

var (
	soakFor  = flag.Duration("soak", 10*time.Second, "how long TestSoak makes trouble for")
	soakSeed = flag.Uint64("seed", 1, "the seed of TestSoak's troubles and shoppers")
)

const (
	shoppers = 8
	// leavesEarly marks the requests of shoppers who may not wait for an answer.
	leavesEarly = "leaves-early"
)

// soak is a shop in trouble, and all that was seen of it.
type soak struct {
	*shop
	t       *testing.T
	redis   *testserver.Redis
	engines map[string]*policy.Engine
	front   *httptest.Server

	troubled                     atomic.Bool
	chances, panics              atomic.Int64
	calls, abandoned             atomic.Int64
	reloads, outages, redisKills int

	mu sync.Mutex
	// seen counts the rejections that the storefront's callers were sent, and
	// observed those that either engine told its observers of.
	seen, observed map[policy.Reason]uint64
	// ordersTold were answered with an order, and ordersUntold with nothing.
	ordersTold, ordersUntold int
}

// TestSoak runs the shop through faults, cancellations, panics, reloads and
// Redis kills, and then checks that nothing was lost or left over.
func TestSoak(t *testing.T) {
	s := newSoak(t)
	s.rest()
	goroutines := runtime.NumGoroutine()

	// The first half fills the caches and the status pages' history, which is
	// no leak; the second must add nothing but its orders.
	s.run(*soakFor/2, 0)
	heap, orders := liveHeap(), len(s.orders())
	s.run(*soakFor/2, 1)
	endHeap, endOrders := liveHeap(), len(s.orders())
	const slack, perOrder = 2 << 20, 500
	if grown := endHeap - heap - perOrder*(endOrders-orders); grown > slack {
		t.Errorf("the heap grew by %d KiB, beyond its orders", grown>>10)
	}
	s.checkGoroutines(goroutines)
	rejects := s.checkRejects()
	s.checkOrders()

	t.Logf("seed %d: %d calls, %d abandoned; %d panics, %d reloads, %d network faults, %d Redis kills; %d orders",
		*soakSeed, s.calls.Load(), s.abandoned.Load(), s.panics.Load(), s.reloads, s.outages, s.redisKills, endOrders)
	t.Logf("rejects sent %v, in all %v", s.seen, rejects)
	t.Logf("goroutines %d, then %d; heap %d KiB at half time, then %d KiB", goroutines, runtime.NumGoroutine(), heap>>10, endHeap>>10)
	if s.abandoned.Load() == 0 || s.panics.Load() == 0 || len(s.seen) < 2 || s.ordersTold == 0 {
		t.Error("too little happened for the soak to prove anything")
	}
}

func newSoak(t *testing.T) *soak {
	s := &soak{t: t, redis: testserver.StartRedis(t), seen: map[policy.Reason]uint64{}, observed: map[policy.Reason]uint64{}}
	observer := policy.ObserverFunc(func(_ context.Context, event policy.Event) {
		if event.Kind == policy.EventReject {
			s.count(s.observed, string(event.Reason))
		}
	})
	s.shop = startShop(t, settings{
		redis: s.redis.Client(), finishEvery: 5 * time.Millisecond, options: []policy.Option{policy.WithObserver(observer)},
	})
	s.engines = map[string]*policy.Engine{"storefront.yaml": s.storefront.engine, "catalog.yaml": s.catalog.engine}
	s.catalog.database.Close()
	s.catalog.database = sql.OpenDB(sqlmw.Connector(s.catalog.engine, "db", newDriver(panicky{s, s.network})))
	s.front = httptest.NewServer(http.HandlerFunc(s.serve))
	t.Cleanup(s.front.Close)
	s.reload(func() bool { return false })
	return s
}

func (s *soak) count(counts map[policy.Reason]uint64, reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if reason != "" {
		counts[policy.Reason(reason)]++
	}
}

// serve makes the storefront's handlers panic now and then, and notes the
// rejections that a shopper may leave too early to see.
func (s *soak) serve(w http.ResponseWriter, r *http.Request) {
	s.storefront.handler.ServeHTTP(panickyWriter{w, s}, r)
	reason := w.Header().Get("X-Reject-Reason")
	// A shopper who leaves the queue for a limit has cancelled. The answer
	// written after them reaches nobody, and is not a rejection.
	leftQueue := reason == string(policy.DeadlineTooShort) && r.Context().Err() != nil
	if r.URL.Query().Has(leavesEarly) && !leftQueue {
		s.count(s.seen, reason)
	}
}

// panickyWriter may panic as a handler begins a successful answer.
type panickyWriter struct {
	http.ResponseWriter
	soak *soak
}

func (w panickyWriter) WriteHeader(status int) {
	if status < http.StatusBadRequest {
		w.soak.maybePanic()
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w panickyWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (s *soak) run(length time.Duration, part uint64) {
	ctx, stop := context.WithCancel(s.t.Context())
	var crowd sync.WaitGroup
	defer s.rest()
	defer crowd.Wait()
	defer stop()
	s.troubled.Store(true)
	defer s.troubled.Store(false)
	for i := range uint64(shoppers) {
		random := rand.New(rand.NewPCG(*soakSeed, part<<8|(i+1)))
		crowd.Go(func() {
			for ctx.Err() == nil {
				s.visit(random)
				time.Sleep(time.Duration(random.IntN(60)) * time.Millisecond)
			}
		})
	}
	timed, cancel := context.WithTimeout(ctx, length)
	defer cancel()
	s.makeTrouble(timed, rand.New(rand.NewPCG(*soakSeed, part<<8)))
}

// visit makes one random call.
func (s *soak) visit(random *rand.Rand) {
	s.calls.Add(1)
	product := 1 + random.IntN(50)
	url, body := fmt.Sprintf("%s/products/%d", s.front.URL, product), ""
	switch random.IntN(6) {
	case 0:
		url += "/reviews"
	case 1:
		url, body = s.front.URL+"/orders", fmt.Sprintf(`{"product": "%d"}`, product)
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	patient := random.IntN(5) > 0
	if !patient {
		url += "?" + leavesEarly
		defer time.AfterFunc(time.Duration(random.IntN(30))*time.Millisecond, cancel).Stop()
	}
	got, err := ask(ctx, s.front.Client(), url, body)
	if patient {
		s.count(s.seen, got.header.Get("X-Reject-Reason"))
	} else if err != nil {
		s.abandoned.Add(1)
	}
	if body != "" {
		s.noteOrder(got, err)
	}
}

func (s *soak) noteOrder(got answer, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.ordersUntold++
	} else if got.status < http.StatusBadRequest {
		s.ordersTold++
		if _, kept := s.storefront.orders.find(got.order().ID); !kept || !s.isTrue(got.order()) {
			s.t.Errorf("an order was told %+v", got)
		}
	}
}

func (s *soak) isTrue(o order) bool {
	product, _ := strconv.Atoi(o.Product)
	_, credited := s.credited.Load(o.ID)
	priced := o.Status == confirmed && o.Cents == priceOf(product)
	return (priced || o.Status == received && o.Cents == 0) && (o.PointsPending || priced && credited)
}

// rest waits until the shop has recovered unaided, finished every order and
// got back every permit.
func (s *soak) rest() {
	eventually(s.t, "the shop is well", func() bool {
		page, err := ask(s.t.Context(), s.front.Client(), s.front.URL+"/products/1", "")
		s.count(s.seen, page.header.Get("X-Reject-Reason"))
		return err == nil && page.status == http.StatusOK && page.header.Get("X-Fallback") == "" &&
			s.storefront.engine.Status().Store.Error == ""
	})
	eventually(s.t, "every order is finished", func() bool {
		for _, o := range s.orders() {
			if o.PointsPending {
				return false
			}
		}
		return true
	})
	// With every bulkhead in force again, the status shows them all.
	s.reload(func() bool { return true })
	eventually(s.t, "every permit is back", func() bool {
		for _, route := range s.routes() {
			if route.InFlight != 0 || route.Waiting != 0 || route.Bulkhead != nil && route.Bulkhead.InUse != 0 {
				return false
			}
		}
		return true
	})
	s.reload(func() bool { return false })
	s.front.Client().CloseIdleConnections()
	s.network.CloseIdleConnections()
	time.Sleep(200 * time.Millisecond)
}

func (s *soak) routes() []policy.RouteStatus {
	return append(s.storefront.engine.Status().Routes, s.catalog.engine.Status().Routes...)
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // The second empties the sync.Pools.
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func (s *soak) checkGoroutines(before int) {
	const slack = 3
	for end := time.Now().Add(30 * time.Second); runtime.NumGoroutine() > before+slack; time.Sleep(100 * time.Millisecond) {
		if s.network.CloseIdleConnections(); time.Now().After(end) {
			s.t.Errorf("there were %d goroutines, and there are %d", before, runtime.NumGoroutine())
			_ = pprof.Lookup("goroutine").WriteTo(s.t.Output(), 1) // It only helps to explain.
			return
		}
	}
}

func (s *soak) checkRejects() map[policy.Reason]uint64 {
	atTheDoor, inAll := map[policy.Reason]uint64{}, map[policy.Reason]uint64{}
	for _, route := range s.routes() {
		for reason, n := range route.Rejects {
			if inAll[reason] += n; route.Service == "storefront" && route.Direction == policy.Inbound {
				atTheDoor[reason] += n
			}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !maps.Equal(atTheDoor, s.seen) {
		s.t.Errorf("the storefront counted %v, and sent %v", atTheDoor, s.seen)
	}
	if !maps.Equal(inAll, s.observed) {
		s.t.Errorf("the engines counted %v, and reported %v", inAll, s.observed)
	}
	return inAll
}

func (s *soak) checkOrders() {
	orders := s.orders()
	if len(orders) > s.ordersTold+s.ordersUntold {
		s.t.Errorf("the book has %d orders, so some were told that they had failed: %d were told of, and %d got no answer",
			len(orders), s.ordersTold, s.ordersUntold)
	}
	for _, o := range orders {
		if !s.isTrue(o) {
			s.t.Errorf("the book says %+v", o)
		}
	}
}
