package integration_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/spillway/spillway/grpcint"
	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

const staleReads = "reads: true, retry: off, fallback: {stale: 1h}"

func TestTheLastGoodAnswerCoversFailuresButNotClientErrors(t *testing.T) {
	each(t, oneShot, func(t *testing.T, k kind) {
		var status atomic.Int64
		e := outbound(t, staleReads+", breaker: {consecutive_failures: 3, open_for: 1m}")
		l := connect(t, k, e, nil, func(s served) answer { return answer{status: int(status.Load()), body: fmt.Sprint(s.n)} })
		step := func(answers int, want answer) {
			t.Helper()
			status.Store(int64(answers))
			a := l.call(t.Context(), "X-Request-Id", fmt.Sprint(rand.Int()))
			if a.status != want.status || a.fallback != want.fallback || a.status == 200 && a.body != want.body {
				t.Errorf("when the dependency answers %d: %+v, want %+v", answers, a, want)
			}
		}
		step(503, answer{status: 503})
		step(200, answer{status: 200, body: "2"})
		step(500, answer{status: 200, body: "2", fallback: "stale"})
		if k == unary { // A bare RESOURCE_EXHAUSTED may be no rate limit.
			step(429, answer{status: 429})
		} else {
			step(429, answer{status: 200, body: "2", fallback: "stale"})
		}
		step(404, answer{status: 404})
		step(500, answer{status: 500})
		step(200, answer{status: 200, body: "7"})
		for range 5 {
			step(503, answer{status: 200, body: "7", fallback: "stale"})
		}
		equal(t, "hidden failures still count", state(t, e), policy.StateOpen)
	})
}

func TestReadsSeenBeforeSurviveADependencyKilledUnderLoad(t *testing.T) {
	each(t, oneShot, func(t *testing.T, k kind) {
		const keys, callers, calls = 50, 8, 500
		e := outbound(t, "reads: true, fallback: {stale: 1h}")
		var load sync.WaitGroup
		var unanswered, stale atomic.Int64
		ctx := t.Context()
		l := connect(t, k, e, nil, func(s served) answer { return answer{status: 200, body: s.header("X-Key")} })
		for key := range keys {
			l.call(ctx, "X-Key", fmt.Sprint(key))
		}
		for range callers {
			load.Go(func() {
				for i := range calls {
					key := fmt.Sprint(i % keys)
					if a := l.call(ctx, "X-Key", key); a.body != key {
						unanswered.Add(1)
					} else if a.fallback != "" {
						stale.Add(1)
					}
				}
			})
		}
		eventually(t, "there is load", func() bool { return l.count() > 2*keys })
		l.kill()
		load.Wait()
		if unanswered.Load() > callers*calls/1000 || stale.Load() == 0 {
			t.Errorf("of %d reads, %d had no answer and %d a stale one", callers*calls, unanswered.Load(), stale.Load())
		}
	})
}

func TestHTTPCachingRules(t *testing.T) {
	const control = "Cache-Control"
	for _, test := range []struct {
		request, response []string
		size              int
		stale             bool
	}{
		{stale: true},
		{size: 1 << 20, stale: true},
		{size: 3 << 20},
		{response: []string{"Set-Cookie", "a=b"}},
		{response: []string{"Vary", "Accept"}, stale: true},
		{response: []string{"Vary", "Accept, *"}},
		{response: []string{"Vary", "X-Request-Id"}},
		{response: []string{control, "max-age=5, No-Store"}},
		{response: []string{control, "private"}},
		{response: []string{control, "no-cache"}},
		{response: []string{control, "must-revalidate"}},
		{response: []string{control, "s-maxage=60"}},
		{response: []string{control, "stale-if-error=60", "Age", "10"}, stale: true},
		{response: []string{control, "stale-if-error=60", "Age", "100"}},
		{response: []string{"Age", "4000"}},
		{request: []string{control, "no-store"}},
		{request: []string{"Cookie", "a=b"}},
		{request: []string{"Authorization", "Bearer x"}},
		{request: []string{"Authorization", "Bearer x"}, response: []string{control, "public"}, stale: true},
	} {
		var hits atomic.Int64
		c, url := httpServer(t, http1, outbound(t, staleReads), nil, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if hits.Add(1) > 1 {
				w.WriteHeader(http.StatusBadGateway)
				return
			}
			for i := 0; i < len(test.response); i += 2 {
				w.Header().Set(test.response[i], test.response[i+1])
			}
			_, _ = io.CopyN(w, zeros{}, int64(test.size+1))
		}))
		equal(t, "bytes", len(fetch(c, request(t.Context(), http.MethodGet, url, nil, test.request...)).body), test.size+1)
		resp, err := c.Do(request(t.Context(), http.MethodGet, url, nil, test.request...))
		if err != nil {
			t.Fatal(err)
		}
		resp.Body.Close()
		equal(t, fmt.Sprintf("%+v: served", test), resp.StatusCode == http.StatusOK, test.stale)
		equal(t, "has an Age", resp.Header.Get("Age") != "", test.stale)
		equal(t, "cookie", resp.Header.Get("Set-Cookie"), "")
	}
}

func TestAWriteDropsTheStoredAnswerAndADecoderNeedNotReachEOF(t *testing.T) {
	var down atomic.Bool
	e := engine(t, "outbound: {rules: [{http: GET /, retry: off, breaker: off, fallback: {stale: 1h}}]}")
	c, url := httpServer(t, http1, e, nil, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if down.Load() && r.Method == http.MethodGet {
			w.WriteHeader(http.StatusBadGateway)
		}
		w.(http.Flusher).Flush()
		_, _ = io.WriteString(w, "{}\n")
	}))
	eventually(t, "an answer that was only decoded is served", func() bool {
		down.Store(false)
		resp, err := c.Get(url)
		if err != nil {
			t.Fatal(err)
		}
		equal(t, "decoding", json.NewDecoder(resp.Body).Decode(new(struct{})), nil)
		resp.Body.Close()
		down.Store(true)
		return fetch(c, request(t.Context(), http.MethodGet, url, nil)).fallback == "stale"
	})
	fetch(c, request(t.Context(), http.MethodDelete, url, nil))
	equal(t, "after a write", fetch(c, request(t.Context(), http.MethodGet, url, nil)).status, 502)
}

func TestStaticAnswers(t *testing.T) {
	const static = `switch: x, fallback: {static: {body: '{"username": "nobody"}'}}`
	each(t, oneShot, func(t *testing.T, k kind) {
		for _, direction := range []string{"inbound", "outbound"} {
			e := engine(t, "{switches: {x: off}, "+direction+": {defaults: {"+static+"}}}")
			l := connect(t, k, e, e, always(200))
			a := l.call(t.Context())
			equal(t, direction+": fallback", a.fallback, "static")
			equal(t, direction+": body", strings.Contains(a.body, "nobody"), true)
			equal(t, direction+": calls served", l.count(), 0)
		}
	})
}

func TestAStaticReplyIsCheckedAgainstItsType(t *testing.T) {
	e := engine(t, "{}")
	grpcint.DialOptions(e)
	rule := "outbound: {rules: [{grpc: grpc.testing.TestService/UnaryCall, fallback: {static: {body: '%s'}}}]}"
	equal(t, "a fitting one", e.Apply(parse(t, fmt.Sprintf(rule, `{"username": "x"}`))), nil)
	err := e.Apply(parse(t, fmt.Sprintf(rule, `{"price": 1}`)))
	if err == nil || !strings.Contains(err.Error(), "grpc.testing.SimpleResponse") || !strings.Contains(err.Error(), "price") {
		t.Errorf("error = %v, want the type and the field", err)
	}
}

func TestDefaultsFromCode(t *testing.T) {
	e := outbound(t, "breaker: {force: open}")
	c := &http.Client{Transport: httpmw.Transport(e, nil, httpmw.WithDefault("default", func(_ *http.Request, cause error) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(string(refusal(cause))))}, nil
	}))}
	a := fetch(c, request(t.Context(), http.MethodGet, "http://"+closedPort(t), nil))
	equal(t, "HTTP", a.fallback+" "+a.body, "static breaker_open")

	body, _ := invoke(t.Context(), unary, new(service).connect(t, e, nil), grpcint.Default(func(_ context.Context, cause error) (proto.Message, error) {
		return &pb.SimpleResponse{Username: string(refusal(cause))}, nil
	}))
	equal(t, "gRPC", body, "breaker_open")
}

func TestACallersCancellationGetsNoFallback(t *testing.T) {
	each(t, oneShot, func(t *testing.T, k kind) {
		ctx, cancel := context.WithCancel(t.Context())
		a := connect(t, k, outbound(t, "fallback: {static: {body: '{}'}}"), nil, func(s served) answer { cancel(); return hang(s) }).call(ctx)
		if !errors.Is(a.err, context.Canceled) && status.Code(a.err) != codes.Canceled {
			t.Errorf("answer = %+v, want the cancellation", a)
		}
	})
}

func TestReadOnlyMode(t *testing.T) {
	e := engine(t, "{read_only: true, inbound: {rules: [{http: POST /search, reads: true}, {grpc: grpc.testing.TestService/UnaryCall, reads: true}]}}")
	c, url := httpServer(t, http1, nil, e, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	for call, want := range map[[2]string]string{{"GET", "/"}: "", {"POST", "/search"}: "", {"POST", "/"}: "read_only", {"PUT", "/"}: "read_only"} {
		equal(t, fmt.Sprint(call), fetch(c, request(t.Context(), call[0], url+call[1], nil)).reason, want)
	}
	equal(t, "a method that reads", connect(t, unary, nil, e, always(200)).call(t.Context()).reason, "")
	equal(t, "any other", connect(t, bidi, nil, e, always(200)).call(t.Context()).reason, "read_only")
}

func TestInjectedFaults(t *testing.T) {
	until := ", until: " + time.Now().Add(time.Hour).Format(time.RFC3339) + "}"
	each(t, kinds, func(t *testing.T, k kind) {
		for fault, fails := range map[string]bool{
			"{status: 503" + until: true, "{drop: true" + until: true, "{delay: 1h" + until: true,
			"{drop: true, until: 2020-01-01T00:00:00Z}": false,
		} {
			e := outbound(t, "retry: off, fault: "+fault)
			l := connect(t, k, e, nil, always(200))
			ctx := t.Context()
			if fails {
				ctx = within(t, 100*time.Millisecond)
			}
			equal(t, fault+": fails", l.call(ctx).status != 200, fails)
			equal(t, fault+": is sent", l.count() == 1, !fails)
		}
	})
}

func TestAPeersDefaultLeavesTheLastGoodAnswer(t *testing.T) {
	each(t, oneShot, func(t *testing.T, k kind) {
		server := inbound(t, "limits: [{rate: 1/h}], fallback: {static: {body: '{}'}}")
		l := connect(t, k, outbound(t, "reads: true, fallback: {stale: 1m}"), server, always(200))
		l.call(t.Context())
		equal(t, "second", l.call(t.Context()).fallback, "static")
		l.kill()
		if a := l.call(t.Context()); a.fallback != "stale" {
			t.Errorf("the last good answer is gone: %v", a.err)
		}
	})
}
