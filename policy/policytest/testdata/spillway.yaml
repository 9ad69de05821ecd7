service: storefront
inbound:
  rules:
    - name: pages
      http: GET /products/{id}
      limits: [{rate: 10/h, burst: 2, scope: cluster}]
    - {http: GET /healthz, exempt: true}
outbound:
  rules:
    - name: prices
      func: prices.*
      timeout: 30s
      fallback: {stale: 5m}
    - name: mail
      func: mail.*
      idempotent: true
      fallback: {queue: {max: 1}}
