package compat

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/labstack/echo/v5"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

// routers each serve /reports/ID and /users/ID behind Spillway. names are what
// Status then calls those routes.
var routers = map[string]struct {
	build func(engine *policy.Engine, reports, users http.HandlerFunc) http.Handler
	names []string
}{
	"chi": {func(engine *policy.Engine, reports, users http.HandlerFunc) http.Handler {
		router := chi.NewRouter()
		router.Use(httpmw.Middleware(engine))
		router.Get("/reports/{id}", reports)
		router.Route("/users", func(r chi.Router) { r.Get("/{id}", users) })
		return router
	}, []string{"/reports/{id}", "/users/{id}"}},
	"echo": {func(engine *policy.Engine, reports, users http.HandlerFunc) http.Handler {
		router := echo.New()
		router.Use(echo.WrapMiddleware(httpmw.Middleware(engine)))
		router.GET("/reports/:id", echo.WrapHandler(reports))
		router.GET("/users/:id", echo.WrapHandler(users))
		return router
	}, []string{"/reports/:id", "/users/:id"}},
	"echo, from outside": {func(engine *policy.Engine, reports, users http.HandlerFunc) http.Handler {
		router := echo.New()
		router.GET("/reports/:id", echo.WrapHandler(reports))
		router.GET("/users/:id", echo.WrapHandler(users))
		return httpmw.Middleware(engine)(router)
	}, []string{"/reports/:id", "/users/:id"}},
	"gin": {func(engine *policy.Engine, reports, users http.HandlerFunc) http.Handler {
		return httpmw.Middleware(engine)(ginRouter(reports, users))
	}, nil},
	"gin, which passes on its pattern": {func(engine *policy.Engine, reports, users http.HandlerFunc) http.Handler {
		return httpmw.Middleware(engine)(ginRouter(reports, users, func(c *gin.Context) { c.Request.Pattern = c.FullPath() }))
	}, []string{"/reports/:id", "/users/:id"}},
	"a wrapped ServeMux": {func(engine *policy.Engine, reports, users http.HandlerFunc) http.Handler {
		return httpmw.Middleware(engine)(http.HandlerFunc(serveMux(reports, users).ServeHTTP))
	}, []string{"/reports/{id}", "/users/{id}"}},
	"WithRoute": {func(engine *policy.Engine, reports, users http.HandlerFunc) http.Handler {
		mux := serveMux(reports, users)
		return httpmw.Middleware(engine, httpmw.WithRoute(func(r *http.Request) string {
			_, pattern := mux.Handler(r)
			return pattern
		}))(http.MaxBytesHandler(mux, 1<<20))
	}, []string{"/reports/{id}", "/users/{id}"}},
}

func ginRouter(reports, users http.HandlerFunc, middleware ...gin.HandlerFunc) http.Handler {
	router := gin.New()
	router.Use(middleware...)
	router.GET("/reports/:id", gin.WrapF(reports))
	router.GET("/users/:id", gin.WrapF(users))
	return router
}

func serveMux(reports, users http.HandlerFunc) *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("GET /reports/{id}", reports)
	mux.Handle("GET /users/{id}", users)
	return mux
}

// offer sends requests at an even rate for three seconds, and returns how many got 200.
func offer(handler http.Handler, resource string, perSecond int) int {
	var served atomic.Int64
	var calls sync.WaitGroup
	for id := range 3 * perSecond {
		calls.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), 500*time.Millisecond)
			defer cancel()
			w := httptest.NewRecorder()
			handler.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("/%s/%d", resource, 100+id), nil))
			if w.Code == http.StatusOK && ctx.Err() == nil {
				served.Add(1)
			}
		})
		time.Sleep(time.Second / time.Duration(perSecond))
	}
	calls.Wait()
	return int(served.Load())
}

func TestRoutesAreToldApartUnderAnyRouter(t *testing.T) {
	for name, router := range routers {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				pool := make(chan struct{}, 8) // 400 reports a second
				reports := func(http.ResponseWriter, *http.Request) {
					pool <- struct{}{}
					time.Sleep(20 * time.Millisecond)
					<-pool
				}
				// Users would have half of a limit that they shared, which is too little.
				users := func(http.ResponseWriter, *http.Request) { time.Sleep(30 * time.Millisecond) }
				engine := newEngine(t, "{}")
				handler := router.build(engine, reports, users)

				var flood sync.WaitGroup
				flood.Go(func() {
					if served := offer(handler, "reports", 1250); served < 1140 {
						t.Errorf("served %d reports, with room for 1200", served)
					}
				})
				if served := offer(handler, "users", 500); served < 1500 {
					t.Errorf("served %d of 1500 users", served)
				}
				flood.Wait()

				var names []string
				for _, route := range engine.Status().Routes {
					if route.Pattern != "" {
						names = append(names, route.Pattern)
					}
				}
				if slices.Sort(names); !slices.Equal(names, router.names) {
					t.Errorf("the routes are named %q, want %q", names, router.names)
				}
			})
		})
	}
}
