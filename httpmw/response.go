package httpmw

import (
	"bufio"
	"io"
	"net"
	"net/http"

	"github.com/felixge/httpsnoop"

	"github.com/spillway/spillway/policy"
)

// response watches what a handler answers. It buffers nothing.
type response struct {
	writer    http.ResponseWriter
	admission *policy.Admission
	// status is the final one, once it is written.
	status int
	// replaced is set if we answered in the handler's place, so its body is dropped.
	replaced bool
}

// wrap returns a writer with exactly the optional interfaces of the real one.
func (r *response) wrap() http.ResponseWriter {
	return httpsnoop.Wrap(r.writer, httpsnoop.Hooks{
		WriteHeader: func(httpsnoop.WriteHeaderFunc) httpsnoop.WriteHeaderFunc { return r.writeHeader },
		Write:       func(httpsnoop.WriteFunc) httpsnoop.WriteFunc { return r.write },
		WriteString: func(httpsnoop.WriteStringFunc) httpsnoop.WriteStringFunc { return r.writeString },
		ReadFrom:    func(httpsnoop.ReadFromFunc) httpsnoop.ReadFromFunc { return r.readFrom },
		Flush:       func(httpsnoop.FlushFunc) httpsnoop.FlushFunc { return func() { _ = r.flush() } },
		FlushError:  func(httpsnoop.FlushErrorFunc) httpsnoop.FlushErrorFunc { return r.flush },
		Hijack:      func(httpsnoop.HijackFunc) httpsnoop.HijackFunc { return r.hijack },
	})
}

func (r *response) writeHeader(status int) {
	if r.status != 0 || status < http.StatusOK && status != http.StatusSwitchingProtocols {
		r.writer.WriteHeader(status)
		return
	}
	r.status = status
	if status >= http.StatusBadRequest {
		header := r.writer.Header()
		if reason := header[headerRejectReason]; len(reason) > 0 && !ownReason(reason) {
			r.status, r.replaced = http.StatusServiceUnavailable, true
			writeUnavailable(r.writer)
			return
		}
		if r.admission.RetriesSpent() {
			header.Set(headerShouldRetry, "false")
		}
	}
	r.writer.WriteHeader(status)
}

// begin notes the 200 that a first write implies.
func (r *response) begin() {
	if r.status == 0 {
		r.status = http.StatusOK
	}
}

func (r *response) write(p []byte) (int, error) {
	if r.begin(); r.replaced {
		return len(p), nil
	}
	return r.writer.Write(p)
}

func (r *response) writeString(s string) (int, error) {
	if r.begin(); r.replaced {
		return len(s), nil
	}
	return io.WriteString(r.writer, s)
}

func (r *response) readFrom(src io.Reader) (int64, error) {
	if r.replaced {
		return io.Copy(io.Discard, src)
	}
	n, err := r.writer.(io.ReaderFrom).ReadFrom(src)
	if n > 0 {
		r.begin()
	}
	return n, err
}

func (r *response) flush() error {
	r.begin()
	r.admission.Streaming()
	return http.NewResponseController(r.writer).Flush()
}

func (r *response) hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffer, err := http.NewResponseController(r.writer).Hijack()
	if err == nil {
		r.status = http.StatusSwitchingProtocols
		r.admission.Streaming()
	}
	return conn, buffer, err
}
