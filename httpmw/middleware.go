package httpmw

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/policy"
)

// Middleware returns a wrapper that puts the inbound policy on a handler. If
// that is an *http.ServeMux, each of its patterns that no rule matches has its
// own limiter and counts.
//
// A deadline ends the request's context and its body; the handler must heed it.
// One that then returns without writing is answered for with 504, and a
// body that it had begun is broken off. Panics pass through.
func Middleware(engine *policy.Engine) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		h := &handler{engine: engine, next: next}
		if mux, ok := next.(*http.ServeMux); ok {
			h.pattern = func(m policy.Message) string {
				r := m.(message).Request
				if r.Method == http.MethodConnect { // its "pattern" can be a raw path
					return ""
				}
				_, pattern := mux.Handler(r)
				return pattern
			}
		}
		return h
	}
}

type handler struct {
	engine  *policy.Engine
	next    http.Handler
	pattern func(policy.Message) string
	advice  adviceCache
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	call := policy.Call{Pattern: h.pattern}
	describe(&call, r, r.Host)
	call.Timeout, call.HasTimeout = timeout(r.Header)
	// The deadline of an upgrade is for its handshake, as in net/http's client.
	handshake := false
	if call.Timeout >= time.Millisecond {
		if whole := first(r.Header, headerBodyTimeout); whole != "" {
			call.Begin = call.Timeout
			call.Timeout, call.HasTimeout = classify.Count(whole, time.Millisecond)
		} else if handshake = len(r.Header["Upgrade"]) > 0; handshake {
			call.Begin, call.HasTimeout = call.Timeout, false
		}
	}

	switch admission, refusal := h.engine.Admit(r.Context(), &call); {
	case admission != nil:
		h.serve(w, r, admission, handshake)
	case refusal.Static != nil:
		writeStatic(w, refusal.Static)
	case refusal.Rejection != nil:
		h.writeRejection(w, refusal.Rejection)
	default:
		h.next.ServeHTTP(w, r)
	}
}

func (h *handler) serve(w http.ResponseWriter, r *http.Request, admission *policy.Admission, handshake bool) {
	status, unfinished := classify.NoStatus, false
	both := &struct { // one allocation
		request  http.Request
		response response
	}{*r.WithContext(admission.Context()), response{writer: w, admission: admission, http1: r.ProtoMajor == 1, handshake: handshake}}
	inner, response := &both.request, &both.response
	if admission.Shortened() && r.Body != nil && r.Body != http.NoBody {
		response.upload = &incomingBody{ReadCloser: r.Body, ctx: admission.Context(), writer: w}
		inner.Body = response.upload
	}
	defer func() {
		if response.upload != nil {
			response.upload.release()
		}
		// Outer middleware reads the pattern from its own request, and the server
		// removes the files of an upload through it.
		r.Pattern, r.MultipartForm = inner.Pattern, inner.MultipartForm
		if admission.Done(status); unfinished || response.status != 0 && response.stranded() {
			response.breakOff()
		}
	}()

	h.next.ServeHTTP(response.wrap(), inner)
	if response.status == 0 {
		switch err := admission.Context().Err(); {
		case err == nil:
			response.status = http.StatusOK
		case errors.Is(err, context.DeadlineExceeded):
			response.WriteHeader(http.StatusGatewayTimeout)
		default:
			return
		}
	}
	status = classify.Status(response.status)
	if unfinished = response.unfinished() && r.Method != http.MethodHead; unfinished {
		status = http.StatusGatewayTimeout
	}
}
