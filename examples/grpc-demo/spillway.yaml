service: grpc-demo
inbound:
  rules:
    - name: products
      grpc: grpc.testing.TestService/UnaryCall
      limits:
        - {rate: 50/s, burst: 20}
outbound:
  rules:
    - name: catalog
      grpc: grpc.testing.TestService/*
      idempotent: true
      timeout: 1s
      breaker: {consecutive_failures: 10, open_for: 2s}
