//go:build unix

package main

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"

	"github.com/spillway/spillway/adapter"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/redisx"
)

// limit is count per period, with a burst of count.
type limit struct {
	count int
	per   time.Duration
}

// instance is one process of a service, with a Redis client of its own.
type instance struct {
	// allow is false for a call that was refused, or met an error.
	allow func(key string) bool
	// onRedis reports whether decisions come from Redis.
	onRedis func() bool
	close   func()
}

type contender struct {
	name  string
	start func(*redis.Client, limit) instance
}

var (
	bucket     = contender{"spillway", spillway(inbound, policy.TokenBucket)}
	do         = contender{"spillway Do", spillway(outbound, policy.TokenBucket)}
	window     = contender{"spillway window", spillway(inbound, policy.SlidingWindow)}
	peer       = contender{"redis_rate", redisRate}
	contenders = []contender{bucket, window, peer}
)

// fleet starts n instances on an empty Redis.
func (c contender) fleet(s *server, n int, l limit) (instances []instance, stop func()) {
	s.flush()
	var clients []*redis.Client
	for i := range n {
		clients = append(clients, s.client())
		instances = append(instances, c.start(clients[i], l))
	}
	return instances, func() {
		for i := range n {
			instances[i].close()
			check(clients[i].Close())
		}
	}
}

type userKey struct{}

// direction is a way through the engine: a policy with a gap for the limit, and
// a call that it governs.
type direction struct {
	policy string
	call   func(context.Context, *policy.Engine) bool
}

var (
	// inbound is what a server's middleware runs, less the shedder, which would
	// refuse calls for reasons of its own.
	inbound = direction{
		"inbound: {rules: [{grpc: shop.Catalog/Get, shed: off, limits: [%s]}]}",
		func(ctx context.Context, engine *policy.Engine) bool {
			_, admission, _ := adapter.Admit(ctx, engine, &adapter.Call{Protocol: policy.GRPC, Method: "shop.Catalog/Get"})
			admission.Done(classify.Result{})
			return admission != nil
		},
	}
	// outbound also pays for the default deadline, retry budget and breaker.
	outbound = direction{
		"outbound: {rules: [{func: call, limits: [%s]}]}",
		func(ctx context.Context, engine *policy.Engine) bool {
			_, err := policy.Do(ctx, engine, "call", func(context.Context) (struct{}, error) { return struct{}{}, nil })
			return err == nil
		},
	}
)

func spillway(d direction, algorithm policy.Algorithm) func(*redis.Client, limit) instance {
	return func(client *redis.Client, l limit) instance {
		text := fmt.Sprintf(`{rate: %d/%s, algorithm: %s, per: "key:user", scope: cluster}`,
			l.count, map[time.Duration]string{time.Second: "s", time.Minute: "m"}[l.per], algorithm)
		store := redisx.NewStore(client)
		engine := must(policy.New(must(policy.Parse(fmt.Appendf([]byte("service: bench\n"), d.policy, text))),
			policy.WithStore(store), policy.WithLogger(slog.New(slog.DiscardHandler)),
			policy.WithKey("user", func(ctx context.Context, _ policy.Call) string { return ctx.Value(userKey{}).(string) })))
		return instance{
			allow:   func(key string) bool { return d.call(context.WithValue(context.Background(), userKey{}, key), engine) },
			onRedis: func() bool { return store.Health().Err == nil },
			close:   func() { check(engine.Close()) },
		}
	}
}

func redisRate(client *redis.Client, l limit) instance {
	limiter, rate := redis_rate.NewLimiter(client), redis_rate.Limit{Rate: l.count, Burst: l.count, Period: l.per}
	return instance{
		allow: func(key string) bool {
			result, err := limiter.Allow(context.Background(), key, rate)
			return err == nil && result.Allowed > 0
		},
		onRedis: func() bool { return client.Ping(context.Background()).Err() == nil },
		close:   func() {},
	}
}
