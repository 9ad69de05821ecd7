package redisx_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/redisx"
)

// With no Redis to be had, each of the two instances keeps to half of the rate.
func ExampleNewStore() {
	client := redis.NewClient(&redis.Options{Network: "unix", Addr: "testdata/no-redis.sock"})
	defer client.Close()
	cfg, err := policy.Parse([]byte(`
service: storefront
cluster: {instances: 2}
outbound:
  rules:
    - func: partner
      limits: [{rate: 4/h, scope: cluster}]
`))
	if err != nil {
		log.Fatal(err)
	}
	engine, err := policy.New(cfg, policy.WithStore(redisx.NewStore(client)), policy.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		log.Fatal(err)
	}
	defer engine.Close()

	for range 3 {
		_, err := policy.Do(context.Background(), engine, "partner", func(context.Context) (int, error) { return 1, nil })
		fmt.Println("refused:", errors.Is(err, policy.ErrRejected))
	}
	// Output:
	// refused: false
	// refused: false
	// refused: true
}

func ExampleSpool_Work() {
	client := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	defer client.Close()
	spool := redisx.NewSpool(client)
	engine, err := policy.Open("spillway.yaml", policy.WithSpool(spool))
	if err != nil {
		log.Fatal(err)
	}
	defer engine.Close()

	ctx, stop := context.WithTimeout(context.Background(), time.Hour)
	defer stop()
	loyalty := &http.Client{Transport: httpmw.Transport(engine, nil)}
	spool.Work(ctx, "orders", "points", httpmw.Replayer(loyalty))
}

func ExampleHook() {
	engine, err := policy.Open("spillway.yaml")
	if err != nil {
		log.Fatal(err)
	}
	defer engine.Close()
	client := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	defer client.Close()
	client.AddHook(redisx.Hook(engine, "cache"))

	greeting, err := client.Get(context.Background(), "greeting").Result()
	if errors.Is(err, redis.Nil) || errors.Is(err, policy.ErrRejected) {
		greeting = "hello"
	}
	fmt.Println(greeting)
}
