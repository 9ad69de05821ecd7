package otelx

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"

	"github.com/spillway/spillway/observe"
	"github.com/spillway/spillway/otelx/internal/spanname"
	"github.com/spillway/spillway/policy"
)

// A replica's address is on spans only. As a label it would have no bound.
const (
	placeKey   = attribute.Key("spillway.place")
	replicaKey = attribute.Key("spillway.replica")
)

func (s spans) replica(ctx context.Context, e *policy.Event) {
	name, reason := spanname.Restore, "restored"
	if e.Replica.Ejected {
		name, reason = spanname.Eject, ejectionReason(e.Replica)
	}
	span := s.start(ctx, name, e, reason)
	span.SetAttributes(text(placeKey, e.Replica.Place))
	if e.Replica.Address != "" {
		span.SetAttributes(text(replicaKey, e.Replica.Address))
	}
	if e.Replica.Ejected {
		span.SetAttributes(millis("spillway.delay_ms", e.Duration))
		span.SetStatus(codes.Error, reason)
	}
	span.End()
}

func ejectionReason(change *policy.ReplicaChange) string {
	if change.Address == "" {
		return "failover"
	}
	return "outlier"
}

func (c *counters) countEjection(ctx context.Context, e *policy.Event) {
	if e.Replica.Ejected {
		c.ejections.Add(ctx, 1, metric.WithAttributes(text(serviceKey, e.Route.Service), text(targetKey, e.Route.Target),
			text(placeKey, e.Replica.Place), reasonKey.String(ejectionReason(e.Replica))))
	}
}

// observeReplicas counts every replica of a place that has been left as ejected.
func (g *gauges) observeReplicas(to metric.Observer, s *policy.Status) {
	for _, group := range s.Replicas {
		counts := map[policy.ReplicaState]int{}
		for _, r := range group.Replicas {
			if group.State == policy.ReplicaEjected && r.State != policy.ReplicaDown {
				r.State = group.State
			}
			counts[r.State]++
		}
		for _, state := range observe.ReplicaStates {
			to.ObserveFloat64(g.replicas, float64(counts[state]), metric.WithAttributes(text(serviceKey, s.Service),
				text(targetKey, group.Target), text(placeKey, group.Place), stateKey.String(string(state))))
		}
	}
}
