# Prometheus alerts for the metrics of package otelx. docs/operating.md says
# what to do about each. They keep `job`, and join the instances of a service.
groups:
  - name: spillway
    rules:
      # A short outage pages nobody. The time since a trip shows even the first one,
      # which increase() over a counter would miss.
      # A breaker stays open until a call probes it, so it alerts only while calls go on:
      # within the last 30 s or, once the trip is old, within the last 5 minutes.
      # A breaker that `force: open` pins has not tripped, and does not alert.
      - alert: SpillwayBreakerTripped
        expr: |
          count by (job, spillway_service, spillway_rule, spillway_target) (
            spillway_breaker_state >= 2
            and on (job, instance, spillway_service, spillway_rule, spillway_target) (
              spillway_breaker_since_trip_seconds < 600
              or increase(spillway_breaker_trips_total[10m]) > 0
            )
            unless on (job, instance, spillway_service, spillway_rule, spillway_target) (
              sum by (job, instance, spillway_service, spillway_rule, spillway_target) (increase(spillway_calls_total[30s])) == 0
              and on (job, instance, spillway_service, spillway_rule, spillway_target) spillway_breaker_since_trip_seconds < 330
              or sum by (job, instance, spillway_service, spillway_rule, spillway_target) (increase(spillway_calls_total[5m])) == 0
            )
          )
        for: 45s
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.spillway_service }}: a breaker of rule {{ $labels.spillway_rule }} is open'
          description: 'Breakers that have been open for 45 s: {{ $value }}. Target: {{ or $labels.spillway_target "a function" }}.'

      # Calls that a switch or read-only mode refuses are refused on purpose.
      - alert: SpillwayRejectsHigh
        expr: |
          sum by (job, spillway_service, spillway_direction, spillway_rule, spillway_target) (
            rate(spillway_rejects_total{spillway_reason!~"switched_off|read_only"}[2m])
          )
          /
          sum by (job, spillway_service, spillway_direction, spillway_rule, spillway_target) (
            rate(spillway_calls_total[2m])
          )
          > 0.3
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.spillway_service }}: {{ $labels.spillway_direction }} rule {{ $labels.spillway_rule }} refuses {{ humanizePercentage $value }} of calls'
          description: Over 30% of calls have been refused for 5 minutes. spillway_rejects_total has the reasons.

      - alert: SpillwayStoreFallback
        expr: count by (job, spillway_service) (spillway_store_fallback == 1)
        for: 30s
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.spillway_service }}: cluster limits have lost Redis'
          description: 'Instances that are deciding by themselves: {{ $value }}.'

      - alert: SpillwayReloadFailed
        expr: count by (job, spillway_service) (spillway_policy_refused == 1)
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.spillway_service }}: the latest policy was refused'
          description: 'Instances that kept their last good policy: {{ $value }}. The log and the status page say why.'
