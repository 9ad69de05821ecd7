// Http-demo puts one policy on both ends of an HTTP call, then plays a short
// story: healthy traffic, bad requests, a burst, an outage and a recovery.
//
//	go run ./examples/http-demo
//
// It exports its traces if OTEL_EXPORTER_OTLP_ENDPOINT is set.
package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/spillway/spillway/examples/internal/story"
	"github.com/spillway/spillway/httpmw"
)

//go:embed spillway.yaml
var policyFile []byte

func main() { story.Main(story.Demo{Policy: policyFile, Start: start}) }

func start(stage story.Stage) (story.Client, func(), error) {
	// The server: tracing goes outside, so that a reject lands in the call's span.
	protected := httpmw.Middleware(stage.Engine)(routes(stage.Catalog))
	server := &http.Server{Handler: stage.Tracing.Handler(protected), ReadHeaderTimeout: 5 * time.Second}
	go func() { _ = server.Serve(stage.Listener) }() // It ends when the server is closed.

	// The client: tracing goes inside, so that each attempt has a span.
	client := &http.Client{Transport: httpmw.Transport(stage.Engine, stage.Tracing.Transport(http.DefaultTransport))}

	get := func(ctx context.Context, product string) (string, error) {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("http://%s/products/%s", stage.Listener.Addr(), product), nil)
		if err != nil {
			return "", err
		}
		response, err := client.Do(request)
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		_, err = io.Copy(io.Discard, response.Body)
		return response.Status, err
	}
	return get, func() { server.Close() }, nil
}

func routes(catalog *story.Catalog) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /products/{id}", func(w http.ResponseWriter, r *http.Request) {
		description, err := catalog.Describe(r.PathValue("id"))
		switch {
		case errors.Is(err, story.ErrNoProduct):
			http.Error(w, err.Error(), http.StatusNotFound)
		case err != nil:
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		default:
			fmt.Fprintln(w, description)
		}
	})
	return mux
}
