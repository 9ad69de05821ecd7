package otelx

import (
	"cmp"
	"net"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/spillway/spillway/policy"
)

const (
	// grpcPort is the one that gRPC dials if a DNS name has none.
	grpcPort = 443
	// otherTarget stands for the targets that have no route of their own.
	otherTarget = "_OTHER"
)

// serverAttributes returns server.address and server.port, as far as a route names them.
func serverAttributes(r *policy.Route) []attribute.KeyValue {
	if r.Target == "" || r.Target == otherTarget {
		return nil
	}
	address, port := splitPort(r.Target)
	if r.Protocol == policy.GRPC {
		address, port = splitGRPC(r.Target)
	}
	if port == 0 {
		return []attribute.KeyValue{text(semconv.ServerAddressKey, address)}
	}
	return []attribute.KeyValue{text(semconv.ServerAddressKey, address), semconv.ServerPort(port)}
}

// splitGRPC reads a gRPC target. One whose resolver is unknown is its own address,
// with no port.
func splitGRPC(target string) (address string, port int) {
	scheme, rest, _ := strings.Cut(target, ":")
	if afterSlashes, ok := strings.CutPrefix(rest, "//"); ok {
		_, path, _ := strings.Cut(afterSlashes, "/") // past the resolver's own address
		rest = "/" + path
	}
	switch scheme {
	case "unix", "unix-abstract":
		return rest, 0
	case "passthrough":
		return splitPort(strings.TrimPrefix(rest, "/"))
	case "dns":
		address, port = splitPort(strings.TrimPrefix(rest, "/"))
		return address, cmp.Or(port, grpcPort)
	}
	return splitPort(target)
}

// splitPort returns text that is no host and port as it is.
func splitPort(text string) (address string, port int) {
	host, digits, err := net.SplitHostPort(text)
	number, notNumber := strconv.ParseUint(digits, 10, 16)
	if err != nil || notNumber != nil || strings.Contains(host, "/") {
		return strings.Trim(text, "[]"), 0
	}
	return host, int(number)
}

// setImpliedPort gives the port of a URL that names none. That is not the route's,
// since a host may be called by both http and https.
func setImpliedPort(span trace.Span, e *policy.Event) {
	if e.ImpliedPort == 0 || !span.IsRecording() || e.Route.Target == otherTarget {
		return
	}
	if _, port := splitPort(e.Route.Target); port == 0 {
		span.SetAttributes(semconv.ServerPort(int(e.ImpliedPort)))
	}
}
