package compat

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

const routerPolicy = `
inbound:
  rules:
    - http: GET /api/products/{id}
      timeout: 1m
      limits: [{rate: 1/h, burst: 2, per: "path:id"}]
    - http: GET /api/panic
      bulkhead: {max: 1}
`

func describe(ctx context.Context, id string) string {
	_, hasDeadline := ctx.Deadline()
	return fmt.Sprintf("product %s, deadline %t", id, hasDeadline)
}

func TestChi(t *testing.T) {
	routes := func(r chi.Router) {
		r.Get("/products/{sku}", func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, describe(r.Context(), chi.URLParam(r, "sku")))
		})
		r.Get("/panic", func(http.ResponseWriter, *http.Request) { panic("a handler's bug") })
	}
	recoverer := func(next http.Handler) http.Handler {
		return middleware.RequestLogger(quietChi{})(middleware.Recoverer(next))
	}
	t.Run("on the root router", func(t *testing.T) {
		engine, router := newEngine(t, routerPolicy), chi.NewRouter()
		router.Use(recoverer, httpmw.Middleware(engine), middleware.Compress(5, "text/plain"))
		router.Route("/api", routes)
		checkRouter(t, engine, router)
	})
	t.Run("on a mounted router", func(t *testing.T) {
		engine, router, api := newEngine(t, routerPolicy), chi.NewRouter(), chi.NewRouter()
		api.Use(recoverer, httpmw.Middleware(engine))
		routes(api)
		router.Mount("/api", api)
		checkRouter(t, engine, router)
	})
}

// quietChi is a log for chi that keeps the expected panics off the terminal.
type quietChi struct{}

func (q quietChi) NewLogEntry(*http.Request) middleware.LogEntry { return q }
func (quietChi) Write(int, int, http.Header, time.Duration, any) {}
func (quietChi) Panic(any, []byte)                               {}

func TestGin(t *testing.T) {
	engine, router := newEngine(t, routerPolicy), gin.New()
	router.Use(gin.RecoveryWithWriter(io.Discard))
	router.GET("/api/products/:sku", func(c *gin.Context) {
		c.String(http.StatusOK, describe(c.Request.Context(), c.Param("sku")))
	})
	router.GET("/api/panic", func(*gin.Context) { panic("a handler's bug") })
	checkRouter(t, engine, httpmw.Middleware(engine)(router))
}

// checkRouter checks that the policy's patterns and the router's own both work,
// and that the engine sees the statuses that the router writes.
func checkRouter(t *testing.T, engine *policy.Engine, handler http.Handler) {
	t.Helper()
	server := serve(t, handler)
	call := func(path string) answer { return get(t, server.Client(), server.URL+"/api"+path) }

	call("/products/7").want(t, http.StatusOK, "product 7, deadline true")
	call("/products/7").want(t, http.StatusOK, "product 7, deadline true")
	if got := call("/products/7"); got.StatusCode != http.StatusTooManyRequests || got.Header.Get("Retry-After") == "" {
		t.Errorf("over the limit: %s %v", got.Status, got.Header)
	}
	call("/products/8").want(t, http.StatusOK, "product 8, deadline true")
	for range 2 {
		call("/panic").want(t, http.StatusInternalServerError, "")
		awaitInFlight(t, engine, 0)
	}
	if got := call("/nothing"); got.StatusCode != http.StatusNotFound {
		t.Errorf("an unknown path: %s", got.Status)
	}

	want := map[policy.Outcome]uint64{policy.OutcomeSuccess: 3, policy.OutcomeRejected: 1, policy.OutcomeFailure: 2, policy.OutcomeClientError: 1}
	if got := outcomes(t, engine, policy.Inbound); !maps.Equal(got, want) {
		t.Errorf("counted %v, want %v", got, want)
	}
}
