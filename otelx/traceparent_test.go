package otelx_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/spillway/spillway/httpmw"
)

func TestARejectJoinsTheIncomingTraceWhenNoSpanIsActive(t *testing.T) {
	r := newRig(t, sdktrace.AlwaysSample(), `{switches: {a: off}, inbound: {defaults: {switch: a, fallback: {static: {body: hi}}}}}`)
	server := httptest.NewServer(httpmw.Middleware(r.engine)(http.NotFoundHandler()))
	const traceID, spanID = "0102030405060708090a0b0c0d0e0f10", "1112131415161718"
	request := must(http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, nil))
	request.Header.Set("Traceparent", "00-"+traceID+"-"+spanID+"-01")
	must(server.Client().Do(request)).Body.Close()
	server.Close()
	for _, name := range []string{"spillway.reject", "spillway.fallback"} {
		if parent := r.span(name, "spillway.reason=switched_off").Parent(); parent.TraceID().String() != traceID || parent.SpanID().String() != spanID {
			t.Errorf("%s is under %s/%s", name, parent.TraceID(), parent.SpanID())
		}
	}
}
