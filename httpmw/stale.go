package httpmw

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/spillway/spillway/adapter"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/wire/caching"
	"github.com/spillway/spillway/internal/wire/headers"
	"github.com/spillway/spillway/internal/wire/rpc"
	"github.com/spillway/spillway/policy"
)

// A client that serves many users is a shared cache, in the terms of RFC 9111.

// stored is a whole response.
type stored struct {
	status          int
	header, trailer headers.Frozen
	body            []byte
}

func (t *transport) Identify(_ context.Context, out outgoing, f adapter.Fingerprint) bool {
	if out.Request == nil || !caching.Admits(out.Header) {
		return false
	}
	f.Add(t.id)
	for _, field := range [...]string{out.Host, out.URL.Scheme, out.URL.User.String(), out.URL.Host, out.URL.Opaque, out.URL.EscapedPath(), out.URL.RawQuery} {
		f.Add(field)
	}
	f.AddHeaders(out.Header)
	body, err := out.body.Bytes()
	f.AddBytes(body)
	return err == nil
}

func (*transport) AsSent(out outgoing, resp *http.Response) (outgoing, bool) {
	sent := resp.Request
	// Tracing writes baggage from the context, for which the engine accounts.
	if sent != nil && len(sent.Header["Baggage"]) > 0 {
		sent = sent.Clone(sent.Context())
		delete(sent.Header, "Baggage")
		if len(out.Header["Baggage"]) > 0 {
			sent.Header["Baggage"] = out.Header["Baggage"]
		}
	}
	out.Request = sent
	return out, true
}

func (*transport) Keep(out outgoing, resp *http.Response, keep func(adapter.Kept)) {
	if first(resp.Header, policy.HeaderFallback) == string(policy.FallbackStatic) {
		keep(adapter.Kept{Inconclusive: true})
		return
	}
	terms := caching.Of(out.Header, resp.StatusCode, resp.Header, time.Now())
	if !terms.Shared || resp.ContentLength > adapter.MaxKept || namesEvents(resp.Header, "Content-Type") {
		keep(adapter.Kept{Why: terms.Why})
		return
	}
	r := &recorder{
		ReadCloser: resp.Body, response: resp, terms: terms, keep: keep,
		stored: &stored{status: resp.StatusCode, header: caching.Stored(resp.Header)},
	}
	if resp.Body == http.NoBody || out.Method == http.MethodHead {
		r.finish(r.whole())
		return
	}
	r.stored.body = make([]byte, 0, max(resp.ContentLength, 0))
	resp.Body = r
}

func (*transport) Restore(out outgoing, kept adapter.Kept, served policy.Served) reply {
	copied := kept.Copy.(*stored)
	resp := newResponse(out.Request, copied.status, copied.header.Thaw(), copied.body)
	if len(copied.trailer) > 0 {
		// A length would keep a proxy from passing the trailers on over HTTP/1.
		resp.Trailer, resp.ContentLength = copied.trailer.Thaw(), -1
		delete(resp.Header, "Content-Length")
	}
	if served.Kind != "" {
		resp.Header.Set(policy.HeaderFallback, string(served.Kind))
		resp.Header.Set("Age", strconv.Itoa(int(served.Age/time.Second)))
	}
	return reply{Answer: resp, Result: wholeResult(resp, copied.body)}
}

func newResponse(req *http.Request, status int, header http.Header, body []byte) *http.Response {
	resp := &http.Response{
		Status: strconv.Itoa(status) + " " + http.StatusText(status), StatusCode: status,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: header, Body: io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body)), Request: req,
	}
	if req.Method == http.MethodHead {
		resp.Body, resp.ContentLength = http.NoBody, -1
		if length, err := strconv.ParseInt(first(header, "Content-Length"), 10, 64); err == nil {
			resp.ContentLength = length
		}
	}
	return resp
}

// recorder copies a body as its caller reads it, so that nothing is delayed.
type recorder struct {
	io.ReadCloser
	response *http.Response
	terms    caching.Terms
	// reading is held through each Read.
	reading sync.Mutex
	stored  *stored
	// keep is nil once it has been called.
	keep func(adapter.Kept)
}

func (r *recorder) Read(p []byte) (int, error) {
	r.reading.Lock()
	defer r.reading.Unlock()
	n, err := r.ReadCloser.Read(p)
	switch {
	case r.keep == nil:
	case len(r.stored.body)+n > adapter.MaxKept:
		r.finish(adapter.Kept{})
	default:
		r.stored.body = append(r.stored.body, p[:n]...)
		// In HTTP/2, trailers may follow a body of known length.
		if errors.Is(err, io.EOF) || r.response.ProtoMajor < 2 && int64(len(r.stored.body)) == r.response.ContentLength {
			r.finish(r.whole())
		} else if err != nil {
			r.finish(adapter.Kept{Inconclusive: true})
		}
	}
	return n, err
}

// whole returns what to keep of a response that has come to its end.
func (r *recorder) whole() adapter.Kept {
	s := r.stored
	s.trailer = headers.Freeze(r.response.Trailer)
	if s.trailer.SetsCookie() {
		return adapter.Kept{Why: caching.WhyCookie}
	}
	if rpc.Framing(r.response) != rpc.None {
		if result := wholeResult(r.response, s.body); result.Class != classify.Success {
			return adapter.Kept{Inconclusive: result.Class != classify.ClientError}
		}
	}
	return adapter.Kept{
		Copy: s, Size: s.header.Size() + cap(s.body) + s.trailer.Size(), Age: r.terms.Age, MaxAge: r.terms.MaxAge, Why: r.terms.Why,
	}
}

func (r *recorder) finish(kept adapter.Kept) {
	r.keep(kept)
	r.keep, r.stored = nil, nil
}

// readRest reads the little that may be left when a body is closed, since a JSON
// decoder stops at the end of its value.
func (r *recorder) readRest(cancel func()) {
	const patience = 5 * time.Millisecond
	if !r.reading.TryLock() { // It is being closed to interrupt a Read.
		return
	}
	unfinished := r.keep != nil
	r.reading.Unlock()
	if unfinished {
		defer interruptAfter(patience, r.ReadCloser, cancel).Stop()
		_, _ = io.CopyN(io.Discard, r, drainBytes) // It ends in an error either way.
	}
}

func (r *recorder) Close() error {
	err := r.ReadCloser.Close()
	r.reading.Lock()
	defer r.reading.Unlock()
	if r.keep != nil {
		r.finish(adapter.Kept{Inconclusive: true})
	}
	return err
}
