package integration_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"
)

// Headers that are not ours, or no longer are, move no deadline.

func TestEnvoysTimeoutCutsNoEventStreamAndNoCallBelowIt(t *testing.T) {
	virtual(t, httpKinds, func(t *testing.T, k kind) {
		e := engine(t, "{}")
		below := memoryHTTP(t, k, e, nil, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(500 * time.Millisecond)
			_, _ = io.WriteString(w, "data: "+r.Header.Get("X-Request-Timeout-Ms")+"\n\n")
		}))
		c := memoryHTTP(t, k, nil, e, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			for range 3 {
				_, _ = io.WriteString(w, fetch(below, request(r.Context(), http.MethodGet, memoryURL, nil)).body)
				w.(http.Flusher).Flush()
			}
		}))
		a := fetch(c, request(t.Context(), http.MethodGet, memoryURL, nil, "X-Envoy-Expected-Rq-Timeout-Ms", "300"))
		equal(t, "answer", a, answer{status: 200, body: strings.Repeat("data: \n\n", 3)})
	})
}

func TestNoHeaderLiftsADeadlineOnceTheResponseBegins(t *testing.T) {
	virtual(t, httpKinds, func(t *testing.T, k kind) {
		c := memoryHTTP(t, k, nil, engine(t, "{}"), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			before, _ := r.Context().Deadline()
			own, cancel := context.WithTimeout(r.Context(), 300*time.Millisecond)
			defer cancel()
			w.(http.Flusher).Flush()
			<-own.Done()
			after, _ := r.Context().Deadline()
			equal(t, "deadline", after, before)
		}))
		began := time.Now()
		a := fetch(c, request(t.Context(), http.MethodGet, memoryURL, nil, "X-Request-Timeout-Ms", "100", "X-Body-Timeout-Ms", "none"))
		equal(t, "the body is cut", a.err != nil, true)
		equal(t, "time taken", time.Since(began), 100*time.Millisecond)
	})
}
