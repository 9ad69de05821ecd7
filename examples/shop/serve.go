package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"
)

const serving = `The shop is open, and a few shoppers are browsing. Ctrl-C closes it.

  Status pages   %[2]s/storefront/
                 %[2]s/catalog/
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
	for ticks := time.Tick(100 * time.Millisecond); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		shoppers.Go(func() {
			// A failure shows on the status page.
			_, _ = fetchJSON(ctx, client, http.MethodGet, fmt.Sprintf("%s/products/%d", storefront, 1+rand.IntN(20)), new(any))
		})
	}
}
