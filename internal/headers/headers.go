// Package headers sorts the names of headers, metadata and query parameters by
// what they mean for an answer or a call that is stored.
package headers

import (
	"slices"
	"strings"
)

var volatile = []string{
	"traceparent", "tracestate", "b3", "x-b3-traceid", "x-b3-spanid", "x-b3-parentspanid", "x-b3-sampled",
	"x-b3-flags", "uber-trace-id", "grpc-trace-bin", "x-amzn-trace-id", "x-cloud-trace-context",
	"x-request-id", "request-id", "x-correlation-id",
	"x-request-timeout-ms", "grpc-timeout", "connect-timeout-ms", "x-envoy-expected-rq-timeout-ms",
	"x-retry-attempt", "grpc-previous-rpc-attempts", "x-priority", "x-caller",
}

// Volatile reports whether a header changes from call to call without changing
// the answer: tracing, request ids, deadlines and our own markers.
func Volatile(name string) bool { return Listed(volatile, name) }

var standard = []string{
	"accept", "accept-encoding", "accept-language", "cache-control", "content-type", "content-encoding",
	"content-language", "content-length", "content-digest", "content-md5", "if-match", "if-none-match",
	"if-unmodified-since", "prefer", "user-agent", "idempotency-key", "x-idempotency-key", "host",
}

// Standard reports whether a header describes a request and holds no secret.
func Standard(name string) bool { return Listed(standard, name) }

var secretWords = []string{
	"authorization", "auth", "authentication", "cookie", "token", "secret", "password", "passwd", "credential",
	"credentials", "signature", "sig", "session", "sessionid", "jwt", "bearer", "apikey", "accesskey", "accesstoken",
	"authtoken", "csrf", "xsrf",
}

// Credential reports whether a name is plainly that of a secret, such as
// X-Api-Key or access_token. X-Author and sort_key are not.
func Credential(name string) bool {
	words := strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return r == '-' || r == '_' || r == '.' })
	for i, word := range words {
		if slices.Contains(secretWords, word) || i > 0 && slices.Contains(secretWords, words[i-1]+word) {
			return true
		}
	}
	return false
}

// Listed reports whether names holds name, in any case.
func Listed(names []string, name string) bool {
	return slices.ContainsFunc(names, func(n string) bool { return len(n) == len(name) && strings.EqualFold(n, name) })
}
