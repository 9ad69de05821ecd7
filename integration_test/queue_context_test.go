package integration_test

import (
	"context"
	"net/http"
	"testing"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

type tokenKey struct{}

// tokenFromContext signs requests below Spillway, and is always turned away.
type tokenFromContext struct{}

func (tokenFromContext) RoundTrip(r *http.Request) (*http.Response, error) {
	_ = r.Context().Value(tokenKey{})
	return &http.Response{StatusCode: http.StatusServiceUnavailable, Header: http.Header{}, Body: http.NoBody, Request: r}, nil
}

func TestAWriteWhoseUserIsInItsContextIsNotQueued(t *testing.T) {
	ann := context.WithValue(t.Context(), tokenKey{}, "ann")
	for _, test := range []struct {
		name, drop string
		ctx        context.Context
		queued     bool
	}{
		{"a user's call", "", ann, false},
		{"the service's own", "", t.Context(), true},
		{"with the context dropped", "context", ann, true},
	} {
		e := outbound(t, "retry: off, limits: {rate: 1/h}, fallback: {queue: {drop: ["+test.drop+"]}}", policy.WithSpool(new(lastQueued)))
		c := &http.Client{Transport: httpmw.Transport(e, tokenFromContext{})}
		for _, how := range []string{"that failed", "that was never sent"} {
			got := fetch(c, request(test.ctx, http.MethodDelete, "http://users.test/me/address", nil))
			equal(t, test.name+", "+how+", is queued", got.status == http.StatusAccepted, test.queued)
		}
	}
}

func TestNoWriteIsQueuedUntilTheCodeBelowHasShownWhatItReads(t *testing.T) {
	ann := context.WithValue(t.Context(), tokenKey{}, "ann")
	for name, test := range map[string]struct {
		below  http.RoundTripper
		drop   string
		queued bool
	}{
		"a transport of the program's": {tokenFromContext{}, "", false},
		"with the context dropped":     {tokenFromContext{}, "context", true},
		"net/http alone":               {new(http.Transport), "", true},
	} {
		e := outbound(t, "breaker: {force: open}, fallback: {queue: {drop: ["+test.drop+"]}}", policy.WithSpool(new(lastQueued)))
		got := fetch(&http.Client{Transport: httpmw.Transport(e, test.below)}, request(ann, http.MethodDelete, "http://users.test/me/address", nil))
		equal(t, name+": queued", got.status == http.StatusAccepted, test.queued)
	}
}
