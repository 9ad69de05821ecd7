// Package monitoring holds no code: only Prometheus alerts, a Grafana dashboard
// and the tests that keep them true to the metrics of package otelx.
package monitoring
