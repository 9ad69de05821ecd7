package otelx

import (
	"context"

	"github.com/puzpuzpuz/xsync/v4"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/spillway/spillway/policy"
)

// gauges are the metrics that are read from Engine.Status when collected, and
// so cost calls nothing.
type gauges struct {
	meter     metric.Meter
	all       []metric.Observable
	following *xsync.Map[*policy.Engine, metric.Registration]

	inFlight, waiting, breaker, sinceTrip, bulkheadMax, bulkheadUsed metric.Float64Observable
	limitRate, limitSpent, replicas                                  metric.Float64Observable
	shedLevel, shedLimit, storeAway, instances                       metric.Float64Observable
	info, refused, switchOn, readOnly, override                      metric.Float64Observable
}

func newGauges(meter metric.Meter) *gauges {
	g := &gauges{meter: meter, following: xsync.NewMap[*policy.Engine, metric.Registration]()}
	gauge := func(name, unit, description string) metric.Float64Observable {
		instrument := handled(meter.Float64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description)))
		g.all = append(g.all, instrument)
		return instrument
	}
	// Unlike gauges, these add up where routes or engines share their labels.
	calls := func(name, description string) metric.Float64Observable {
		instrument := handled(meter.Float64ObservableUpDownCounter(name, metric.WithUnit("{call}"), metric.WithDescription(description)))
		g.all = append(g.all, instrument)
		return instrument
	}
	g.inFlight = calls("spillway.in_flight", "Calls in flight.")
	g.waiting = calls("spillway.queue.length", "Calls that are waiting for a limit.")
	g.breaker = gauge("spillway.breaker.state", "{state}", "0 closed, 1 ramping up, 2 half open, 3 open.")
	g.sinceTrip = gauge("spillway.breaker.since_trip", "s", "Time since a breaker last opened.")
	g.bulkheadMax = gauge("spillway.bulkhead.max", "{call}", "Size of the bulkhead that a route uses.")
	g.bulkheadUsed = gauge("spillway.bulkhead.in_use", "{call}", "Places taken in the bulkhead that a route uses.")
	g.limitRate = gauge("spillway.limit.rate", "{token}", "Tokens a second that a limit allows, overrides included.")
	g.shedLevel = gauge("spillway.shedder.level", "{share}", "Share of calls that the shedder has lately refused, from 0 to 1.")
	g.shedLimit = gauge("spillway.shedder.limit", "{call}", "Calls in flight that the shedder allows; 0 while it sets no bound.")
	g.storeAway = gauge("spillway.store.fallback", "{flag}", "1 while cluster limits are without their store.")
	g.instances = gauge("spillway.store.instances", "{instance}", "Last known number of instances that share the store.")
	g.info = gauge("spillway.policy.info", "{flag}", "1, labelled with the version of the policy in force.")
	g.refused = gauge("spillway.policy.refused", "{flag}", "1 while the latest policy offered stands refused.")
	g.switchOn = gauge("spillway.switch.on", "{flag}", "1 while a switch is on.")
	g.readOnly = gauge("spillway.read_only", "{flag}", "1 while writes are refused.")
	g.override = gauge("spillway.override.active", "{flag}", "1 for each timed override in force.")
	g.replicas = handled(meter.Float64ObservableUpDownCounter("spillway.replicas",
		metric.WithUnit("{replica}"), metric.WithDescription("Replicas of a target, by state.")))
	g.limitSpent = handled(meter.Float64ObservableCounter("spillway.limit.spent",
		metric.WithUnit("{token}"), metric.WithDescription("Tokens that this instance has taken from a limit.")))
	g.all = append(g.all, g.replicas, g.limitSpent)
	return g
}

func (g *gauges) follow(engine *policy.Engine) {
	registration, err := g.meter.RegisterCallback(func(_ context.Context, to metric.Observer) error {
		status := engine.Status()
		g.observeEngine(to, &status)
		g.observeRoutes(to, &status)
		g.observeLimits(to, &status)
		g.observeTrips(to, &status)
		g.observeReplicas(to, &status)
		return nil
	}, g.all...)
	if handled(registration, err) != nil {
		g.following.Store(engine, registration)
	}
}

func (g *gauges) forget(engine *policy.Engine) {
	if registration, ok := g.following.LoadAndDelete(engine); ok {
		if err := registration.Unregister(); err != nil {
			otel.Handle(err)
		}
	}
}

func (g *gauges) observeEngine(to metric.Observer, s *policy.Status) {
	observe := func(gauge metric.Float64Observable, value float64, attrs ...attribute.KeyValue) {
		to.ObserveFloat64(gauge, value, metric.WithAttributes(append(attrs, text(serviceKey, s.Service))...))
	}
	observe(g.info, 1, text("spillway.version", s.Policy.Version))
	observe(g.refused, flag(s.Policy.Error != ""))
	observe(g.readOnly, flag(s.ReadOnly))
	observe(g.shedLevel, s.Shedder.Level)
	observe(g.shedLimit, float64(s.Shedder.Limit))
	for name, on := range s.Switches {
		observe(g.switchOn, flag(on), text("spillway.switch", name))
	}
	for _, name := range s.Overrides {
		observe(g.override, 1, text("spillway.override", name))
	}
	if s.Store != nil {
		observe(g.storeAway, flag(s.Store.Error != ""))
		observe(g.instances, float64(s.Store.Instances))
	}
}

func (g *gauges) observeRoutes(to metric.Observer, s *policy.Status) {
	for i := range s.Routes {
		r := &s.Routes[i]
		labels := metric.WithAttributes(routeAttributes(&r.Route)...)
		to.ObserveFloat64(g.inFlight, float64(r.InFlight), labels)
		to.ObserveFloat64(g.waiting, float64(r.Waiting), labels)
		if r.Breaker != "" {
			to.ObserveFloat64(g.breaker, stateNumber(r.Breaker), labels)
		}
		if r.Bulkhead != nil {
			to.ObserveFloat64(g.bulkheadMax, float64(r.Bulkhead.Max), labels)
			to.ObserveFloat64(g.bulkheadUsed, float64(r.Bulkhead.InUse), labels)
		}
	}
}

// observeLimits reports a limit once, however many routes share it.
func (g *gauges) observeLimits(to metric.Observer, s *policy.Status) {
	seen := map[string]bool{}
	for i := range s.Routes {
		for _, limit := range s.Routes[i].Limits {
			if seen[limit.Name] {
				continue
			}
			seen[limit.Name] = true
			labels := metric.WithAttributes(text(serviceKey, s.Service), text("spillway.limit", limit.Name),
				text("spillway.scope", string(limit.Scope)), attribute.Bool("spillway.keyed", limit.Keyed))
			to.ObserveFloat64(g.limitRate, limit.PerSecond, labels)
			to.ObserveFloat64(g.limitSpent, float64(limit.Spent), labels)
		}
	}
}

// observeTrips lets an alert see a breaker's first trip. A counter cannot: its
// series is born at 1, and Prometheus finds no increase in that.
func (g *gauges) observeTrips(to metric.Observer, s *policy.Status) {
	seen := map[policy.Route]bool{}
	for _, trip := range s.Trips {
		if !seen[trip.Route] {
			seen[trip.Route] = true
			to.ObserveFloat64(g.sinceTrip, s.At.Sub(trip.At).Seconds(), metric.WithAttributes(routeAttributes(&trip.Route)...))
		}
	}
}

func stateNumber(state policy.BreakerState) float64 {
	switch state {
	case policy.StateOpen:
		return 3
	case policy.StateHalfOpen:
		return 2
	case policy.StateRamping:
		return 1
	}
	return 0
}

func flag(set bool) float64 {
	if set {
		return 1
	}
	return 0
}
