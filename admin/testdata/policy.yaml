# Every kind of value, and text that YAML would take for something else.
version: 1
service: shop
trust: {proxies: [10.0.0.0/8, "2001:db8::/32"]}
switches: {reviews: on, "null": off}
read_only: true
inbound:
  defaults: {timeout: 2s, limits: [{rate: 5/10m}], bulkhead: {max: 9}}
  rules:
    - name: "~"
      http: ["GET /products/{id}", POST /orders]
      priority: high
      timeout: off
      shed: off
      bulkhead: off
      limits: []
    - name: "a: b # c"
      grpc: shop.Reports/*
      mode: shadow
      message_rate: 10/s
      limits:
        - {rate: 0.5/s, per: [caller, "header:X-Key"], tier: caller, tiers: {billing: {rate: 50/s, burst: 7}}}
outbound:
  rules:
    - func: db.*
      idempotent: true
      retry: {budget: off, backoff: 250us}
      hedge: {after: p99.9}
      results: {failure: [429, ABORTED], ignore: [OK]}
      breaker: {failure_ratio: 33.3%, consecutive_failures: off, force: closed}
      fallback: {stale: 5m, static: {body: "{\n  \"a\": null\n}\n"}}
      fault: {status: UNAVAILABLE, until: 2000-03-01T10:05:00Z}
    - {func: mail, retry: {}, breaker: off}
overrides:
  - {name: sale, from: 2000-03-01T00:00:00Z, until: 2000-03-02T00:00:00Z, scale_limits: 150%}
