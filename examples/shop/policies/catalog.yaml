service: catalog

trust:
  peers: [127.0.0.1]           # the storefront may say that a call is critical

inbound:
  rules:
    - name: products
      grpc: shop.Catalog/*
      timeout: 750ms

outbound:
  rules:
    - name: database
      func: db.*
      idempotent: true
      timeout: 300ms
      breaker: {open_for: 5s, max_open_for: 5s}
    - name: names              # keeps what the query returned, and leaves the rest to the rule above
      func: product.name
      breaker: off
      fallback: {stale: 5m}
    - name: prices
      http: GET prices.test/v1/prices/{id}
      timeout: 250ms
      breaker: {open_for: 5s, max_open_for: 5s}
      fallback:
        stale: 1m
        static: {body: '{"cents": null}'}
