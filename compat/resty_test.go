package compat

import (
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/go-resty/resty/v2"

	"github.com/spillway/spillway/policy"
)

func TestResty(t *testing.T) {
	var calls atomic.Int64
	server := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Content-Type", "application/json")
		if calls.Add(1) == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_, _ = w.Write(body)
	}))
	engine := newEngine(t, `outbound: {rules: [{http: 127.0.0.1/pinned, breaker: {force: open}}]}`)
	client := resty.NewWithClient(protectedClient(engine, server)).SetBaseURL(server.URL)
	type order struct{ Item string }

	var echoed order
	response, err := client.R().SetBody(order{"teapot"}).SetResult(&echoed).Put("/orders/1")
	check(t, err)
	if response.StatusCode() != http.StatusOK || echoed.Item != "teapot" || calls.Load() != 2 {
		t.Errorf("a PUT got %s and %+v in %d attempts, want a retry with the whole body", response.Status(), echoed, calls.Load())
	}

	calls.Store(0)
	var failed order
	response, err = client.R().SetBody(order{"kettle"}).SetError(&failed).Post("/orders")
	check(t, err)
	if response.StatusCode() != http.StatusServiceUnavailable || failed.Item != "kettle" || calls.Load() != 1 {
		t.Errorf("a POST got %s and %+v in %d attempts, want the one answer intact", response.Status(), failed, calls.Load())
	}

	_, err = client.R().Get("/pinned")
	if rejection, ok := errors.AsType[*policy.Rejection](err); !ok || rejection.Reason != policy.BreakerOpen {
		t.Errorf("got %v, want a rejection", err)
	}
}
