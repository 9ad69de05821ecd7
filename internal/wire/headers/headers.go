// Package headers sorts the names of headers, metadata and query parameters by
// what they mean for an answer or a call that is stored, and copies them.
package headers

import (
	"slices"
	"strings"
)

var volatile = []string{
	"traceparent", "tracestate", "b3", "x-b3-traceid", "x-b3-spanid", "x-b3-parentspanid", "x-b3-sampled",
	"x-b3-flags", "uber-trace-id", "grpc-trace-bin", "x-amzn-trace-id", "x-cloud-trace-context",
	"x-request-id", "request-id", "x-correlation-id",
	"x-request-timeout-ms", "x-body-timeout-ms", "grpc-timeout", "connect-timeout-ms", "x-envoy-expected-rq-timeout-ms",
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

// Credential reports whether a header's name is plainly that of a secret, such
// as X-Api-Key. X-Author and X-Sort-Key are not.
func Credential(name string) bool {
	words := strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return r == '-' || r == '_' || r == '.' })
	for i, word := range words {
		if slices.Contains(secretWords, word) || i > 0 && slices.Contains(secretWords, words[i-1]+word) {
			return true
		}
	}
	return false
}

// CredentialParameter reports whether a query parameter can only be a secret.
func CredentialParameter(name string) bool {
	return Listed([]string{"access_token", "api_key", "api-key", "apikey", "client_secret"}, name)
}

// DoubtfulParameter reports whether a query parameter may be a secret, or may
// be data, as key and session_id may.
func DoubtfulParameter(name string) bool {
	name = strings.ToLower(name)
	holds := func(word string) bool { return strings.Contains(name, word) }
	return name == "code" || Credential(name) ||
		slices.ContainsFunc([]string{"key", "token", "secret", "pass", "pwd", "session", "signature"}, holds)
}

// Listed reports whether names holds name, in any case.
func Listed(names []string, name string) bool {
	return slices.ContainsFunc(names, func(n string) bool { return equal(n, name) })
}

func equal(a, b string) bool { return len(a) == len(b) && strings.EqualFold(a, b) }
