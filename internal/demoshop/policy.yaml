service: storefront
switches: {reviews: on, gift-cards: on}

inbound:
  rules:
    - name: detail
      http: GET /products/{id}
      timeout: 2s
      limits: [{rate: 150/s}]
    - name: search
      http: GET /search
      priority: low
      limits: [{rate: 15/s, algorithm: leaky_bucket, max_wait: 100ms}]
    - name: exports
      http: GET /exports
      mode: shadow
      limits: [{rate: 2/s}]

outbound:
  rules:
    - name: catalog
      http: [GET catalog.internal/products/, GET catalog.internal/search]
      timeout: 900ms
      bulkhead: {max: 40}
      breaker: {window: 3s, open_for: 10s, max_open_for: 20s}
      fallback: {stale: 5m}
    - name: prices
      http: GET prices.internal/prices/{sku}
      timeout: 300ms
      hedge: {after: 12ms}
      limits: [{rate: 200/s}]
    - name: database
      func: db.*
      bulkhead: {max: 20}
      fault: {delay: 5ms, ratio: 5%, until: 2100-01-01T00:00:00Z}

overrides:
  - {name: spring-sale, until: 2100-01-01T00:00:00Z, rules: [detail], scale_limits: 150%}
