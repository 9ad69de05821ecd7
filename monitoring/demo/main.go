// Command demo runs a shop whose catalog keeps failing, and serves its status
// page and its metrics.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/spillway/spillway/admin"
	"github.com/spillway/spillway/internal/demoshop"
	"github.com/spillway/spillway/otelx"
	"github.com/spillway/spillway/policy"
)

func main() {
	addr := flag.String("listen", "127.0.0.1:9464", "where to serve the status page and /metrics")
	length := flag.Duration("for", 30*time.Minute, "how long to run")
	flag.Parse()
	if err := run(*addr, *length); err != nil {
		log.Fatal(err)
	}
}

func run(addr string, length time.Duration) error {
	exporter, err := prometheus.New()
	if err != nil {
		return err
	}
	cfg, err := policy.Parse([]byte(demoshop.Policy))
	if err != nil {
		return err
	}
	meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter))
	engine, err := policy.New(cfg, policy.WithObserver(otelx.Observer(otelx.WithMeterProvider(meters))))
	if err != nil {
		return err
	}
	defer engine.Close()

	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("/metrics", promhttp.Handler())
	mux.Handle("/", admin.Handler(engine))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	defer server.Close()
	go func() { _ = server.Serve(listener) }() // It returns when the server is closed.
	fmt.Printf("Status page: http://%s/\nMetrics:     http://%[1]s/metrics\n", listener.Addr())
	fmt.Println("The catalog fails for 20 seconds of each minute. Press Ctrl-C to stop.")

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, length)
	defer cancel()
	var shop demoshop.Shop
	go func() {
		for second := 0; ctx.Err() == nil; second++ {
			shop.CatalogDown.Store(second%60 >= 10 && second%60 < 30)
			time.Sleep(time.Second)
		}
	}()
	shop.Run(ctx, engine)
	return nil
}
