# `spillway check` validates this file, and `spillway explain` shows what it means for a call.
version: 1
service: my-service

inbound:                       # calls that this service answers; load shedding is on already
  defaults:
    timeout: 10s               # give a download or a stream a rule with `timeout: off`
    # limits:
    #   - {rate: 500/s}        # for each method; `spillway calibrate` measures what fits
  rules:
    - name: probes
      http: [GET /healthz, GET /readyz]
      exempt: true

outbound:                      # calls that it makes; breakers and safe retries are on already
  defaults:
    timeout: 5s
  # rules:
  #   - name: prices
  #     http: GET prices.example.com/v1/prices/{sku}
  #     timeout: 300ms
  #     bulkhead: {max: 40}
  #     fallback: {stale: 5m}
