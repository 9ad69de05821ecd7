service: storefront

switches: {reviews: on}

cluster: {instances: 10}       # how many share the limit, until Redis has counted them

inbound:
  limits:
    # All instances share this one. With no Redis, the shop makes it local.
    - {rate: 5000/s, scope: cluster}
  rules:
    - name: pages
      http: GET /products/{id}
      timeout: 1200ms
      limits:
        - {rate: 500/s, algorithm: leaky_bucket, max_wait: 50ms}
      calls: [catalog]
    - name: reviews
      http: GET /products/{id}/reviews
      priority: low
      switch: reviews
      calls: []
    - name: checkout
      http: POST /orders
      priority: critical
      timeout: 1800ms
      calls: [quote, loyalty]

outbound:
  rules:
    - name: catalog
      grpc: shop.Catalog/*
      service: catalog
      propagate: true
      reads: true
      timeout: 900ms
      breaker: &catalog-breaker
        window: 1s
        min_calls: 10
        slow_call: 800ms
        slow_ratio: 50%
        failure_ratio: 30%
        open_for: 10s
        max_open_for: 10s      # by default, each relapse would double it
      # A page may be a few minutes old.
      fallback: {stale: 5m}
    - name: quote
      grpc: shop.Catalog/Quote
      service: catalog
      propagate: true
      reads: true
      timeout: 900ms
      breaker: *catalog-breaker
      # An order may not be. With no price, it is taken now and priced later.
      fallback:
        static: {body: '{}'}
    - name: loyalty
      http: PUT loyalty.test/credits/{order}
      timeout: 250ms
      breaker: {open_for: 5s, max_open_for: 5s}
      fallback:
        static: {body: '{"credited": false}'}
