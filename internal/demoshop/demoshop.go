// Package demoshop runs a small shop under steady traffic on loopback, to give
// the status page and the dashboard something to show.
package demoshop

import (
	"context"
	_ "embed"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

// Policy is the policy that the shop is written for.
//
//go:embed policy.yaml
var Policy string

// Shop is a storefront that calls a catalog, a price list and a database.
type Shop struct {
	// CatalogDown makes the catalog answer slowly, and with errors.
	CatalogDown atomic.Bool
}

// Run serves the shop under engine, and sends it about 130 requests a second
// until ctx ends.
func (s *Shop) Run(ctx context.Context, engine *policy.Engine) {
	backend := httptest.NewServer(http.HandlerFunc(s.serveBackend))
	defer backend.Close()
	// Every host name leads to the one backend; none is ever looked up.
	toBackend := &http.Transport{MaxIdleConnsPerHost: 50, DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, backend.Listener.Addr().String())
	}}
	defer toBackend.CloseIdleConnections()
	client := &http.Client{Transport: httpmw.Transport(engine, toBackend)}
	front := httptest.NewServer(httpmw.Middleware(engine)(storefront(engine, client)))
	defer front.Close()

	var shoppers sync.WaitGroup
	for path, perSecond := range map[string]int{"/products/": 100, "/search?q=": 20, "/exports?day=": 5} {
		shoppers.Go(func() { visit(ctx, front.Client(), front.URL+path, perSecond) })
	}
	shoppers.Wait()
}

func (s *Shop) serveBackend(w http.ResponseWriter, r *http.Request) {
	time.Sleep(time.Duration((2 + 3*rand.ExpFloat64()) * float64(time.Millisecond)))
	if r.Host == "catalog.internal" && s.CatalogDown.Load() {
		time.Sleep(80 * time.Millisecond)
		http.Error(w, "the catalog is down", http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "{}")
}

func storefront(engine *policy.Engine, client *http.Client) http.Handler {
	answer := func(w http.ResponseWriter, r *http.Request, query string, urls ...string) {
		_, err := policy.Do(r.Context(), engine, query, func(context.Context) (int, error) {
			time.Sleep(time.Millisecond)
			return 1, nil
		})
		for i := 0; err == nil && i < len(urls); i++ {
			err = get(r.Context(), client, urls[i])
		}
		if err != nil {
			httpmw.Error(w, err)
		}
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /products/{id}", func(w http.ResponseWriter, r *http.Request) {
		answer(w, r, "db.stock", "http://prices.internal/prices/"+r.PathValue("id"), "http://catalog.internal/products/"+r.PathValue("id"))
	})
	mux.HandleFunc("GET /search", func(w http.ResponseWriter, r *http.Request) {
		answer(w, r, "db.history", "http://catalog.internal/search?"+r.URL.RawQuery)
	})
	mux.HandleFunc("GET /exports", func(w http.ResponseWriter, r *http.Request) { answer(w, r, "db.orders") })
	return mux
}

// visit asks for url with one of ten numbers after it, at random times.
func visit(ctx context.Context, client *http.Client, url string, perSecond int) {
	var requests sync.WaitGroup
	defer requests.Wait()
	for next := time.Now(); ; {
		next = next.Add(time.Duration(rand.ExpFloat64() * float64(time.Second) / float64(perSecond)))
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Until(next)):
			// What became of the request is for the engine to report.
			requests.Go(func() { _ = get(ctx, client, fmt.Sprint(url, rand.IntN(10))) })
		}
	}
}

func get(ctx context.Context, client *http.Client, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if _, err := io.Copy(io.Discard, response.Body); err != nil || response.StatusCode == http.StatusOK {
		return err
	}
	return fmt.Errorf("%s answered %s", request.URL.Host, response.Status)
}
