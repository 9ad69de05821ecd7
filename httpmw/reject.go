package httpmw

import (
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/policy"
)

// problem is an error response, made ahead of time because a flood needs many.
// Its header values are shared, and have no room to be appended to.
type problem struct {
	status int
	reason []string
	body   []byte
}

func newProblem(status int, reason policy.Reason, detail string) *problem {
	body := fmt.Sprintf(`{"type":"about:blank","title":%q,"status":%d,"detail":%q`, http.StatusText(status), status, detail)
	if reason == "" {
		return &problem{status: status, body: []byte(body + "}\n")}
	}
	return &problem{status, []string{string(reason)}, fmt.Appendf(nil, "%s,\"reason\":%q}\n", body, reason)}
}

var (
	rejections = map[policy.Reason]*problem{
		policy.RateLimited:      newProblem(http.StatusTooManyRequests, policy.RateLimited, "The rate limit is used up."),
		policy.Overloaded:       newProblem(http.StatusServiceUnavailable, policy.Overloaded, "The service is overloaded."),
		policy.BulkheadFull:     newProblem(http.StatusServiceUnavailable, policy.BulkheadFull, "Too many such calls are in flight."),
		policy.SwitchedOff:      newProblem(http.StatusServiceUnavailable, policy.SwitchedOff, "This feature is switched off."),
		policy.ReadOnly:         newProblem(http.StatusServiceUnavailable, policy.ReadOnly, "The service is read-only for now."),
		policy.DeadlineTooShort: newProblem(http.StatusGatewayTimeout, policy.DeadlineTooShort, "Too little time is left to begin."),
	}
	unavailable = newProblem(http.StatusServiceUnavailable, "", "A dependency is unavailable.")
	timedOut    = newProblem(http.StatusGatewayTimeout, "", "A dependency did not answer in time.")
	failed      = newProblem(http.StatusBadGateway, "", "A dependency failed.")
	ourMistake  = newProblem(http.StatusInternalServerError, "", "The service made a call that was not valid.")

	notFound = newProblem(http.StatusNotFound, "", "There is no such thing.")
	conflict = newProblem(http.StatusConflict, "", "It conflicts with the present state.")
	invalid  = newProblem(http.StatusBadRequest, "", "The request is not valid.")
	tooLarge = newProblem(http.StatusRequestEntityTooLarge, "", "The request is too large.")
	// abandoned has the status that nginx logs for a client that has left.
	abandoned = newProblem(499, "", "The request was cancelled.")
	// clientErrors leaves out a dependency's refusal of our own credentials.
	clientErrors = map[classify.Status]*problem{
		classify.NoStatus: notFound, classify.NotFound: notFound,
		classify.AlreadyExists: conflict, classify.Aborted: conflict,
		classify.InvalidArgument: invalid, classify.FailedPrecondition: invalid, classify.OutOfRange: invalid,
	}

	problemJSON = []string{"application/problem+json"}
	no, yes     = []string{"false"}, []string{"true"}
)

func (p *problem) write(w http.ResponseWriter, header http.Header) {
	header["Content-Type"] = problemJSON
	w.WriteHeader(p.status)
	_, _ = w.Write(p.body) // The client may be gone.
}

// rejectReason returns "" for a value that is some other program's.
func rejectReason(header http.Header) string {
	if reason := first(header, headerRejectReason); rejections[policy.Reason(reason)] != nil {
		return reason
	}
	return ""
}

// ownReason tells a rejection by middleware nested in this process from a
// dependency's that a proxy has copied: only ours is the very same slice.
func ownReason(values []string) bool {
	return &rejections[policy.Reason(values[0])].reason[0] == &values[0]
}

func (h *handler) writeRejection(w http.ResponseWriter, rejection *policy.Rejection) {
	p, header := rejections[rejection.Reason], w.Header()
	header[headerRejectReason] = p.reason
	if rejection.RetryAfter <= 0 {
		header[headerShouldRetry] = no
	} else {
		a := h.advice.on(rejection)
		header[headerRetryAfter] = a.retryAfter[:]
		if rejection.Reason == policy.RateLimited {
			header[headerRateLimit], header[headerRateLimitPolicy] = a.state[:], a.quota[:]
		}
	}
	p.write(w, header)
}

// writeUnavailable answers for a dependency's rejection, whose status and
// advice are about the dependency and would mislead our own caller.
func writeUnavailable(w http.ResponseWriter) {
	header := w.Header()
	for _, name := range [...]string{
		headerRejectReason, headerRetryAfter, headerRateLimit, headerRateLimitPolicy, "Content-Length", "Content-Encoding",
	} {
		delete(header, name)
	}
	header[headerShouldRetry], header[headerDownstream] = no, yes
	unavailable.write(w, header)
}

func writeStatic(w http.ResponseWriter, static *policy.Static) {
	markStatic(w.Header(), static)
	w.WriteHeader(static.Status)
	_, _ = io.WriteString(w, static.Body) // The client may be gone.
}

func markStatic(header http.Header, static *policy.Static) {
	header.Set("Content-Type", static.ContentType)
	header.Set(policy.HeaderFallback, string(policy.FallbackStatic))
	// A cache must not go on serving it once the real answer is back.
	header.Set("Cache-Control", "no-store")
}

// Error answers a request for a dependency's error, and gives away none of its
// text: 202 for policy.ErrQueued, 503 and "don't retry" for a rejection, 504 for
// a timeout, a 4xx for the client's own doing, 503 for a dependency that says it is
// unavailable, 500 for a statement or a command that is wrong, and 502 for the rest.
// Use it in a ReverseProxy's ErrorHandler too.
func Error(w http.ResponseWriter, err error) {
	header := w.Header()
	_, overCap := errors.AsType[*http.MaxBytesError](err)
	switch result := classify.Error(err); {
	case errors.Is(err, policy.ErrQueued):
		header.Set(policy.HeaderFallback, string(policy.FallbackQueued))
		w.WriteHeader(http.StatusAccepted)
	case errors.Is(err, policy.ErrRejected), result.Reason != "":
		writeUnavailable(w)
	case overCap:
		tooLarge.write(w, header)
	case errors.As(err, new(requestError)) && result.Class != classify.Timeout && result.Class != classify.Cancelled:
		invalid.write(w, header)
	case result.Class == classify.Cancelled:
		abandoned.write(w, header)
	case result.Class == classify.Timeout:
		timedOut.write(w, header)
	case result.Class == classify.ClientError && clientErrors[result.Status] != nil:
		clientErrors[result.Status].write(w, header)
	default:
		if !result.Retry {
			header[headerShouldRetry] = no
		}
		serverError(&result).write(w, header)
	}
}

func serverError(result *classify.Result) *problem {
	switch {
	case result.Status == classify.Unavailable:
		return unavailable
	case result.Status == classify.Internal && result.Class == classify.Ignored:
		return ourMistake
	}
	return failed
}
