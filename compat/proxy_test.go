package compat

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

// gateway is a reverse proxy with Spillway on both of its sides.
func gateway(t *testing.T, engine *policy.Engine, backend *httptest.Server) http.Handler {
	t.Helper()
	target, err := url.Parse(backend.URL)
	check(t, err)
	return httpmw.Middleware(engine)(&httputil.ReverseProxy{
		Rewrite:      func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport:    httpmw.Transport(engine, backend.Client().Transport),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { httpmw.Error(w, err) },
		ErrorLog:     slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
	})
}

func TestReverseProxy(t *testing.T) {
	eachProtocol(t, func(t *testing.T, start func(http.Handler) *httptest.Server) {
		var calls atomic.Int64
		mux := http.NewServeMux()
		mux.HandleFunc("/flaky", func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			if calls.Add(1) == 1 {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
			fmt.Fprintf(w, "got %q", body)
		})
		mux.HandleFunc("/trailer", func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusEarlyHints)
			w.Header().Set("Trailer", "Checksum")
			w.WriteHeader(http.StatusCreated)
			fmt.Fprint(w, "body")
			w.Header().Set("Checksum", "1234")
		})
		mux.HandleFunc("/timeout", func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, strings.Join(r.Header.Values("X-Request-Timeout-Ms"), ","), "ms")
		})
		mux.HandleFunc("/broken", func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, "half")
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		})
		engine := newEngine(t, `outbound: {rules: [{http: 127.0.0.1/pinned, breaker: {force: open}}]}`)
		front := start(gateway(t, engine, start(mux)))
		send := func(method, path, body string, header http.Header) (answer, error) {
			request, err := http.NewRequest(method, front.URL+path, strings.NewReader(body))
			check(t, err)
			request.Header = header
			return do(front.Client(), request)
		}

		get(t, front.Client(), front.URL+"/flaky").want(t, http.StatusOK, `got ""`)

		// A proxied body can be read only once, so even a PUT gets one attempt.
		calls.Store(0)
		got, err := send(http.MethodPut, "/flaky", "teapot", nil)
		check(t, err)
		got.want(t, http.StatusServiceUnavailable, `got "teapot"`)

		got = get(t, front.Client(), front.URL+"/trailer")
		got.want(t, http.StatusCreated, "body")
		if got.Trailer.Get("Checksum") != "1234" {
			t.Errorf("the trailers are %v", got.Trailer)
		}

		got, err = send(http.MethodGet, "/timeout", "", http.Header{"X-Request-Timeout-Ms": {"60000"}})
		check(t, err)
		if left, err := time.ParseDuration(got.text); err != nil || left >= time.Minute || left < 30*time.Second {
			t.Errorf("the backend was told %s, want one value under the caller's minute", got.text)
		}

		got = get(t, front.Client(), front.URL+"/pinned")
		if got.StatusCode != http.StatusServiceUnavailable || got.Header.Get("X-Should-Retry") != "false" {
			t.Errorf("an open breaker gave %s %v", got.Status, got.Header)
		}

		if got, err := send(http.MethodGet, "/broken", "", nil); err == nil {
			t.Errorf("a body that broke off arrived as whole: %q", got.text)
		}
	})
}
