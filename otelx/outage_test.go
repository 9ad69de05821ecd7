package otelx_test

import (
	"bytes"
	"context"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/spillway/spillway/otelx/internal/spanname"
	"github.com/spillway/spillway/policy"
)

func TestOneOutageIsOneSpanAndOneLogLine(t *testing.T) {
	for _, length := range []time.Duration{time.Second, 2 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			var log bytes.Buffer
			r, began := newRig(t, sdktrace.AlwaysSample(), "{}", policy.WithLogger(slog.New(slog.NewTextHandler(&log, nil)))), time.Now()
			for time.Since(began) < 2*length {
				_, _ = policy.Do(t.Context(), r.engine, "db.get", func(context.Context) (int, error) {
					if time.Since(began) < length {
						return 0, errDown
					}
					return 1, nil
				})
				time.Sleep(20 * time.Millisecond)
			}
			r.span(spanname.Trip)
			r.span(spanname.Recover)
			r.want(1, "spillway.breaker.trips")
			if text := log.String(); strings.Count(text, "level=WARN") != 1 || strings.Count(text, "breaker") != 2 {
				t.Errorf("want one warning, and one line on recovery:\n%s", text)
			}
		})
	}
}
