// Package contract holds the types that an adapter and the engine exchange.
// Package adapter names them all, and has the functions to call.
package contract

import (
	"context"
	"net/netip"
	"net/textproto"
	"time"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/config"
)

// The headers that services running Spillway exchange. gRPC metadata has the
// same names, in lower case.
const (
	HeaderRetryAttempt   = "X-Retry-Attempt"
	HeaderPriority       = "X-Priority"
	HeaderCaller         = "X-Caller"
	HeaderFallback       = "X-Fallback"
	HeaderIdempotencyKey = "Idempotency-Key"
)

// Call describes one call, in terms that all transports share. Only Method is
// required.
type Call struct {
	// Protocol says which of a rule's keys matches the call. Any but HTTP and
	// GRPC is matched by `func:`.
	Protocol config.Protocol
	// Target is the HTTP host or the gRPC target.
	Target string
	// Method is the HTTP method, pkg.Service/Method, or the name that `func:` matches.
	Method string
	// Path and Query are those of an HTTP call, escaped.
	Path, Query string
	// Message gives the headers and the peer. It may be nil.
	Message Message
	// Pattern, if set, names the route of an HTTP call that matches no rule.
	Pattern func(Message) string
	// Route, if set, names the endpoint of an outbound call, in telemetry too.
	Route string
	// Cost replaces the rule's, if above zero.
	Cost int
	// Within is the permit of a call that this one is a part of, as a statement is of
	// its transaction. It then takes no second place where that one holds a place.
	Within Holder

	// Timeout, if HasTimeout is set, is what an inbound call's headers allow it,
	// or what is left of the outbound call that was redirected to this one.
	Timeout time.Duration
	// Patience, if above zero, is how long an inbound call's caller is thought to
	// wait for an answer to begin. It bounds queueing, and ends no context.
	Patience   time.Duration
	HasTimeout bool
	// ImpliedPort is the port of an outbound HTTP call whose Target names none.
	ImpliedPort uint16

	// The rest are the call's traits.

	// Idempotent is the caller's word that this call may be sent twice.
	Idempotent bool
	// Once marks a call that cannot be sent again, such as one whose body
	// cannot be read twice.
	Once bool
	// Outlives marks a call that may go on after its answer has begun, as a
	// response's body or a query's rows do.
	Outlives bool
	// Stream marks a call that is meant to stay open.
	Stream bool
	// Resource says that Target, Path and Query name what is read or written.
	Resource bool
	// RPC says that an HTTP call speaks gRPC, gRPC-Web or Connect, so that `grpc:`
	// rules match the method that its Path ends in.
	RPC bool
	// Preflight marks a browser's question about a call that it has yet to make.
	Preflight bool
	// Program marks a call whose attempts run the program's own code, which
	// reads its context and may make calls of its own.
	Program bool
	// Bare says that the transport runs none of the program's code, which might
	// find a user's credentials in the context.
	Bare bool
	// Borrows says that an attempt reads its caller's memory, and returns as soon
	// as it is cancelled. A hedge that lost is then waited for.
	Borrows bool
	// SelfBounded says that the transport has a timeout of its own for the call.
	SelfBounded bool
	// FixedHeaders says that a handler cannot change an inbound call's headers,
	// so that they need not be read until something asks for them.
	FixedHeaders bool
	// HasDefault says that the program may have a fallback of its own for it.
	HasDefault bool
}

// Holder is a Permit, whatever its type of answer.
type Holder interface {
	End(result classify.Result, err error) error
}

// Message is an adapter's view of a request. The engine asks only for what a
// policy needs, so that a call pays for nothing else.
type Message interface {
	// Values returns a header's or a metadata entry's values.
	Values(ctx context.Context, canonicalName string) []string
	// Peer returns the socket's other end for an inbound call, if it is known.
	Peer(ctx context.Context) netip.Addr
	// Safety says what repeating any call of the method does.
	Safety(method string) classify.Safety
}

// Choosy is a Message whose sender cannot read every static answer.
type Choosy interface {
	Accepts(static *config.Static) bool
}

// Header returns the first value of a header or a metadata entry, or "".
func (c *Call) Header(ctx context.Context, name string) string {
	if c.Message == nil {
		return ""
	}
	if values := c.Message.Values(ctx, textproto.CanonicalMIMEHeaderKey(name)); len(values) > 0 {
		return values[0]
	}
	return ""
}
