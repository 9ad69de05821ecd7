package otelx_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/spillway/spillway/policy"
)

func TestAWaitForAConcurrencyLimitIsRecorded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sdktrace.AlwaysSample(), "{}")
		call := func(ctx context.Context) {
			must(policy.Do(ctx, r.engine, "db.get", func(context.Context) (int, error) {
				time.Sleep(time.Second)
				return 1, nil
			}))
		}
		var calls sync.WaitGroup
		for range 99 {
			calls.Go(func() { call(t.Context()) })
		}
		synctest.Wait()
		waiting, _ := r.metric("spillway.queue.length")
		ctx, span := r.traces.Tracer("test").Start(t.Context(), "call")
		call(ctx)
		span.End()
		calls.Wait()

		r.want(waiting+1, "spillway.wait.duration")
		events := r.span("call").Events()
		if waiting == 0 || len(events) != 1 || events[0].Name != "spillway.wait" || !has(attribute.NewSet(events[0].Attributes...), "spillway.delay_ms=80") {
			t.Errorf("%v calls waited, and the last one's events are %v", waiting, events)
		}
	})
}
