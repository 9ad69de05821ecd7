package httpmw

import (
	"context"
	"errors"
	"net/http"

	"github.com/spillway/spillway/adapter"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/httpmw/internal/reqbody"
	"github.com/spillway/spillway/internal/wire/rpc"
	"github.com/spillway/spillway/policy"
)

// Middleware returns a wrapper that puts the inbound policy on a handler. Calls
// that match no rule have limits and counts for each of the router's patterns, if
// it is an *http.ServeMux or sets Request.Pattern, or for each name from WithRoute.
// Under overload their endpoints are told apart whatever the router.
//
// A deadline ends the request's context and its body; the handler must heed it.
// One that then returns without writing is answered for with 504, and a
// body that it had begun is broken off. Panics pass through.
func Middleware(engine *policy.Engine, options ...MiddlewareOption) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		h := &handler{engine: engine, next: next}
		h.patterns.mux, _ = next.(*http.ServeMux)
		h.pattern = h.patterns.of
		for _, option := range options {
			option(h)
		}
		return h
	}
}

type handler struct {
	engine   *policy.Engine
	next     http.Handler
	patterns patterns
	// pattern is patterns.of, bound once.
	pattern func(adapter.Message) string
	advice  adviceCache
	methods rpc.Methods
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	protocol := rpc.Of(r)
	call := adapter.Call{Pattern: h.pattern, RPC: h.methods.Believes(r, protocol), Preflight: isPreflight(r)}
	describe(&call, r, r.Host)
	describeTime(&call, r.Header)

	switch ctx, admission, refusal := adapter.Admit(r.Context(), h.engine, &call); {
	case admission != nil:
		h.serve(ctx, w, r, admission, protocol)
	case refusal.Static != nil:
		writeStatic(w, refusal.Static)
	case refusal.Rejection != nil:
		h.writeRejection(refusing(w, r, protocol, refusal.Rejection.RetryAfter), refusal.Rejection)
	default:
		h.serveExempt(ctx, w, r, protocol)
	}
}

func (h *handler) serveExempt(ctx context.Context, w http.ResponseWriter, r *http.Request, protocol rpc.Protocol) {
	inner := r.WithContext(ctx)
	defer copyBack(r, inner)
	if protocol == rpc.None {
		h.next.ServeHTTP(w, inner)
		return
	}
	writer := newRPCWriter(w, r, protocol)
	h.next.ServeHTTP(writer, inner)
	writer.end(classify.Result{Status: http.StatusOK})
	h.methods.Learn(r, protocol, writer.served)
}

// copyBack is for outer middleware, which reads the pattern from its own request,
// and the server, which removes the files of an upload through it.
func copyBack(outer, inner *http.Request) {
	outer.Pattern, outer.MultipartForm = inner.Pattern, inner.MultipartForm
}

func (h *handler) serve(ctx context.Context, w http.ResponseWriter, r *http.Request, admission *adapter.Admission, protocol rpc.Protocol) {
	both := &struct { // one allocation
		request  http.Request
		response response
	}{*r.WithContext(ctx), response{writer: w, ctx: ctx, admission: admission, http1: r.ProtoMajor == 1}}
	inner, response := &both.request, &both.response
	if headroom := admission.Headroom(); headroom != nil {
		writeHeadroom(w.Header(), headroom)
	}
	if protocol != rpc.None {
		response.rpc = newRPCWriter(w, r, protocol)
		response.rpc.admission, response.writer = admission, response.rpc
	}
	if admission.Shortened() && r.Body != nil && r.Body != http.NoBody {
		response.upload = reqbody.NewIncoming(ctx, r.Body, w)
		inner.Body = response.upload
	}
	result, unfinished := classify.Panicked, false
	defer func() {
		if response.upload != nil {
			response.upload.Release()
		}
		h.patterns.learn(r, inner.Pattern)
		copyBack(r, inner)
		if response.rpc != nil {
			result = response.rpc.end(result)
			h.methods.Learn(r, protocol, response.rpc.served)
		}
		admission.Done(result)
		if unfinished || response.status != 0 && response.stranded() {
			response.breakOff()
		}
	}()

	h.next.ServeHTTP(response.wrap(), inner)
	if response.status == 0 {
		switch err := ctx.Err(); {
		case err == nil:
			response.status = http.StatusOK
		case errors.Is(err, context.DeadlineExceeded):
			response.WriteHeader(http.StatusGatewayTimeout)
		default:
			return
		}
	}
	status := classify.Status(response.status)
	unfinished = response.unfinished() && r.Method != http.MethodHead
	if unfinished {
		status = http.StatusGatewayTimeout
	}
	result = classify.Answer(status, classify.Signals{})
}
