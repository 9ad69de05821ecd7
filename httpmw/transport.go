package httpmw

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/match"
	"github.com/spillway/spillway/policy"
)

// Transport returns a RoundTripper that puts the outbound policy on base, or on
// http.DefaultTransport if base is nil. A local refusal is a *policy.Rejection.
// A call holds its permits until its response body is read to the end or closed.
// As under http.Client.Timeout, the context of Response.Request ends then too.
func Transport(engine *policy.Engine, base http.RoundTripper, opts ...Option) http.RoundTripper {
	if base == nil {
		base = http.DefaultTransport
	}
	t := &transport{engine: engine, base: base, id: rand.Text()}
	for _, opt := range opts {
		opt(t)
	}
	return t
}

// Option configures a Transport.
type Option func(*transport)

// WithDefault answers for the named rule when a call is refused or fails and
// there is no stale answer, in place of the rule's static one. cause is what
// went wrong; if answer fails too, the caller gets the original result.
func WithDefault(rule string, answer func(req *http.Request, cause error) (*http.Response, error)) Option {
	return func(t *transport) {
		if t.defaults == nil {
			t.defaults = map[string]func(*http.Request, error) (*http.Response, error){}
		}
		t.defaults[rule] = answer
	}
}

type idempotentKey struct{}

// Idempotent returns a copy of req that may be sent twice, whatever its method.
func Idempotent(req *http.Request) *http.Request {
	// The URL ties the promise to this request, should its context be reused.
	return req.WithContext(context.WithValue(req.Context(), idempotentKey{}, *req.URL))
}

type transport struct {
	engine   *policy.Engine
	base     http.RoundTripper
	defaults map[string]func(*http.Request, error) (*http.Response, error)
	// id keeps one client's stored answers from another, whose base may hold
	// other credentials.
	id      string
	lookout lookout
}

// outgoing is a request, across its attempts.
type outgoing struct {
	*http.Request
	// bodyTaken is nil if there is no body, and set once an attempt has the original.
	bodyTaken *atomic.Bool
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	out := outgoing{Request: req}
	host, port := match.Target(req.URL)
	call := policy.Call{HasDefault: t.defaults != nil, ImpliedPort: port}
	describe(&call, req, host)
	if classify.Request(req.Method, nil) == classify.Unsafe {
		call.Idempotent = classify.Request(req.Method, req.Header) != classify.Unsafe ||
			req.Context().Value(idempotentKey{}) == *req.URL
	}
	if req.Body != nil && req.Body != http.NoBody {
		// Trailers are written as the body is read, so attempts cannot share them.
		out.bodyTaken, call.Once = new(atomic.Bool), req.GetBody == nil || len(req.Trailer) > 0
		defer out.closeUnsentBody()
	}
	call.Stream = len(req.Header["Upgrade"]) > 0 || namesEvents(req.Header, "Accept")

	if from := req.Response; from != nil && from.Request != nil {
		// A deadline that is only the caller's own, which may lift, is known already.
		callers, _ := req.Context().Deadline()
		if at, ok := from.Request.Context().Deadline(); ok && !at.Equal(callers) {
			call.Timeout, call.HasTimeout = time.Until(at), true
		}
	}

	reply := policy.Send(req.Context(), t.engine, &call, out, t)
	if reply.Err != nil {
		return nil, reply.Err
	}
	if reply.Lease != nil {
		return t.hold(reply.Answer, reply.Lease), nil
	}
	return reply.Answer, nil
}

func (o outgoing) closeUnsentBody() {
	if !o.bodyTaken.Swap(true) {
		_ = o.Body.Close()
	}
}

// CloseIdleConnections passes on http.Client's call.
func (t *transport) CloseIdleConnections() {
	if base, ok := t.base.(interface{ CloseIdleConnections() }); ok {
		base.CloseIdleConnections()
	}
}

type reply = policy.Reply[*http.Response]

func (t *transport) Send(ctx context.Context, out outgoing, attempt policy.Attempt) reply {
	req := out.WithContext(ctx)
	req.Header = tell(out.Request, &attempt)
	if out.bodyTaken != nil {
		if out.bodyTaken.Swap(true) {
			var err error
			if req.Body, err = out.GetBody(); err != nil {
				return reply{Err: err, Result: classify.Result{Class: classify.Ignored, Status: classify.NoStatus}}
			}
		}
		// A small body in memory is sent at once, and is faster left unwrapped.
		if out.GetBody == nil || req.ContentLength <= 0 || req.ContentLength > 64<<10 {
			req.Body = &upload{ReadCloser: req.Body, ctx: ctx, clock: attempt.Clock, length: req.ContentLength}
		}
	}

	resp, err := t.base.RoundTrip(req)
	if err != nil {
		if stalled(req) || unsendable(req, err) {
			// It is the caller's own doing, which a caller's client can bring about.
			return reply{Err: err, Result: classify.Result{Class: classify.Ignored, Status: classify.NoStatus}}
		}
		return reply{Err: err, Result: classify.Error(err)}
	}
	if resp.Body == nil {
		resp.Body = http.NoBody
	}
	r := reply{Answer: resp, Result: result(resp), Open: resp.Body != http.NoBody}
	r.Stream = resp.ContentLength < 0 && namesEvents(resp.Header, "Content-Type")
	if resp.StatusCode == http.StatusGatewayTimeout && stalled(req) {
		r.Result.Class, r.Result.Retry = classify.Ignored, false
	}
	return r
}

// Copy lets an attempt that lost a race outlive the caller's hold on its request.
func (*transport) Copy(out outgoing) outgoing {
	out.Request = out.Clone(out.Context())
	return out
}

// tell returns the request's headers with what the peer is to know of an attempt.
func tell(req *http.Request, attempt *policy.Attempt) http.Header {
	if attempt.Timeout == 0 && attempt.Retry == 0 && attempt.Key == "" && attempt.Scrub == (policy.Scrub{}) && !attempt.Racing {
		return req.Header
	}
	header := maps.Clone(req.Header)
	if header == nil {
		header = http.Header{}
	}
	if attempt.Timeout > 0 {
		header[headerTimeout] = []string{strconv.FormatInt(max(attempt.Timeout.Milliseconds(), 1), 10)}
		delete(header, headerBodyTimeout) // A proxy may have copied its caller's.
	}
	if attempt.Lifts {
		whole := "none"
		if attempt.Whole > 0 {
			whole = strconv.FormatInt(attempt.Whole.Milliseconds(), 10)
		}
		header[headerBodyTimeout] = []string{whole}
	}
	if attempt.Retry > 0 {
		header.Set(policy.HeaderRetryAttempt, strconv.Itoa(attempt.Retry))
	}
	if attempt.Key != "" {
		header.Set(policy.HeaderIdempotencyKey, attempt.Key)
	}
	if attempt.Scrub.Priority {
		delete(header, policy.HeaderPriority)
	}
	if attempt.Scrub.Caller {
		delete(header, policy.HeaderCaller)
	}
	if redirectedAway(req) {
		return header
	}
	if attempt.Priority != 0 {
		header.Set(policy.HeaderPriority, attempt.Priority.String())
	}
	if attempt.Caller != "" {
		header.Set(policy.HeaderCaller, attempt.Caller)
	}
	return header
}

// redirectedAway reports whether redirects have led to another host than the
// one that the program asked for.
func redirectedAway(req *http.Request) bool {
	origin := req
	for origin.Response != nil && origin.Response.Request != nil {
		origin = origin.Response.Request
	}
	return origin.URL.Host != req.URL.Host
}

func (*transport) Fail(out outgoing, status classify.Status) reply {
	if status == classify.NoStatus {
		err := fmt.Errorf("spillway: injected fault: %w", syscall.ECONNRESET)
		return reply{Err: err, Result: classify.Error(err)}
	}
	if !status.IsHTTP() {
		status = http.StatusServiceUnavailable
	}
	resp := newResponse(out.Request, int(status), http.Header{"Content-Type": {"text/plain"}}, []byte("spillway: injected fault\n"))
	return reply{Answer: resp, Result: result(resp)}
}

// Discard drains a little, because HTTP/1 drops a connection whose body was not
// read to its end. An endless or trickling body is cut off.
func (*transport) Discard(resp *http.Response) {
	if resp.ProtoMajor < 2 && resp.StatusCode != http.StatusSwitchingProtocols {
		drain(resp.Body, resp.Body, 64<<10, 50*time.Millisecond)
	}
	_ = resp.Body.Close()
}

func drain(from io.Reader, body io.Closer, most int64, patience time.Duration) {
	timer := time.AfterFunc(patience, func() { _ = body.Close() })
	defer timer.Stop()
	_, _ = io.CopyN(io.Discard, from, most) // It ends in an error either way.
}
