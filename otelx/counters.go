package otelx

import (
	"context"

	"go.opentelemetry.io/otel/metric"

	"github.com/spillway/spillway/policy"
)

// counters are the metrics that events add to.
type counters struct {
	labels labelCache

	duration, waits metric.Float64Histogram

	calls, rejects, shadowed, retries, hedges, fallbacks, faults metric.Int64Counter
	changes, trips, ejections, storeFallbacks, reloads           metric.Int64Counter
}

func newCounters(meter metric.Meter, labels labelCache) *counters {
	counter := func(name, unit, description string) metric.Int64Counter {
		return handled(meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(description)))
	}
	return &counters{
		labels: labels,
		duration: handled(meter.Float64Histogram("spillway.call.duration", metric.WithUnit("s"),
			metric.WithDescription("Time that calls took, retries included. Refused calls are left out."),
			metric.WithExplicitBucketBoundaries(.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30))),
		waits: handled(meter.Float64Histogram("spillway.wait.duration", metric.WithUnit("s"),
			metric.WithDescription("Time that calls waited for a concurrency limit before they ran."),
			metric.WithExplicitBucketBoundaries(.001, .005, .025, .1, .5, 1, 5))),
		calls:          counter("spillway.calls", "{call}", "Calls that ended, by outcome."),
		rejects:        counter("spillway.rejects", "{call}", "Calls refused, by reason."),
		shadowed:       counter("spillway.shadow.rejects", "{call}", "Calls that a rule in shadow mode would have refused, by reason."),
		retries:        counter("spillway.retries", "{attempt}", "Retries."),
		hedges:         counter("spillway.hedges", "{attempt}", "Hedged attempts."),
		fallbacks:      counter("spillway.fallbacks", "{call}", "Calls that a fallback answered, by kind."),
		faults:         counter("spillway.faults", "{attempt}", "Faults injected by the policy."),
		changes:        counter("spillway.breaker.changes", "{change}", "Changes of a breaker, by the state entered."),
		trips:          counter("spillway.breaker.trips", "{trip}", "Openings of a breaker."),
		ejections:      counter("spillway.ejections", "{ejection}", "Ejections of a replica, and failovers from a whole place."),
		storeFallbacks: counter("spillway.store.outages", "{outage}", "Times that cluster limits lost their store."),
		reloads:        counter("spillway.policy.reloads", "{policy}", "Policies offered, by whether they were applied or refused."),
	}
}

func (c *counters) count(ctx context.Context, e *policy.Event) {
	switch e.Kind {
	case policy.EventCall:
		l := c.labels.with(e.Route, outcomeKey, string(e.Outcome))
		c.calls.Add(ctx, 1, l.add...)
		// Refusals take no time, and would make an outage look fast.
		if e.Outcome != policy.OutcomeRejected {
			c.duration.Record(ctx, e.Duration.Seconds(), l.record...)
		}
	case policy.EventReject:
		counter := c.rejects
		if e.Shadow {
			counter = c.shadowed
		}
		counter.Add(ctx, 1, c.labels.with(e.Route, reasonKey, string(e.Reason)).add...)
	case policy.EventWait:
		c.waits.Record(ctx, e.Duration.Seconds(), c.labels.route(e.Route).record...)
	case policy.EventRetry:
		c.retries.Add(ctx, 1, c.labels.route(e.Route).add...)
	case policy.EventHedge:
		c.hedges.Add(ctx, 1, c.labels.route(e.Route).add...)
	case policy.EventFault:
		c.faults.Add(ctx, 1, c.labels.route(e.Route).add...)
	case policy.EventFallback:
		c.fallbacks.Add(ctx, 1, c.labels.with(e.Route, fallbackKey, string(e.Fallback)).add...)
	case policy.EventBreaker:
		c.changes.Add(ctx, 1, c.labels.with(e.Route, stateKey, string(e.Change.To)).add...)
		if e.Change.To == policy.StateOpen {
			c.trips.Add(ctx, 1, c.labels.route(e.Route).add...)
		}
	case policy.EventReplica:
		c.countEjection(ctx, e)
	case policy.EventStore:
		if e.Err != nil {
			c.storeFallbacks.Add(ctx, 1, metric.WithAttributes(serviceAttribute(e.Engine)))
		}
	case policy.EventReload:
		result := "applied"
		if e.Err != nil {
			result = "refused"
		}
		c.reloads.Add(ctx, 1, metric.WithAttributes(serviceAttribute(e.Engine), resultKey.String(result)))
	}
}
