package httpmw

import (
	"cmp"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/spillway/spillway/adapter"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/wire/rpc"
	"github.com/spillway/spillway/policy"
)

// rpcWriter is the way to a gRPC, gRPC-Web or Connect client. It puts our own errors
// in that client's protocol, and finds the status among what the handler writes.
type rpcWriter struct {
	http.ResponseWriter
	protocol    rpc.Protocol
	contentType string
	// wait is a rejection's, which Retry-After rounds up to a second.
	wait time.Duration
	// admission is nil for a call that was refused, or is exempt.
	admission *adapter.Admission

	scanner rpc.Scanner
	// begun is set once the status is written, and replaced if the body is ours.
	begun, replaced bool
	// served is set at the end if the handler showed that it has the method.
	served bool

	// mu keeps the timer from using an admission that is done.
	mu        sync.Mutex
	lingering *time.Timer
	done      bool
}

func newRPCWriter(w http.ResponseWriter, r *http.Request, p rpc.Protocol) *rpcWriter {
	return &rpcWriter{ResponseWriter: w, protocol: p, contentType: first(r.Header, "Content-Type")}
}

// refusing returns the writer for a rejection.
func refusing(w http.ResponseWriter, r *http.Request, p rpc.Protocol, wait time.Duration) http.ResponseWriter {
	if p == rpc.None {
		return w
	}
	translated := newRPCWriter(w, r, p)
	translated.wait = wait
	return translated
}

// accepts reports whether a static answer means anything to a request's client. An
// error status does in any protocol.
func accepts(r *http.Request, static *policy.Static) bool {
	return static.Status >= http.StatusBadRequest || rpc.Accepts(r, static.ContentType)
}

// Unwrap lets http.ResponseController reach the connection.
func (w *rpcWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *rpcWriter) WriteHeader(status int) {
	if w.replaced {
		return
	}
	if w.begun || status < http.StatusOK {
		w.ResponseWriter.WriteHeader(status)
		return
	}
	header := w.Header()
	if isOwnError(header, status) {
		w.begun, w.replaced = true, true
		w.protocol.Write(w.ResponseWriter, w.contentType, w.failure(header, status))
		return
	}
	ended, _ := rpc.StatusIn(header, "")
	if w.admission != nil && copiesRejection(header, ended) {
		writeUnavailable(w)
		return
	}
	w.advise(ended, "")
	w.begun, w.scanner.Protocol = true, rpc.OfContent(header)
	if status != http.StatusOK {
		w.scanner.Protocol = rpc.ConnectUnary
	}
	w.served = status == http.StatusOK && (w.scanner.Protocol != rpc.None || w.protocol == rpc.ConnectUnary)
	w.ResponseWriter.WriteHeader(status)
}

// copiesRejection reports whether a proxy is passing on its dependency's rejection.
func copiesRejection(header http.Header, ended rpc.Status) bool {
	if rejectReason(header) != "" {
		return !ownReason(header[headerRejectReason])
	}
	return ended.Reason != ""
}

// isOwnError reports whether a response is one of our problems, or our bare 504.
func isOwnError(header http.Header, status int) bool {
	kind := header["Content-Type"]
	if len(kind) == 0 {
		return status == http.StatusGatewayTimeout
	}
	return &kind[0] == &problemJSON[0]
}

// codes are the gRPC codes of our problems. Any other is UNAVAILABLE.
var codes = map[int]classify.Status{
	http.StatusBadRequest: classify.InvalidArgument, http.StatusNotFound: classify.NotFound, http.StatusConflict: classify.Aborted,
	http.StatusRequestEntityTooLarge: classify.ResourceExhausted, http.StatusTooManyRequests: classify.ResourceExhausted,
	http.StatusInternalServerError: classify.Internal, http.StatusGatewayTimeout: classify.DeadlineExceeded,
	abandoned.status: classify.Canceled,
}

func (w *rpcWriter) failure(header http.Header, status int) rpc.Failure {
	f := rpc.Failure{HTTPStatus: status, Message: http.StatusText(status), Code: cmp.Or(codes[status], classify.Unavailable)}
	f.Reason, f.Stop = rejectReason(header), first(header, headerShouldRetry) == no[0]
	f.Wait, f.HasWait = w.wait, w.wait > 0
	if f.Reason != "" {
		f.Message = "spillway: call rejected: " + f.Reason
	}
	return f
}

// advise tells the caller of an error what became of the calls made to serve it.
func (w *rpcWriter) advise(ended rpc.Status, prefix string) {
	if w.admission == nil || ended.Code == classify.OK {
		return
	}
	if w.admission.RetriesSpent() && !ended.HasWait {
		rpc.ForbidRetry(w.Header(), prefix)
	}
	if w.admission.RefusedDownstream() {
		w.Header()[prefix+headerDownstream] = yes
	}
}

func (w *rpcWriter) Write(p []byte) (int, error) {
	if !w.begun {
		w.WriteHeader(http.StatusOK)
	}
	if w.replaced {
		return io.Discard.Write(p)
	}
	if w.scanner.Protocol != rpc.None {
		w.scanner.Scan(p)
	}
	return w.ResponseWriter.Write(p)
}

func (w *rpcWriter) Flush() { _ = w.FlushError() } // http.Flusher has no error to give.

func (w *rpcWriter) FlushError() error {
	if !w.begun {
		w.WriteHeader(http.StatusOK)
	}
	if w.replaced { // A gRPC status in the headers counts only if they end the response.
		return nil
	}
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// streamAfter is how long a handler must go on after a flush for its call to be
// taken for a stream. A unary one flushes too, and then returns.
const streamAfter = 20 * time.Millisecond

func (w *rpcWriter) flushed() {
	if w.lingering != nil || w.admission == nil {
		return
	}
	w.lingering = time.AfterFunc(streamAfter, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if !w.done {
			w.admission.Streaming()
		}
	})
}

// end takes what the HTTP status meant, and returns what the call came to.
func (w *rpcWriter) end(plain classify.Result) classify.Result {
	w.mu.Lock()
	w.done = true
	w.mu.Unlock()
	if w.lingering != nil {
		w.lingering.Stop()
	}
	switch {
	case plain.Status == classify.NoStatus:
		return plain
	case plain.Status != http.StatusOK:
		if status, found := w.scanner.Status(); found {
			plain.Code, w.served = status.Code, status.Code != classify.Unimplemented
		}
		return plain
	}
	header := w.Header()
	if !w.begun {
		w.WriteHeader(http.StatusOK)
	}
	status, found := rpc.StatusIn(header, http.TrailerPrefix)
	if !found {
		status = w.scanner.Final(header, nil)
	}
	if w.protocol == rpc.GRPC && (found || len(header["Trailer"]) > 0) {
		w.advise(status, http.TrailerPrefix)
	}
	w.served = w.served && status.Code != classify.Unimplemented
	if w.scanner.Protocol == rpc.None && status.Code == classify.OK {
		return plain
	}
	return classify.Answer(status.Code, classify.Signals{})
}
