//go:build unix

package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/redisx"
)

const (
	pipelineLength = 1000
	// hookRounds of hookRound each, taken in turns, even out what else the machine does.
	hookRounds = 41
	hookRound  = 40 * time.Millisecond
)

// hook times a client with redisx.Hook beside the same client without it.
func hook(s *server) {
	ctx := context.Background()
	check(s.admin.Set(ctx, "key", "value", 0).Err())
	for _, setUp := range []struct {
		name, policy   string
		contextTimeout bool
	}{
		{"default client, no timeout", "{}", false},
		{"default client, timeout: 1s", "outbound: {defaults: {timeout: 1s}}", false},
		{"ContextTimeoutEnabled, timeout: 1s", "outbound: {defaults: {timeout: 1s}}", true},
	} {
		engine := must(policy.New(must(policy.Parse([]byte(setUp.policy)))))
		bare := redis.NewClient(&redis.Options{Addr: s.addr, ContextTimeoutEnabled: setUp.contextTimeout})
		hooked := redis.NewClient(&redis.Options{Addr: s.addr, ContextTimeoutEnabled: setUp.contextTimeout})
		hooked.AddHook(redisx.Hook(engine, "cache", redisx.WithClient(hooked)))
		fmt.Println(setUp.name)
		sideBySide("one GET", bare, hooked, func(c *redis.Client) { check(c.Get(ctx, "key").Err()) })
		sideBySide("a pipeline of 1,000", bare, hooked, func(c *redis.Client) {
			pipe := c.Pipeline()
			for range pipelineLength {
				pipe.Get(ctx, "key")
			}
			must(pipe.Exec(ctx))
		})
		check(bare.Close())
		check(hooked.Close())
		check(engine.Close())
	}
}

// sideBySide prints the median of each client's rounds, and of their ratios.
func sideBySide(name string, bare, hooked *redis.Client, call func(*redis.Client)) {
	round := func(c *redis.Client) (micros float64) {
		calls, start := 0, time.Now()
		for ; time.Since(start) < hookRound; calls++ {
			call(c)
		}
		return float64(time.Since(start).Microseconds()) / float64(calls)
	}
	var without, with, ratios []float64
	for i := range hookRounds {
		without, with = append(without, round(bare)), append(with, round(hooked))
		ratios = append(ratios, with[i]/without[i])
	}
	median := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
	fmt.Printf("  %-20s bare %7.1f µs, hooked %7.1f µs, %+.1f%%\n", name, median(without), median(with), 100*(median(ratios)-1))
}
