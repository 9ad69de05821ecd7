// Package sampler keeps Spillway's rare spans, whatever else is sampled.
//
// It is apart from otelx because it needs the OpenTelemetry SDK.
package sampler

import (
	"sync/atomic"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/time/rate"

	"github.com/spillway/spillway/otelx/internal/spanname"
)

// The SDK's batch processor drops whatever comes while 2,048 spans are
// waiting. A burst of rejects, their calls' own spans and a burst of new
// traces must leave room in that for a trip.
const (
	perSecond  = 100
	spanBurst  = 500
	traceBurst = 100
	floodLasts = time.Second
)

// New returns a sampler that decides as base does, with two exceptions.
//
// It keeps every trip and recovery, of a breaker or of the cluster store, and every
// ejection and return of a replica, even in a trace that is not sampled.
//
// It keeps a flood of refused calls from filling the exporter's queue, where
// it would crowd those spans out. Of the reject, fallback and fault spans that
// base samples it keeps 100 a second, after a burst of 500. While they come
// faster than that, it also lets only 100 traces a second begin in this
// process, since each refused call has a span of its own.
//
// A nil base is the SDK's default: follow the parent, and sample every root.
func New(base sdktrace.Sampler) sdktrace.Sampler {
	if base == nil {
		base = sdktrace.ParentBased(sdktrace.AlwaysSample())
	}
	return &sampler{
		base:    base,
		offered: rate.NewLimiter(perSecond, spanBurst),
		kept:    rate.NewLimiter(perSecond, spanBurst),
		traces:  rate.NewLimiter(perSecond, traceBurst),
		born:    time.Now(),
	}
}

type sampler struct {
	base sdktrace.Sampler
	// offered notices a flood. It counts unsampled spans too, or holding
	// traces back would hide the very flood that called for it.
	offered      *rate.Limiter
	kept, traces *rate.Limiter
	born         time.Time
	// floodEnds is a time.Duration since born.
	floodEnds atomic.Int64
}

func (s *sampler) ShouldSample(p sdktrace.SamplingParameters) sdktrace.SamplingResult {
	result := s.base.ShouldSample(p)
	var budget *rate.Limiter
	switch p.Name {
	case spanname.Trip, spanname.Recover, spanname.Eject, spanname.Restore, spanname.StoreFallback, spanname.StoreRecover:
		result.Decision = sdktrace.RecordAndSample
	case spanname.Reject, spanname.Fallback, spanname.Fault:
		if !s.offered.Allow() {
			s.floodEnds.Store(int64(time.Since(s.born) + floodLasts))
		}
		budget = s.kept
	default:
		parent := trace.SpanContextFromContext(p.ParentContext)
		if (!parent.IsValid() || parent.IsRemote()) && int64(time.Since(s.born)) < s.floodEnds.Load() {
			budget = s.traces
		}
	}
	if budget != nil && result.Decision == sdktrace.RecordAndSample && !budget.Allow() {
		result.Decision = sdktrace.Drop
	}
	return result
}

func (s *sampler) Description() string { return "Spillway{" + s.base.Description() + "}" }
