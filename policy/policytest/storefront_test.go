package policytest_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/policy/policytest"
)

// The tests of this file are examples of a program's own.

// storefront is the program. Its price service takes latency to answer.
func storefront(engine *policy.Engine, latency time.Duration) http.Handler {
	lookUp := func(ctx context.Context) (cents int, err error) {
		select {
		case <-time.After(latency):
			return 575, nil
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /products/{id}", func(w http.ResponseWriter, r *http.Request) {
		cents, served, err := policy.DoWith(r.Context(), engine, "prices.get", lookUp, policy.Options[int]{Key: r.PathValue("id")})
		switch {
		case err != nil:
			httpmw.Error(w, err)
		case served.Kind != "":
			fmt.Fprintf(w, "%d cents, %v ago", cents, served.Age)
		default:
			fmt.Fprintf(w, "%d cents", cents)
		}
	})
	return httpmw.Middleware(engine)(mux)
}

func view(handler http.Handler) *httptest.ResponseRecorder {
	page := httptest.NewRecorder()
	handler.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/products/7", nil))
	return page
}

func TestInVirtualTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handler := storefront(policytest.Open(t, "testdata/spillway.yaml"), time.Hour)

		start := time.Now()
		if page := view(handler); page.Code != http.StatusGatewayTimeout || time.Since(start) != 30*time.Second {
			t.Errorf("got %d after %v", page.Code, time.Since(start))
		}
		view(handler)
		if page := view(handler); page.Code != http.StatusTooManyRequests {
			t.Errorf("the third view got %d", page.Code)
		}
	})
}

func TestAForcedRejection(t *testing.T) {
	engine := policytest.Open(t, "testdata/spillway.yaml")
	policytest.RejectInbound(t, engine, "pages", policy.RateLimited)

	page := view(storefront(engine, 0))
	if page.Code != http.StatusTooManyRequests || page.Header().Get("Retry-After") != "1" {
		t.Errorf("got %d %v", page.Code, page.Header())
	}
}

func TestAForcedFallback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		engine := policytest.Open(t, "testdata/spillway.yaml")
		handler := storefront(engine, 0)
		view(handler)
		time.Sleep(time.Minute)
		policytest.RejectOutbound(t, engine, "prices", policy.BreakerOpen)

		if got := view(handler).Body.String(); got != "575 cents, 1m0s ago" {
			t.Errorf("got %q", got)
		}
	})
}
