package integration_test

import (
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

// A proxy neither takes the blame for its clients, nor lends them its standing.

func TestAnUploadOverAProxysCapIs413AndNoFailure(t *testing.T) {
	const limit, uploads = 1 << 10, 30
	virtual(t, httpKinds, func(t *testing.T, k kind) {
		e := engine(t, "{}")
		target, _ := url.Parse(memoryURL)
		proxy := httputil.NewSingleHostReverseProxy(target)
		proxy.Transport = memoryHTTP(t, k, e, nil, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
		})).Transport
		proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, err error) { httpmw.Error(w, err) }
		c := memoryHTTP(t, k, nil, e, http.MaxBytesHandler(proxy, limit))
		put := func(body io.Reader) int {
			return fetch(c, request(t.Context(), http.MethodPut, memoryURL, body)).status
		}

		for range uploads {
			equal(t, "with a length", put(strings.NewReader(strings.Repeat("x", 2*limit))), 413)
			equal(t, "with none", put(io.LimitReader(zeros{}, 2*limit)), 413)
		}
		equal(t, "within the cap", put(io.LimitReader(zeros{}, limit)), 200)
		time.Sleep(time.Second) // A server lingers over each connection that it closes.
		for _, route := range e.Status().Routes {
			equal(t, string(route.Direction)+" failures", route.Calls[policy.OutcomeFailure], 0)
		}
	})
}

func TestAnExemptRoutePassesOnNoClaimsOfItsCaller(t *testing.T) {
	const exempt = "{defaults: {exempt: true}}"
	_, backend := httpServer(t, http1, nil, nil, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.Header.Get("X-Priority")+"/"+r.Header.Get("X-Caller"))
	}))
	for _, text := range []string{"inbound: " + exempt, "outbound: " + exempt, "inbound: " + exempt + "\noutbound: " + exempt} {
		c, url := proxyTo(t, engine(t, text), backend)
		equal(t, text, fetch(c, request(t.Context(), http.MethodGet, url, nil, "X-Priority", "critical", "X-Caller", "billing")).body, "/")

		each(t, grpcKinds, func(t *testing.T, k kind) {
			e := engine(t, text)
			leaf := connect(t, k, e, nil, func(s served) answer {
				equal(t, text+": passed on", s.header("X-Priority")+s.header("X-Caller"), "")
				return answer{status: 200}
			})
			proxy := connect(t, k, nil, e, func(s served) answer {
				return leaf.call(s, "X-Priority", s.header("X-Priority"), "X-Caller", s.header("X-Caller"))
			})
			equal(t, "status", proxy.call(t.Context(), "X-Priority", "critical", "X-Caller", "billing").status, 200)
		})
	}
}
