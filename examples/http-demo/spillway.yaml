service: http-demo
inbound:
  rules:
    - name: products
      http: GET /products/{id}
      limits:
        - {rate: 50/s, burst: 20}
outbound:
  rules:
    - name: catalog
      http: GET 127.0.0.1/products/{id}
      timeout: 1s
      breaker: {consecutive_failures: 10, open_for: 2s}
