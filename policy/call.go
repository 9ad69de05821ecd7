package policy

import (
	"context"
	"errors"
	"net/netip"
	"net/textproto"
	"time"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/match"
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

// Call describes one call, in terms that all transports share.
type Call struct {
	Protocol Protocol
	// Target is the HTTP host or the gRPC target.
	Target string
	// Method is the HTTP method, pkg.Service/Method, or the name given to Do.
	Method string
	// Path and Query are those of an HTTP call, escaped.
	Path, Query string
	// Message is nil for Do.
	Message Message
	// Pattern, if set, names the route of an HTTP call that matches no rule.
	Pattern func(Message) string

	// Timeout, if HasTimeout is set, is what an inbound call's headers allow it,
	// or what is left of the outbound call that was redirected to this one.
	Timeout    time.Duration
	HasTimeout bool
	// Begin, if above zero, is how long its caller waits for the answer to begin.
	Begin time.Duration
	// Idempotent is the caller's word that this call may be sent twice.
	Idempotent bool
	// Once marks a call that cannot be sent again, such as one whose body
	// cannot be read twice.
	Once bool
	// Stream marks a call that is meant to stay open.
	Stream bool
	// HasDefault says that the program may have a fallback of its own for it.
	HasDefault bool
	// ImpliedPort is the port of an outbound HTTP call whose Target names none.
	ImpliedPort uint16
	// Cost replaces the rule's, if above zero.
	Cost int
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

// Header returns the first value of a header or a metadata entry, or "".
func (c *Call) Header(ctx context.Context, name string) string {
	return c.header(ctx, textproto.CanonicalMIMEHeaderKey(name))
}

func (c *Call) header(ctx context.Context, name string) string {
	if values := c.values(ctx, name); len(values) > 0 {
		return values[0]
	}
	return ""
}

func (c *Call) values(ctx context.Context, name string) []string {
	if c.Message == nil {
		return nil
	}
	return c.Message.Values(ctx, name)
}

// request is one call on its way through the engine.
type request struct {
	progress
	call    Call
	pattern *match.Pattern
	// wouldRefuse is set once shadow mode has reported the call. Enforcing would
	// have ended it there, so later steps in shadow mode pass it over.
	wouldRefuse bool
}

// progress is all that is needed to end a call. It is kept small, since a body
// or a stream takes it to the heap.
type progress struct {
	*plan
	ctx    context.Context
	began  time.Duration
	stream bool

	// The rest are for outbound calls. due is the deadline, or never. own is set
	// if the rule set it, and not the caller.
	terms
	own     bool
	due     time.Duration
	serving *scope
}

func (r *request) cancelled() bool {
	err := r.ctx.Err()
	return err != nil && errors.Is(err, context.Canceled)
}
