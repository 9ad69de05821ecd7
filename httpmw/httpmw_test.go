package httpmw_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

func newEngine(yaml string) *policy.Engine {
	cfg, err := policy.Parse([]byte(yaml))
	if err != nil {
		log.Fatal(err)
	}
	engine, err := policy.New(cfg)
	if err != nil {
		log.Fatal(err)
	}
	return engine
}

func Example() {
	engine := newEngine(`inbound: {limits: [{rate: 1/m}]}`)
	defer engine.Close()
	server := httptest.NewServer(httpmw.Middleware(engine)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
	defer server.Close()

	client := &http.Client{Transport: httpmw.Transport(engine, nil)}
	for range 2 {
		resp, err := client.Get(server.URL)
		if err != nil {
			log.Fatal(err)
		}
		resp.Body.Close()
		fmt.Println(resp.Status)
	}
	// Output:
	// 200 OK
	// 429 Too Many Requests
}

func TestItLinksNoGRPCProtobufOrOTel(t *testing.T) {
	deps, err := exec.Command("go", "list", "-deps", ".").Output()
	if err != nil || !strings.Contains(string(deps), "spillway/policy") {
		t.Fatal(string(deps), err)
	}
	for _, heavy := range []string{"grpc", "protobuf", "opentelemetry", "redis", "etcd", "vegeta", "kong", "gonum"} {
		if strings.Contains(string(deps), heavy) {
			t.Errorf("httpmw links %s", heavy)
		}
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// trickle gives a byte a minute, for as many minutes as it has left.
type trickle struct {
	ctx  context.Context
	left int
}

func (t *trickle) Read([]byte) (int, error) {
	if t.left--; t.left < 0 {
		return 0, io.EOF
	}
	time.Sleep(time.Minute)
	return 1, t.ctx.Err()
}

func TestTheDefaultTimeoutCoversOnlyTheWaitForHeaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		engine := newEngine("{}")
		defer engine.Close()
		client := &http.Client{Transport: httpmw.Transport(engine, roundTripper(func(r *http.Request) (*http.Response, error) {
			_, _ = io.Copy(io.Discard, r.Body)
			if r.URL.Path == "/hang" || r.Context().Err() != nil {
				<-r.Context().Done()
				return nil, r.Context().Err()
			}
			return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(&trickle{r.Context(), 5})}, nil
		}))}

		resp, err := client.Post("http://peer.test/", "", &trickle{t.Context(), 5})
		if err != nil {
			t.Fatal("a slow upload was cut:", err)
		}
		if n, err := io.Copy(io.Discard, resp.Body); n != 5 || err != nil {
			t.Error("a slow download was cut:", n, err)
		}

		began := time.Now()
		_, err = client.Post("http://peer.test/hang", "", &trickle{t.Context(), 5})
		if took := time.Since(began); !errors.Is(err, context.DeadlineExceeded) || took != 5*time.Minute+10*time.Minute {
			t.Errorf("a hung call ended after %v with %v", took, err)
		}
	})
}

func TestOnlyOverloadFeedsTheThrottle(t *testing.T) {
	for reason, throttles := range map[string]bool{"overloaded": true, "rate_limited": false, "": false} {
		synctest.Test(t, func(t *testing.T) {
			engine := newEngine("outbound: {defaults: {retry: off}}")
			defer engine.Close()
			client := &http.Client{Transport: httpmw.Transport(engine, roundTripper(func(*http.Request) (*http.Response, error) {
				return &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"X-Reject-Reason": {reason}}}, nil
			}))}
			for range 1000 {
				_, _ = client.Get("http://peer.test/")
				time.Sleep(time.Millisecond)
			}
			if dropped := engine.Status().Routes[0].Rejects[policy.Throttled]; throttles && dropped < 700 || !throttles && dropped > 0 {
				t.Errorf("%q: dropped %d of 1,000", reason, dropped)
			}
		})
	}
}

// No header can lengthen the rule's timeout, or make a refusal of any other kind.
func FuzzTimeoutHeaders(f *testing.F) {
	for _, seed := range []string{"", "0", "100", "5S", "99999999H", "-1", "1n", "18446744073709551616"} {
		f.Add(seed)
	}
	engine := newEngine("inbound: {defaults: {timeout: 1m, shed: off}}")
	f.Cleanup(func() { engine.Close() })
	f.Fuzz(func(t *testing.T, value string) {
		handler := httpmw.Middleware(engine)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if deadline, ok := r.Context().Deadline(); !ok || time.Until(deadline) > time.Minute {
				t.Errorf("%q gives the deadline %v", value, deadline)
			}
		}))
		for _, name := range []string{"X-Request-Timeout-Ms", "Grpc-Timeout", "Connect-Timeout-Ms", "X-Envoy-Expected-Rq-Timeout-Ms"} {
			w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
			r.Header.Set(name, value)
			if handler.ServeHTTP(w, r); w.Code != http.StatusOK && w.Code != http.StatusGatewayTimeout {
				t.Errorf("%s: %q gives %d", name, value, w.Code)
			}
		}
	})
}

func TestAWaveOfErrorsIsNotOverload(t *testing.T) {
	for _, status := range []int{http.StatusUnauthorized, http.StatusInternalServerError, http.StatusGatewayTimeout} {
		synctest.Test(t, func(t *testing.T) {
			engine, err := policy.New(policy.Config{})
			if err != nil {
				t.Fatal(err)
			}
			defer engine.Close()
			began := time.Now()
			handler := httpmw.Middleware(engine)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				if time.Sleep(100 * time.Millisecond); time.Since(began) > 5*time.Second {
					w.WriteHeader(status)
				}
			}))
			if got := offer(t, handler, 3000); got[http.StatusOK]+got[status] != 3000 {
				t.Errorf("the answers were %v", got)
			}
		})
	}
}

func TestQueueingForALimitLeavesTheHandlerItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg, _ := policy.Parse([]byte("inbound: {defaults: {timeout: 500ms, limits: [{rate: 100/s, burst: 10, max_wait: 1s}]}}"))
		engine, err := policy.New(cfg)
		if err != nil {
			t.Fatal(err)
		}
		defer engine.Close()
		handler := httpmw.Middleware(engine)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(50 * time.Millisecond) }))
		if got := offer(t, handler, 2000); got[http.StatusOK] < 1000 || got[http.StatusOK]+got[http.StatusTooManyRequests] != 2000 {
			t.Errorf("in 10 s the answers were %v", got)
		}
	})
}

// offer makes 200 calls a second, and counts their statuses.
func offer(t *testing.T, handler http.Handler, n int) map[int]int {
	statuses := map[int]int{}
	var mu sync.Mutex
	var calls sync.WaitGroup
	for range n {
		time.Sleep(5 * time.Millisecond)
		calls.Go(func() {
			w := httptest.NewRecorder()
			handler.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil))
			mu.Lock()
			defer mu.Unlock()
			statuses[w.Code]++
		})
	}
	calls.Wait()
	return statuses
}
