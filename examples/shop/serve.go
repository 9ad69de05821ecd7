package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/spillway/spillway/otelx"
	"github.com/spillway/spillway/policy"
)

const serving = `The shop is open, and a few shoppers are browsing. Ctrl-C closes it.

  Status pages   %[2]s/storefront/
                 %[2]s/catalog/
  Metrics        %[2]s/metrics
  A product      curl -i %[1]s/products/7
  Its reviews    curl -i %[1]s/products/7/reviews
  An order       curl -i %[1]s/orders -d '{"product": "7"}'

Edit a policy and it takes effect at once; try "reviews: off":

  %[3]s

Watch the status page during a drill:

  go run ./cmd/spillway drill %[4]s --only "catalog is dead"

`

// serve runs one shop until ctx ends.
func serve(ctx context.Context, w io.Writer, how settings) error {
	exporter, err := prometheus.New()
	if err != nil {
		return err
	}
	meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter))
	how.options = append(how.options, policy.WithObserver(otelx.Observer(otelx.WithMeterProvider(meters))))
	how.metrics = promhttp.Handler()
	s, err := openShop(how)
	if err != nil {
		return err
	}
	defer s.close()
	fmt.Fprintf(w, serving, s.storefrontURL, s.statusURL, s.path("storefront.yaml"), s.path("drills.yaml"))
	browse(ctx, s.storefrontURL)
	return nil
}

// browse gives the status pages something to show.
func browse(ctx context.Context, storefront string) {
	client := &http.Client{Transport: &http.Transport{}}
	defer client.CloseIdleConnections()
	var shoppers sync.WaitGroup
	defer shoppers.Wait()
	for ticks := time.Tick(25 * time.Millisecond); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		url := fmt.Sprintf("%s/products/%d", storefront, 1+rand.IntN(20))
		if rand.IntN(4) == 0 {
			url += "/reviews"
		}
		shoppers.Go(func() {
			// A failure shows on the status page.
			_, _ = fetchJSON(ctx, client, http.MethodGet, url, new(any))
		})
	}
}
