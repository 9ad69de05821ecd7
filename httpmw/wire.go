// Package httpmw puts a policy on net/http: [Middleware] on a server's
// handlers, and [Transport] on a client. It translates; the engine decides.
package httpmw

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/spillway/spillway/adapter"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/wire/clientaddr"
	"github.com/spillway/spillway/internal/wire/rpc"
	"github.com/spillway/spillway/policy"
)

const (
	headerTimeout = "X-Request-Timeout-Ms"
	// headerEnvoyTimeout is on a clock that starts after the upload, and may stop at
	// the response's headers. So it is no deadline.
	headerEnvoyTimeout = "X-Envoy-Expected-Rq-Timeout-Ms"
	// headerDownstream marks a failure that came of a refusal further down the chain.
	headerDownstream   = rpc.HeaderDownstream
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

func (m message) Peer(ctx context.Context) netip.Addr {
	return clientaddr.Of(m.RemoteAddr, func() net.Addr {
		local, _ := ctx.Value(http.LocalAddrContextKey).(net.Addr)
		return local
	})
}

func (m message) Accepts(static *policy.Static) bool { return accepts(m.Request, static) }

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
	shortest, found = rpc.Timeout(header)
	for _, value := range header[headerTimeout] {
		if d, ok := classify.Count(value, time.Millisecond); ok && (!found || d < shortest) {
			shortest, found = d, true
		}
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

// isPreflight reports whether a request is a browser's CORS preflight, which has
// neither credentials nor a body.
func isPreflight(r *http.Request) bool {
	return r.Method == http.MethodOptions && r.ContentLength == 0 &&
		len(r.Header["Origin"]) > 0 && len(r.Header["Access-Control-Request-Method"]) > 0 &&
		len(r.Header["Cookie"])+len(r.Header["Authorization"]) == 0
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
