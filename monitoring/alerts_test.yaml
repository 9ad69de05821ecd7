# promtool test rules monitoring/alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 15s

tests:
  - name: a first trip alerts once it has lasted, until it mends
    interval: 15s
    input_series:
      - series: spillway_breaker_state{job="web", instance="a", spillway_service="shop", spillway_rule="catalog", spillway_target="catalog:443"}
        values: 0x3 3 3 2 3 3 1 0x5
      - series: spillway_breaker_trips_total{job="web", instance="a", spillway_service="shop", spillway_rule="catalog", spillway_target="catalog:443"}
        values: _x4 1x30
      - series: spillway_breaker_since_trip_seconds{job="web", instance="a", spillway_service="shop", spillway_rule="catalog", spillway_target="catalog:443"}
        values: _x4 2+15x30
      - series: spillway_calls_total{job="web", instance="a", spillway_service="shop", spillway_rule="catalog", spillway_target="catalog:443"}
        values: 0+100x30
    alert_rule_test:
      - {alertname: SpillwayBreakerTripped, eval_time: 1m30s}
      - alertname: SpillwayBreakerTripped
        eval_time: 1m45s
        exp_alerts: &tripped
          - exp_labels: {severity: critical, job: web, spillway_service: shop, spillway_rule: catalog, spillway_target: "catalog:443"}
            exp_annotations:
              summary: "shop: a breaker of rule catalog is open"
              description: "Breakers that have been open for 45 s: 1. Target: catalog:443."
      - {alertname: SpillwayBreakerTripped, eval_time: 2m, exp_alerts: *tripped}
      - {alertname: SpillwayBreakerTripped, eval_time: 2m15s}

  - name: blips page nobody, even if a scrape meets them
    interval: 15s
    input_series:
      - series: spillway_breaker_state{job="web", instance="a", spillway_service="shop", spillway_rule="catalog", spillway_target="catalog:443"}
        values: 0 3 0 0 3 3 0 0 0
      - series: spillway_breaker_trips_total{job="web", instance="a", spillway_service="shop", spillway_rule="catalog", spillway_target="catalog:443"}
        values: _ 1 1 1 2 3 3 3 3
      - series: spillway_breaker_since_trip_seconds{job="web", instance="a", spillway_service="shop", spillway_rule="catalog", spillway_target="catalog:443"}
        values: _ 1 16 31 1 1 16 31 46
    alert_rule_test:
      - {alertname: SpillwayBreakerTripped, eval_time: 45s}
      - {alertname: SpillwayBreakerTripped, eval_time: 1m15s}
      - {alertname: SpillwayBreakerTripped, eval_time: 1m30s}

  - name: a blip after which nothing is called pages nobody
    interval: 15s
    input_series:
      - series: spillway_breaker_state{job="web", instance="a", spillway_service="shop", spillway_rule="catalog", spillway_target="catalog:443"}
        values: 0 3x40
      - series: spillway_breaker_since_trip_seconds{job="web", instance="a", spillway_service="shop", spillway_rule="catalog", spillway_target="catalog:443"}
        values: _ 1+15x40
      - series: spillway_calls_total{job="web", instance="a", spillway_service="shop", spillway_rule="catalog", spillway_target="catalog:443"}
        values: 0 12 20x40
    alert_rule_test:
      - {alertname: SpillwayBreakerTripped, eval_time: 1m}
      - {alertname: SpillwayBreakerTripped, eval_time: 2m}
      - {alertname: SpillwayBreakerTripped, eval_time: 7m}

  - name: an outage that is called every three minutes alerts in the end
    interval: 15s
    input_series:
      - series: spillway_breaker_state{job="web", instance="a", spillway_service="shop", spillway_rule="catalog", spillway_target="catalog:443"}
        values: 0 3x40
      - series: spillway_breaker_since_trip_seconds{job="web", instance="a", spillway_service="shop", spillway_rule="catalog", spillway_target="catalog:443"}
        values: _ 1+15x40
      - series: spillway_calls_total{job="web", instance="a", spillway_service="shop", spillway_rule="catalog", spillway_target="catalog:443"}
        values: 0 12x11 13x11 14x11 15x11
    alert_rule_test:
      - {alertname: SpillwayBreakerTripped, eval_time: 2m}
      - {alertname: SpillwayBreakerTripped, eval_time: 7m, exp_alerts: *tripped}

  - name: a pinned breaker pages nobody
    interval: 15s
    input_series:
      - series: spillway_breaker_state{job="web", instance="a", spillway_service="shop", spillway_rule="catalog", spillway_target="catalog:443"}
        values: 3x10
    alert_rule_test:
      - {alertname: SpillwayBreakerTripped, eval_time: 2m}

  - name: a later trip alerts even if a hundred others have pushed it out of the gauge
    interval: 15s
    input_series:
      - series: spillway_breaker_state{job="web", instance="a", spillway_service="shop", spillway_rule="catalog", spillway_target="catalog:443"}
        values: 0x3 3x4
      - series: spillway_breaker_trips_total{job="web", instance="a", spillway_service="shop", spillway_rule="catalog", spillway_target="catalog:443"}
        values: 1x3 2x4
    alert_rule_test:
      - {alertname: SpillwayBreakerTripped, eval_time: 1m30s}
      - {alertname: SpillwayBreakerTripped, eval_time: 1m45s, exp_alerts: *tripped}

  - name: only rejects over 30% that last and that nobody asked for alert
    interval: 15s
    input_series:
      - {series: 'spillway_calls_total{spillway_service="shop", spillway_direction="inbound", spillway_rule="high", spillway_outcome="success"}', values: 0+60x40}
      - {series: 'spillway_calls_total{spillway_service="shop", spillway_direction="inbound", spillway_rule="high", spillway_outcome="rejected"}', values: 0+40x40}
      - {series: 'spillway_rejects_total{spillway_service="shop", spillway_direction="inbound", spillway_rule="high", spillway_reason="rate_limited"}', values: 0+20x40}
      - {series: 'spillway_rejects_total{spillway_service="shop", spillway_direction="inbound", spillway_rule="high", spillway_reason="overloaded"}', values: 0+20x40}
      - {series: 'spillway_calls_total{spillway_rule="low"}', values: 0+100x40}
      - {series: 'spillway_rejects_total{spillway_rule="low", spillway_reason="rate_limited"}', values: 0+29x40}
      - {series: 'spillway_calls_total{spillway_rule="burst"}', values: 0+100x40}
      - {series: 'spillway_rejects_total{spillway_rule="burst", spillway_reason="rate_limited"}', values: 0+100x8 800x31}
      - {series: 'spillway_calls_total{spillway_rule="reviews"}', values: 0+100x40}
      - {series: 'spillway_rejects_total{spillway_rule="reviews", spillway_reason="switched_off"}', values: 0+100x40}
    alert_rule_test:
      - {alertname: SpillwayRejectsHigh, eval_time: 5m}
      - alertname: SpillwayRejectsHigh
        eval_time: 5m15s
        exp_alerts:
          - exp_labels: {severity: critical, spillway_service: shop, spillway_direction: inbound, spillway_rule: high}
            exp_annotations:
              summary: "shop: inbound rule high refuses 40% of calls"
              description: Over 30% of calls have been refused for 5 minutes. spillway_rejects_total has the reasons.

  - name: losing Redis alerts unless it is a blip
    interval: 15s
    input_series:
      - {series: 'spillway_store_fallback{instance="a", spillway_service="shop"}', values: 0 1 0 0 1 1 1 1 0}
      - {series: 'spillway_store_fallback{instance="b", spillway_service="shop"}', values: 0 0 0 0 1 1 1 1 0}
    alert_rule_test:
      - {alertname: SpillwayStoreFallback, eval_time: 15s}
      - alertname: SpillwayStoreFallback
        eval_time: 1m30s
        exp_alerts:
          - exp_labels: {severity: warning, spillway_service: shop}
            exp_annotations:
              summary: "shop: cluster limits have lost Redis"
              description: "Instances that are deciding by themselves: 2."
      - {alertname: SpillwayStoreFallback, eval_time: 2m}

  - name: a refused policy alerts until a good one comes
    interval: 15s
    input_series:
      - {series: 'spillway_policy_refused{instance="a", spillway_service="shop"}', values: 0 1 1 0}
    alert_rule_test:
      - {alertname: SpillwayReloadFailed, eval_time: 0s}
      - alertname: SpillwayReloadFailed
        eval_time: 15s
        exp_alerts:
          - exp_labels: {severity: warning, spillway_service: shop}
            exp_annotations:
              summary: "shop: the latest policy was refused"
              description: "Instances that kept their last good policy: 1. The log and the status page say why."
      - {alertname: SpillwayReloadFailed, eval_time: 45s}
