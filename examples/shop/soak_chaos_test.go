package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spillway/spillway/cmd/spillway/drill"
)

// rewrites are the changes that a reload picks from, as old and new text.
var rewrites = map[string][][2]string{
	"storefront.yaml": {
		{"reviews: on", "reviews: off"},
		{"rate: 500/s", "rate: 30/s"},
		{"rate: 5000/s", "rate: 110/s, burst: 5"},
		{"service: storefront\n", "service: storefront\nread_only: true\n"},
		{"calls: [catalog]", "calls: [catalog]\n      bulkhead: {max: 2}"},
		{"fallback: {stale: 5m}", "fallback: {stale: 5m}\n      bulkhead: {max: 3}\n      collapse: true"},
		{"grpc: shop.Catalog/*", "grpc: shop.Catalog/*\n      hedge: {after: 10ms}"},
		{"grpc: shop.Catalog/Quote", "grpc: shop.Catalog/Quote\n      fault: {status: UNAVAILABLE, ratio: 30%, until: UNTIL}"},
		{"timeout: 250ms", "timeout: 250ms\n      bulkhead: {max: 2}\n      fault: {drop: true, ratio: 30%, until: UNTIL}"},
	},
	"catalog.yaml": {
		{"timeout: 750ms", "timeout: 750ms\n      bulkhead: {max: 3}"},
		{"timeout: 300ms", "timeout: 300ms\n      attempt_timeout: 80ms\n      fault: {delay: 200ms, ratio: 30%, until: UNTIL}"},
		{"idempotent: true", "idempotent: true\n      bulkhead: {max: 4}\n      limits: [{rate: 60/s, max_wait: 30ms}]"},
		{"timeout: 250ms", "timeout: 250ms\n      hedge: {after: 5ms}\n      bulkhead: {max: 4}"},
	},
}

// quickBreakers lets even a short soak take its breakers through every state.
var quickBreakers = strings.NewReplacer(
	"max_open_for: 10s", "max_open_for: 1s", "max_open_for: 5s", "max_open_for: 1s",
	"open_for: 10s", "open_for: 400ms", "open_for: 5s", "open_for: 400ms")

// reload writes the policies anew, with the rewrites that pick chooses, and
// waits until they are in force.
func (s *soak) reload(pick func() bool) {
	s.reloads++
	for _, file := range []string{"storefront.yaml", "catalog.yaml"} {
		text := quickBreakers.Replace(embedded("policies/" + file))
		for _, rewrite := range rewrites[file] {
			if !strings.Contains(text, rewrite[0]) {
				s.t.Fatalf("%s no longer holds %q", file, rewrite[0])
			}
			if pick() {
				text = strings.Replace(text, rewrite[0], rewrite[1], 1)
			}
		}
		mark := fmt.Sprintf("reload-%d", s.reloads)
		text = strings.ReplaceAll(text, "UNTIL", time.Now().Add(2*time.Second).Format(time.RFC3339))
		s.write(file, text+fmt.Sprintf("overrides: [{name: %s, until: 2999-01-01T00:00:00Z, scale_limits: 100%%}]\n", mark))
		eventually(s.t, file+" is reloaded", func() bool {
			overrides := s.engines[file].Config().Overrides
			return len(overrides) == 1 && overrides[0].Name == mark
		})
	}
}

func (s *soak) write(file, text string) {
	if err := os.WriteFile(s.path(file), []byte(text), 0o600); err != nil {
		s.t.Fatal(err)
	}
}

// makeTrouble deals out troubles until ctx ends, in shuffled rounds so that
// each kind comes up, and leaves none behind.
func (s *soak) makeTrouble(ctx context.Context, random *rand.Rand) {
	pause := func() { time.Sleep(time.Duration(100+random.IntN(600)) * time.Millisecond) }
	network := func(delay time.Duration) {
		dependency := []string{"catalog", "database", "prices", "loyalty", oneReplica}[random.IntN(5)]
		end, err := s.faults[dependency].Inject(drill.Fault{Delay: delay})
		if err == nil {
			pause()
			err = end()
		}
		if err != nil {
			s.t.Fatal(err)
		}
		s.outages++
	}
	troubles := []func(){
		func() { network(0) },
		func() { network(time.Duration(50+random.IntN(1000)) * time.Millisecond) },
		func() { s.reload(func() bool { return random.IntN(3) == 0 }) },
		func() { s.reload(func() bool { return true }) },
		func() { s.write("storefront.yaml", "inbound: {rules: [") },
		func() {
			s.redis.Stop()
			pause()
			s.redis.Start()
			s.redisKills++
		},
	}
	for ctx.Err() == nil {
		for _, i := range random.Perm(len(troubles)) {
			troubles[i]()
			pause()
		}
	}
	s.reload(func() bool { return false })
}

// panicky panics now and then under policy.Do, and so inside the catalog's gRPC
// handlers.
type panicky struct {
	soak *soak
	next http.RoundTripper
}

func (p panicky) RoundTrip(req *http.Request) (*http.Response, error) {
	p.soak.maybePanic()
	return p.next.RoundTrip(req)
}

func (s *soak) maybePanic() {
	if s.troubled.Load() && s.chances.Add(1)%61 == 0 {
		s.panics.Add(1)
		panic(http.ErrAbortHandler)
	}
}
