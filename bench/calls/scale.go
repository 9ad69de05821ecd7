package main

import (
	"context"
	"fmt"
	"net/http"
	"runtime"
	"strconv"
	"time"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

// scaleRows put the rule that is called among 10 or 10,000 others like it.
func scaleRows() []row {
	among := func(n int, direction policy.Direction, done *cleanup, match func(rule *policy.Rule, name string)) *policy.Engine {
		rules := make([]policy.Rule, n)
		for i := range rules {
			rules[i] = settings(direction, passes)
			rules[i].Name = "products"
			if i > 0 {
				rules[i].Name += strconv.Itoa(i)
			}
			match(&rules[i], rules[i].Name)
		}
		return newEngine(done, direction, unwatched, rules...)
	}
	server := func(n int) contender {
		return httpServer(strconv.Itoa(n), passes, func(done *cleanup) func(http.Handler) http.Handler {
			return httpmw.Middleware(among(n, policy.Inbound, done, func(r *policy.Rule, name string) { r.HTTP = []string{"GET /" + name + "/{id}"} }))
		})
	}
	do := func(n int) contender {
		return contend(strconv.Itoa(n), passes, func(done *cleanup) func(*callee) caller {
			engine := among(n, policy.Outbound, done, func(r *policy.Rule, name string) { r.Func = []string{name + ".*"} })
			return func(c *callee) caller {
				load := c.load
				return func(ctx context.Context) bool {
					_, err := policy.Do(ctx, engine, "products.get", load)
					return err != nil
				}
			}
		})
	}
	return []row{
		{"rules: HTTP server", []contender{server(10_000), server(10)}},
		{"rules: Do", []contender{do(10_000), do(10)}},
	}
}

func liveMiB() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / (1 << 20)
}

func reportMemory() {
	for _, kib := range []int{1, 1 << 20} {
		costs := measure(row{contenders: []contender{loopbackHTTP(zeroPolicy, kib<<10), loopbackHTTP(onlyDeadline, kib<<10)}}, 3, time.Millisecond, 1)
		fmt.Printf("memory: a body of %d KiB over loopback HTTP: %.0f bytes allocated, %.0f with only a deadline\n", kib, costs[0].bytes, costs[1].bytes)
	}

	var done cleanup
	defer done.run()
	before := liveMiB()
	engine := newEngine(&done, policy.Inbound, unwatched, policy.Rule{
		HTTP: []string{"/"}, Limits: []policy.Limit{{Rate: policy.Rate{Count: 1, Per: time.Hour}, Per: []policy.Key{"header:X-User"}}},
	})
	handler := httpmw.Middleware(engine)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) }))
	req, w := newRequest(context.Background(), "http://shop.test/"), &sink{header: http.Header{}}
	admits := func(user string) bool {
		req.Header.Set("X-User", user)
		handler.ServeHTTP(w, req)
		return w.status == http.StatusOK
	}
	admits("abuser")
	admits("abuser")
	turnedAway := 0
	for keys := 1; keys <= 10_000_000; keys++ {
		if !admits(strconv.Itoa(keys)) {
			turnedAway++
		}
		if keys == 1_000_000 || keys == 10_000_000 {
			fmt.Printf("memory: %d keys: %.1f MiB live; newcomers refused: %d; the throttled key still throttled: %v\n",
				keys, liveMiB()-before, turnedAway, !admits("abuser"))
		}
	}
}
