package otelx

import (
	"strings"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0" // the version of otelhttp and otelgrpc

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/policy"
)

const (
	serviceKey   attribute.Key = "spillway.service"
	directionKey attribute.Key = "spillway.direction"
	protocolKey  attribute.Key = "spillway.protocol"
	ruleKey      attribute.Key = "spillway.rule"
	targetKey    attribute.Key = "spillway.target"
	methodKey    attribute.Key = "spillway.method"
	outcomeKey   attribute.Key = "spillway.outcome"
	reasonKey    attribute.Key = "spillway.reason"
	fallbackKey  attribute.Key = "spillway.fallback"
	stateKey     attribute.Key = "spillway.state"
	resultKey    attribute.Key = "spillway.result"
)

// validText mends text that may have come from the wire. One byte of bad UTF-8
// would fail a whole OTLP batch or Prometheus scrape.
func validText(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

func text(key attribute.Key, value string) attribute.KeyValue {
	return key.String(validText(value))
}

// routeAttributes names a route with the same keys for every protocol, so that
// one query covers them all.
func routeAttributes(r *policy.Route) []attribute.KeyValue {
	method := r.Method
	if r.Pattern != "" {
		method += " " + r.Pattern
	}
	return []attribute.KeyValue{
		text(serviceKey, r.Service),
		text(directionKey, string(r.Direction)),
		text(protocolKey, string(r.Protocol)),
		text(ruleKey, r.Rule),
		text(targetKey, r.Target),
		text(methodKey, method),
	}
}

// spanAttributes adds the semantic conventions of the route's protocol.
func spanAttributes(r *policy.Route) []attribute.KeyValue {
	attrs := routeAttributes(r)
	switch r.Protocol {
	case policy.HTTP:
		attrs = append(attrs, text(semconv.HTTPRequestMethodKey, r.Method))
		if r.Pattern != "" && r.Direction == policy.Inbound {
			attrs = append(attrs, text(semconv.HTTPRouteKey, r.Pattern))
		} else if r.Pattern != "" {
			attrs = append(attrs, text(semconv.URLTemplateKey, r.Pattern))
		}
	case policy.GRPC:
		attrs = append(attrs, semconv.RPCSystemNameGRPC, text(semconv.RPCMethodKey, r.Method))
	}
	return append(attrs, serverAttributes(r)...)
}

// statusAttributes describes the status of an event. The zero Status is gRPC's
// OK, which is never the cause of a retry or the answer of a fault.
func statusAttributes(status classify.Status) []attribute.KeyValue {
	switch {
	case status.IsHTTP():
		return []attribute.KeyValue{semconv.HTTPResponseStatusCode(int(status))}
	case status.IsGRPC() && status != classify.OK:
		return []attribute.KeyValue{semconv.RPCResponseStatusCode(status.String())}
	}
	return nil
}

func serviceAttribute(engine *policy.Engine) attribute.KeyValue {
	return text(serviceKey, engine.Config().Service)
}
