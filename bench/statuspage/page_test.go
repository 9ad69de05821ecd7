// Package statuspage measures what the status page costs a passing call.
package statuspage

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/spillway/spillway/admin"
	"github.com/spillway/spillway/policy"
)

const text = `outbound: {defaults: {timeout: 1s, idempotent: true, limits: [{rate: 1000000000/s}], bulkhead: {max: 100}}}`

// BenchmarkPassingCall goes round 1,000 methods, so that every sample is as
// large as it can be. Run it with -cpu 1, to charge the page's work to the
// calls, and for some seconds, since that work comes once a second.
func BenchmarkPassingCall(b *testing.B) {
	names := make([]string, 1000)
	for i := range names {
		names[i] = fmt.Sprint("db.query", i)
	}
	cfg, err := policy.Parse([]byte(text))
	if err != nil {
		b.Fatal(err)
	}
	for _, page := range []string{"absent", "mounted", "watched"} {
		b.Run("page="+page, func(b *testing.B) {
			engine, err := policy.New(cfg)
			if err != nil {
				b.Fatal(err)
			}
			defer engine.Close()
			switch page {
			case "mounted":
				admin.Handler(engine)
			case "watched":
				go watch(admin.Handler(engine), engine.Done())
			}
			ctx := b.Context()
			for i := 0; b.Loop(); i++ {
				if _, err := policy.Do(ctx, engine, names[i%len(names)], callee); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// callee uses its context as a real transport does.
func callee(ctx context.Context) (int, error) {
	_, cancel := context.WithCancel(ctx)
	cancel()
	return 0, nil
}

// watch asks what an open page asks, as often.
func watch(page http.Handler, done <-chan struct{}) {
	for {
		select {
		case <-done:
			return
		case <-time.After(time.Second):
			page.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/?format=json&groups=20&methods=8&policy=no", nil))
		}
	}
}
