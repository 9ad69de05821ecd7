// Package httpmw puts a policy on net/http: [Middleware] on a server's
// handlers, and [Transport] on a client. It translates; the engine decides.
package httpmw

import (
	"context"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/spillway/spillway/adapter"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/wire/clientaddr"
	"github.com/spillway/spillway/policy"
)

const (
	headerTimeout = "X-Request-Timeout-Ms"
	// headerEnvoyTimeout is on a clock that starts after the upload, and may stop at
	// the response's headers. So it is no deadline.
	headerEnvoyTimeout = "X-Envoy-Expected-Rq-Timeout-Ms"
	// headerDownstream marks a failure that came of a refusal further down the chain.
	headerDownstream   = "X-Rejected-Downstream"
	headerShouldRetry  = "X-Should-Retry"
	headerRejectReason = "X-Reject-Reason"
	headerRetryAfter   = "Retry-After"
	// net/http spells these so; header names have no case.
	headerRateLimit       = "Ratelimit"
	headerRateLimitPolicy = "Ratelimit-Policy"
)

// message shows a request to the engine.
type message struct{ *http.Request }

func (m message) Values(_ context.Context, name string) []string {
	if name == "Host" { // net/http moves it out of the map
		return []string{m.Host}
	}
	return m.Header[name]
}
func (m message) Peer(context.Context) netip.Addr    { return clientaddr.Parse(m.RemoteAddr) }
func (message) Safety(method string) classify.Safety { return classify.Request(method, nil) }

// describe fills in what both directions read from a request.
func describe(call *adapter.Call, r *http.Request, host string) {
	call.Protocol, call.Message, call.Resource = policy.HTTP, message{r}, true
	call.Target, call.Method, call.Path, call.Query = host, r.Method, r.URL.EscapedPath(), r.URL.RawQuery
	if call.Method == "" {
		call.Method = http.MethodGet
	}
}

func first(header http.Header, canonicalName string) string {
	if values := header[canonicalName]; len(values) > 0 {
		return values[0]
	}
	return ""
}

// namesEvents reports whether a header begins with the type of server-sent events.
func namesEvents(header http.Header, canonicalName string) bool {
	return strings.HasPrefix(first(header, canonicalName), "text/event-stream")
}

// timeout returns the shortest time that the request's headers allow. One that
// makes no sense is passed over.
func timeout(header http.Header) (shortest time.Duration, found bool) {
	note := func(d time.Duration, ok bool) {
		if ok && (!found || d < shortest) {
			shortest, found = d, true
		}
	}
	for _, value := range header[headerTimeout] {
		note(classify.Count(value, time.Millisecond))
	}
	for _, value := range header["Grpc-Timeout"] {
		note(grpcTimeout(value))
	}
	for _, value := range header["Connect-Timeout-Ms"] {
		d, ok := classify.Count(value, time.Millisecond)
		note(d, ok && d > 0) // Connect has no zero.
	}
	return shortest, found
}

// describeTime fills in how long an inbound request's caller waits.
func describeTime(call *adapter.Call, header http.Header) {
	call.Timeout, call.HasTimeout = timeout(header)
	if values := header[headerEnvoyTimeout]; len(values) > 0 {
		call.Patience, _ = classify.Count(values[0], time.Millisecond)
	}
	// The timeout of an upgrade is for its handshake, as in net/http's client.
	if call.Timeout >= time.Millisecond && len(header["Upgrade"]) > 0 {
		call.Patience, call.HasTimeout = call.Timeout, false
	}
}

func grpcTimeout(value string) (time.Duration, bool) {
	if len(value) < 2 || len(value) > 9 {
		return 0, false
	}
	unit := strings.IndexByte("HMSmun", value[len(value)-1])
	if unit < 0 {
		return 0, false
	}
	units := [...]time.Duration{time.Hour, time.Minute, time.Second, time.Millisecond, time.Microsecond, time.Nanosecond}
	return classify.Count(value[:len(value)-1], units[unit])
}

// result classifies a response by its status and what it says about retrying.
func result(resp *http.Response) classify.Result {
	var signals classify.Signals
	if resp.StatusCode >= http.StatusBadRequest {
		signals = classify.HeaderSignals(classify.Status(resp.StatusCode), resp.Header, time.Now())
		signals.Reason = rejectReason(resp.Header)
		signals.Downstream = len(resp.Header[headerDownstream]) > 0
	}
	return classify.Answer(classify.Status(resp.StatusCode), signals)
}
