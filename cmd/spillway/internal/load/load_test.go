package load_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/spillway/spillway/cmd/spillway/internal/load"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func dial(t *testing.T, target load.Target) *load.Generator {
	t.Helper()
	generator, err := load.Dial(t.Context(), target)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(generator.Close)
	return generator
}

func TestHTTPOutcomes(t *testing.T) {
	mux := http.NewServeMux()
	answer := func(path string, status int, header ...string) {
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
			for _, name := range header {
				w.Header().Set(name, "/broken")
			}
			w.WriteHeader(status)
		})
	}
	answer("/good", 201)
	answer("/moved", 302, "Location")
	answer("/unchanged", 304)
	answer("/stale", 200, "X-Fallback")
	answer("/limited", 429, "Retry-After")
	answer("/shed", 503, "X-Reject-Reason")
	answer("/broken", 503, "X-Fallback")
	mux.HandleFunc("/cut", func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "9") })
	server := httptest.NewServer(mux)
	defer server.Close()

	for path, want := range map[string]load.Outcome{
		"/good": load.Good, "/moved": load.Failed, "/unchanged": load.Good, "/stale": load.Fallback, "/limited": load.Refused,
		"/shed": load.Refused, "/broken": load.Failed, "/absent": load.Failed, "/cut": load.Failed,
	} {
		got, _ := dial(t, load.Target{URL: server.URL + path, Timeout: time.Minute}).Once(t.Context())
		if got.Outcome != want || got.RetryAfter != (path == "/limited") {
			t.Errorf("%s: got %+v", path, got)
		}
	}
}

func TestCallsLeaveThoughNoneIsAnswered(t *testing.T) {
	var mu sync.Mutex
	seen := map[string]int{}
	all := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mu.Lock()
		call := r.Method + r.URL.Path + " " + string(body) + " " + r.Header.Get("X-User")
		if seen[call]++; call == "POST/items/3 item 3 a" && seen[call] == 20 {
			close(all)
		}
		mu.Unlock()
		<-r.Context().Done()
	}))
	defer server.Close()

	ctx, abandon := context.WithCancel(t.Context())
	flow := dial(t, load.Target{
		URL: server.URL + "/items/{n}", Body: "item {n}", Variants: 3, Header: http.Header{"X-User": {"a"}}, Timeout: time.Hour,
	}).Start(ctx, 200)
	<-all
	abandon()
	samples := flow.Wait()
	mu.Lock()
	defer mu.Unlock()
	if len(samples) != 0 || len(seen) != 3 {
		t.Errorf("%d abandoned calls were counted; the server saw %v", len(samples), seen)
	}
}

func TestGRPCBodies(t *testing.T) {
	serve := func(reflects bool) string {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		server, checker := grpc.NewServer(), health.NewServer()
		checker.SetServingStatus("shop1", healthpb.HealthCheckResponse_SERVING)
		healthpb.RegisterHealthServer(server, checker)
		if reflects {
			reflection.Register(server)
		}
		go server.Serve(listener) //nolint:errcheck // It ends with Stop.
		t.Cleanup(server.Stop)
		return "grpc://" + listener.Addr().String() + "/grpc.health.v1.Health/"
	}
	reflecting, silent := serve(true), serve(false)
	protoset := filepath.Join(t.TempDir(), "health.pb")
	data, _ := proto.Marshal(&descriptorpb.FileDescriptorSet{
		File: []*descriptorpb.FileDescriptorProto{protodesc.ToFileDescriptorProto(healthpb.File_grpc_health_v1_health_proto)},
	})
	if err := os.WriteFile(protoset, data, 0o600); err != nil {
		t.Fatal(err)
	}

	for _, c := range []struct {
		target  load.Target
		problem string
	}{
		{load.Target{URL: silent + "Check"}, ""},
		{load.Target{URL: reflecting + "Check", Body: `{"service": "shop{n}"}`, Variants: 1}, ""},
		{load.Target{URL: reflecting + "Check", Body: `{"service": "other"}`}, "status NOT_FOUND"},
		{load.Target{URL: silent + "Check", Body: `{"service": "other"}`, Protoset: protoset}, "status NOT_FOUND"},
	} {
		c.target.Timeout = time.Minute
		if got, _ := dial(t, c.target).Once(t.Context()); got.Problem != c.problem {
			t.Errorf("%+v: got %+v", c.target, got)
		}
	}
	for want, target := range map[string]load.Target{
		"needs server reflection": {URL: silent + "Check", Body: "{}"},
		"no unary method":         {URL: reflecting + "Watch", Body: "{}"},
		`unknown field "servise"`: {URL: reflecting + "Check", Body: `{"servise": ""}`},
	} {
		target.Timeout = time.Minute
		if _, err := load.Dial(t.Context(), target); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
