# Jaeger for the demos: in memory, and on loopback only. From the repository's root:
#
#   go -C tools/jaeger tool jaeger --config config.yaml
#
# It takes OTLP over HTTP at 127.0.0.1:4318, and serves its API at http://127.0.0.1:16686.
# A released binary of Jaeger also has its web UI there; one built by `go tool` has none.
receivers:
  otlp:
    protocols:
      http:
        endpoint: 127.0.0.1:4318

exporters:
  jaeger_storage_exporter:
    trace_storage: demo

extensions:
  jaeger_storage:
    backends:
      demo:
        memory:
          max_traces: 100000
  jaeger_query:
    storage:
      traces: demo
    http:
      endpoint: 127.0.0.1:16686
    grpc:
      endpoint: 127.0.0.1:16685

service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [jaeger_storage_exporter]
  telemetry:
    metrics:
      level: none
