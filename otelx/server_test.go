package otelx_test

import (
	"net/http"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

func server(span sdktrace.ReadOnlySpan) (found [2]string) {
	set := attribute.NewSet(span.Attributes()...)
	for i, key := range []attribute.Key{"server.address", "server.port"} {
		if value, ok := set.Value(key); ok {
			found[i] = value.String()
		}
	}
	return found
}

func TestTheServerOfAGRPCTarget(t *testing.T) {
	r := newRig(t, sdktrace.AlwaysSample(), `{}`)
	for target, want := range map[string][2]string{
		"dns:///localhost":              {"localhost", "443"},
		"dns://ns.test:53/shop.test:90": {"shop.test", "90"},
		"dns:shop.test:90":              {"shop.test", "90"},
		"passthrough:///[::1]:90":       {"::1", "90"},
		"shop.test:90":                  {"shop.test", "90"},
		"unix:///run/shop.sock":         {"/run/shop.sock"},
		"unix:shop.sock":                {"shop.sock"},
		"zk://keeper.test:2181/shop":    {"zk://keeper.test:2181/shop"},
		"xds:///shop:90":                {"xds:///shop:90"},
		"_OTHER":                        {},
	} {
		r.observer.Observe(t.Context(), policy.Event{Kind: policy.EventReject, Route: &policy.Route{Protocol: policy.GRPC, Target: target}})
		if got := server(r.span("spillway.reject", "spillway.target="+target)); got != want {
			t.Errorf("%s: got %q, want %q", target, got, want)
		}
	}
}

func TestARefusedRequestHasItsServerAndItsErrorType(t *testing.T) {
	r := newRig(t, sdktrace.AlwaysSample(), `outbound: {defaults: {breaker: {force: open}}}`)
	transport := httpmw.Transport(r.engine, http.NewFileTransport(http.Dir(t.TempDir())))
	for url, want := range map[string][2]string{
		"https://shop.test/": {"shop.test", "443"}, "http://shop.test/": {"shop.test", "80"},
		"https://shop.test:90/": {"shop.test", "90"}, "http://[::1]/": {"::1", "80"},
	} {
		r.exported.Reset()
		if _, err := transport.RoundTrip(must(http.NewRequest(http.MethodGet, url, nil))); err == nil { //nolint:bodyclose // There is none.
			t.Fatal("it was sent")
		}
		if got := server(r.span("spillway.reject", "error.type=breaker_open")); got != want {
			t.Errorf("%s: got %q, want %q", url, got, want)
		}
	}
}
