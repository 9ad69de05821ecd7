// Shop is a small online shop that rehearses its own outages, first with its
// policy off and then with it on, and prints the two side by side.
//
//	go run ./examples/shop          # about a minute
//	go run ./examples/shop -serve   # keeps running, with status pages and metrics
//
// The services are in storefront.go, orders.go and catalog.go. What they do
// when something fails is in the policies folder.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/redis/go-redis/v9"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "shop:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	var (
		keepRunning = flag.Bool("serve", false, "keep the shop running, with its status pages, in place of the drills")
		addr        = flag.String("addr", "127.0.0.1:8080", "with -serve, the storefront's address")
		statusAddr  = flag.String("status", "127.0.0.1:8081", "with -serve, the status pages' address")
		redisAddr   = flag.String("redis", "", "the `host:port` of a Redis, to share the storefront's 5000/s among instances")
		plot        = flag.String("plot", "", "write the drills' timelines to this .svg, .png or .pdf `file`")
	)
	if flag.Parse(); flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q; see -help", flag.Arg(0))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		ctx, stop = signal.NotifyContext(ctx, syscall.SIGHUP)
		defer stop()
	}

	how := settings{log: slog.New(slog.DiscardHandler)}
	if err := how.startTracing(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, how.stopTracing()) }()
	if *redisAddr != "" {
		how.redis = redis.NewClient(&redis.Options{Addr: *redisAddr})
		defer how.redis.Close()
		if err := how.redis.Ping(ctx).Err(); err != nil {
			return fmt.Errorf("-redis: %w", err)
		}
	}
	if *keepRunning {
		how.storefrontAddr, how.statusAddr, how.log = *addr, *statusAddr, slog.Default()
		return serve(ctx, os.Stdout, how)
	}
	return compare(ctx, os.Stdout, how, *plot)
}
