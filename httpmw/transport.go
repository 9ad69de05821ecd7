package httpmw

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"strconv"
	"syscall"
	"time"

	"github.com/spillway/spillway/adapter"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/httpmw/internal/replicas"
	"github.com/spillway/spillway/httpmw/internal/reqbody"
	"github.com/spillway/spillway/internal/match"
	"github.com/spillway/spillway/internal/wire/rpc"
	"github.com/spillway/spillway/policy"
)

// Transport returns a RoundTripper that puts the outbound policy on base, or on
// http.DefaultTransport if base is nil. A local refusal is a *policy.Rejection.
// A call holds its permit until its response body is read to the end or closed.
// As under http.Client.Timeout, the context of Response.Request ends then too.
func Transport(engine *policy.Engine, base http.RoundTripper, opts ...Option) http.RoundTripper {
	if base == nil {
		base = http.DefaultTransport
	}
	t := &transport{engine: engine, id: rand.Text()}
	for _, opt := range opts {
		opt(t)
	}
	_, plain := base.(*http.Transport)
	t.bare = plain && len(t.layers) == 0
	t.startRouter(base)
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
	router   *replicas.Router
	layers   []func(http.RoundTripper) http.RoundTripper
	resolver *net.Resolver
	defaults map[string]func(*http.Request, error) (*http.Response, error)
	// id keeps one client's stored answers from another, whose base may hold
	// other credentials.
	id          string
	leakWatcher leakWatcher
	// bare is set if there is only net/http below.
	bare bool
}

// outgoing is a request, across its attempts.
type outgoing struct {
	*http.Request
	// body is nil if there is none.
	body *reqbody.Outgoing
	rpc  rpc.Protocol
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	out := outgoing{Request: req, body: reqbody.Of(req), rpc: rpc.Of(req)}
	host, port := match.Target(req.URL)
	call := adapter.Call{Outlives: true, Bare: t.bare, HasDefault: t.defaults != nil, ImpliedPort: port, Route: routeOf(req)}
	describe(&call, req, host)
	if classify.Request(req.Method, nil) == classify.Unsafe {
		call.Idempotent = classify.Request(req.Method, req.Header) != classify.Unsafe ||
			req.Context().Value(idempotentKey{}) == *req.URL
	}
	if out.body != nil {
		// Trailers are written as the body is read, so attempts cannot share them.
		call.Once = req.GetBody == nil || len(req.Trailer) > 0
		defer out.body.CloseUnsent()
	}
	call.Stream = isStream(req)
	call.RPC = out.rpc != rpc.None
	if from := req.Response; from != nil && from.Request != nil {
		if at, ok := from.Request.Context().Deadline(); ok {
			call.Timeout, call.HasTimeout = time.Until(at), true
		}
	}

	reply := adapter.Send(req.Context(), t.engine, &call, out, t)
	if reply.Err != nil {
		return nil, reply.Err
	}
	if reply.Permit != nil {
		return t.hold(req, reply.Answer, reply.Permit), nil
	}
	return reply.Answer, nil
}

func isStream(req *http.Request) bool {
	return len(req.Header["Upgrade"]) > 0 || namesEvents(req.Header, "Accept") || rpc.OfContent(req.Header) == rpc.ConnectStream
}

// CloseIdleConnections passes on http.Client's call.
func (t *transport) CloseIdleConnections() { t.router.CloseIdleConnections() }

type reply = adapter.Reply[*http.Response]

func (t *transport) Send(ctx context.Context, out outgoing, attempt adapter.Attempt) reply {
	req := out.WithContext(ctx)
	req.Close = req.Close || attempt.Reconnect
	if out.body != nil {
		if err := out.body.Attach(req, attempt.Clock); err != nil {
			return reply{Err: err, Result: classify.Error(err), CallersFault: true}
		}
	}

	if attempt.Timeout > 0 && out.body != nil { // Copying or rewinding a body takes time.
		due, _ := ctx.Deadline()
		attempt.Timeout = max(time.Until(due), time.Nanosecond)
	}
	req.Header = tell(out, &attempt)

	var sent *copies
	if attempt.Key != "" && first(out.Header, policy.HeaderIdempotencyKey) == "" {
		req, sent = countCopies(req)
	}
	var r reply
	if attempt.Places != nil && attempt.Places.Named() {
		r = t.sendToReplica(req, out.body, attempt.Places, sent)
	} else {
		resp, err := t.router.Direct().RoundTrip(req)
		r = replyTo(req, sent, resp, err)
	}
	if out.rpc != rpc.None && r.Err == nil {
		judgeRPC(&r, out.rpc, &attempt)
	}
	return r
}

// replyTo reports the facts of a round trip.
func replyTo(req *http.Request, sent *copies, resp *http.Response, err error) reply {
	if err == nil && sent.inDoubt(resp) {
		_ = resp.Body.Close()
		err = errResent
	}
	if err != nil {
		r := failedReply(req, err)
		r.Result.Unsent = r.Result.Unsent && !sent.left()
		return r
	}
	if resp.Body == nil {
		resp.Body = http.NoBody
	}
	return reply{
		Answer: resp, Result: result(resp), Open: resp.Body != http.NoBody,
		Stream:       resp.ContentLength < 0 && namesEvents(resp.Header, "Content-Type"),
		CallersFault: resp.StatusCode == http.StatusGatewayTimeout && reqbody.Stalled(req),
	}
}

func (t *transport) Sender(_ context.Context, out outgoing) (string, map[string][]string, bool) {
	return t.id + out.URL.User.String(), out.Header, true
}

// Copy lets an attempt that lost a race outlive the caller's hold on its request.
func (*transport) Copy(out outgoing) (outgoing, bool) {
	out.Request = out.Clone(out.Context())
	return out, out.body.Share()
}

// tell returns the request's headers with what the peer is to know of an attempt.
func tell(req outgoing, attempt *adapter.Attempt) http.Header {
	if attempt.Timeout == 0 && attempt.Retry == 0 && attempt.Key == "" && attempt.Scrub == (adapter.Scrub{}) && !attempt.Racing {
		return req.Header
	}
	header := maps.Clone(req.Header)
	if header == nil {
		header = http.Header{}
	}
	if attempt.Timeout > 0 {
		header[headerTimeout] = []string{strconv.FormatInt(max(attempt.Timeout.Milliseconds(), 1), 10)}
		req.rpc.Shorten(header, attempt.Timeout)
	}
	if attempt.Retry > 0 {
		header.Set(policy.HeaderRetryAttempt, strconv.Itoa(attempt.Retry))
	}
	if attempt.Key != "" {
		header.Set(policy.HeaderIdempotencyKey, attempt.Key)
	}
	if attempt.Scrub.Rest {
		delete(header, headerTimeout)
		delete(header, policy.HeaderRetryAttempt)
	}
	if attempt.Scrub.Priority {
		delete(header, policy.HeaderPriority)
	}
	if attempt.Scrub.Caller {
		delete(header, policy.HeaderCaller)
	}
	if redirectedAway(req.Request) {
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
	if out.rpc != rpc.None && status.IsGRPC() {
		return rpcFailure(out.Request, out.rpc, status, "spillway: injected fault")
	}
	if !status.IsHTTP() {
		status = http.StatusServiceUnavailable
	}
	resp := newResponse(out.Request, int(status), http.Header{"Content-Type": {"text/plain"}}, []byte("spillway: injected fault\n"))
	return reply{Answer: resp, Result: result(resp)}
}

// Discard leaves it to net/http to read the rest, and so to keep the connection.
func (*transport) Discard(resp *http.Response) { _ = resp.Body.Close() }

// An error's body is taken into memory this far, and for this long.
const (
	drainBytes = 64 << 10
	drainTime  = 50 * time.Millisecond
)

// Detach takes an error's body into memory. One that is endless or trickles is cut
// off, and ends in an error.
func (*transport) Detach(resp *http.Response, cancel func()) *http.Response {
	body := resp.Body
	defer body.Close()
	defer interruptAfter(drainTime, body, cancel).Stop()
	var kept bytes.Buffer
	var rest io.Reader = http.NoBody
	if _, err := io.CopyN(&kept, body, drainBytes); !errors.Is(err, io.EOF) {
		rest = cutShort{}
	}
	resp.Body = io.NopCloser(io.MultiReader(&kept, rest))
	return resp
}

type cutShort struct{}

func (cutShort) Read([]byte) (int, error) { return 0, io.ErrUnexpectedEOF }

// interruptAfter ends a Read that takes too long. net/http heeds the request's
// context at once, and a Close only later; other transports may heed only that.
func interruptAfter(patience time.Duration, body io.Closer, cancel func()) *time.Timer {
	return time.AfterFunc(patience, func() {
		cancel()
		_ = body.Close()
	})
}
