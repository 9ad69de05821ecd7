package httpmw

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"

	"github.com/spillway/spillway/adapter"
	"github.com/spillway/spillway/httpmw/internal/reqbody"
	"github.com/spillway/spillway/internal/deadline"
	"github.com/spillway/spillway/internal/wire/rpc"
)

// response watches what a handler answers, and buffers nothing. It is written
// by hand because a wrapper library's hooks cost sixteen allocations a request.
type response struct {
	writer    http.ResponseWriter
	ctx       context.Context
	admission *adapter.Admission
	// upload is set if the request has a body and a deadline.
	upload *reqbody.Incoming
	// rpc is writer, if the client speaks gRPC, gRPC-Web or Connect.
	rpc *rpcWriter
	// status is the final one, once it is written.
	status int
	// replaced is set if we answered in the handler's place, so its body is dropped.
	replaced bool
	// early is set if the answer began ahead of a deadline.
	early bool
	// closing is set if the connection is HTTP/1, and ends with this answer.
	http1, closing bool
}

// hijackable is a response whose connection can be taken over. Handlers choose
// a protocol by that, so only a writer that can do it may look as if it could.
type hijackable struct{ *response }

func (r *response) wrap() http.ResponseWriter {
	for w := r.writer; ; {
		switch below := w.(type) {
		case http.Hijacker:
			return hijackable{r}
		case interface{ Unwrap() http.ResponseWriter }:
			w = below.Unwrap()
		default:
			return r
		}
	}
}

// Unwrap lets http.ResponseController reach what is not passed on here.
func (r *response) Unwrap() http.ResponseWriter { return r.writer }

func (r *response) Header() http.Header { return r.writer.Header() }

func (r *response) WriteHeader(status int) {
	if r.status != 0 || status < http.StatusOK && status != http.StatusSwitchingProtocols {
		r.writer.WriteHeader(status)
		return
	}
	r.begin(status)
	if status >= http.StatusBadRequest {
		header := r.writer.Header()
		if rejectReason(header) != "" && !ownReason(header[headerRejectReason]) {
			r.status, r.replaced = http.StatusServiceUnavailable, true
			writeUnavailable(r.writer)
			return
		}
		r.advise(header, status)
	}
	r.writer.WriteHeader(status)
}

// advise tells the caller of an error what became of the calls made to serve it. If
// the handler has said whether or when to retry, its word stands.
func (r *response) advise(header http.Header, status int) {
	if r.admission.RetriesSpent() && len(header[headerRetryAfter])+len(header[headerShouldRetry]) == 0 {
		header[headerShouldRetry] = no
	}
	if r.admission.RefusedDownstream() && status >= http.StatusInternalServerError {
		header[headerDownstream] = yes
	}
}

func (r *response) begin(status int) {
	r.status = status
	// The server would otherwise wait for the rest of the request before it
	// answered. http.MaxBytesReader cannot tell it so through a wrapper.
	r.closing = r.http1 && (r.upload.WasCut() || status == http.StatusRequestEntityTooLarge)
	if r.closing {
		r.writer.Header().Set("Connection", "close")
	}
	r.early = r.admission.Shortened() && r.ctx.Err() == nil
}

// unfinished reports whether the deadline came in the middle of a body, and the
// client has no way to tell that the handler stopped short.
func (r *response) unfinished() bool {
	bodiless := r.status < http.StatusOK || r.status == http.StatusNoContent || r.status == http.StatusNotModified
	if !r.early || r.replaced || bodiless || !deadline.Expired(r.ctx) {
		return false
	}
	header := r.writer.Header()
	// gRPC and Connect streams state how they ended.
	return len(header["Content-Length"]) == 0 && rpc.OfContent(header) == rpc.None
}

// breakOff sends what has been written, and keeps the server from ending it cleanly.
func (r *response) breakOff() {
	controller := http.NewResponseController(r.writer)
	_ = controller.Flush() // The client may be gone.
	if conn, _, err := controller.Hijack(); err == nil {
		_ = conn.Close()
		return
	}
	err := controller.SetWriteDeadline(deadline.LongAgo)
	if errors.Is(err, http.ErrNotSupported) && r.ctx.Value(http.ServerContextKey) != nil {
		panic(http.ErrAbortHandler) // Middleware above us hides the connection.
	}
}

// stranded reports whether the rest of a body that was cut could be taken for
// the connection's next request.
func (r *response) stranded() bool {
	return r.http1 && !r.closing && r.status != http.StatusSwitchingProtocols && r.upload.WasCut()
}

// body notes the 200 that a first write implies, and returns where to write.
func (r *response) body() io.Writer {
	if r.status == 0 {
		r.begin(http.StatusOK)
	}
	if r.replaced {
		return io.Discard
	}
	return r.writer
}

func (r *response) Write(p []byte) (int, error)       { return r.body().Write(p) }
func (r *response) WriteString(s string) (int, error) { return io.WriteString(r.body(), s) }

// ReadFrom begins the answer only once src has given a byte. It copies no more by
// hand, since net/http sends nothing until it has copied 512 itself.
func (r *response) ReadFrom(src io.Reader) (n int64, err error) {
	if r.status == 0 {
		n, err = io.Copy(struct{ io.Writer }{r}, io.LimitReader(src, 1))
		if n == 0 || err != nil {
			return n, err
		}
	}
	rest, err := io.Copy(r.body(), src)
	return n + rest, err
}

func (r *response) Flush() { _ = r.FlushError() } // http.Flusher has no error to give.

func (r *response) FlushError() error {
	r.body()
	r.streaming()
	return http.NewResponseController(r.writer).Flush()
}

func (r *response) streaming() {
	if r.rpc != nil {
		r.rpc.flushed()
	} else {
		r.admission.Streaming()
	}
}

// given returns the writer that the middleware was called with.
func (r *response) given() http.ResponseWriter {
	if r.rpc != nil {
		return r.rpc.ResponseWriter
	}
	return r.writer
}

// CloseNotify is deprecated, but gin's streaming asserts it.
func (r *response) CloseNotify() <-chan bool {
	if notifier, ok := r.given().(interface{ CloseNotify() <-chan bool }); ok {
		return notifier.CloseNotify()
	}
	return nil
}

func (r *response) Push(target string, opts *http.PushOptions) error {
	if pusher, ok := r.given().(http.Pusher); ok {
		return pusher.Push(target, opts)
	}
	return http.ErrNotSupported
}

func (h hijackable) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffer, err := http.NewResponseController(h.writer).Hijack()
	if err == nil {
		h.begin(http.StatusSwitchingProtocols)
		h.streaming()
	}
	return conn, buffer, err
}
