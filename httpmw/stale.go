package httpmw

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/spillway/spillway/adapter"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/wire/headers"
	"github.com/spillway/spillway/policy"
)

// A client that serves many users is a shared cache, in the terms of RFC 9111.

// stored is a whole response.
type stored struct {
	status int
	header headers.Frozen
	body   []byte
}

func (t *transport) Identify(_ context.Context, out outgoing, f adapter.Fingerprint) bool {
	if out.Request == nil {
		return false
	}
	control := parseCacheControl(out.Header)
	if len(out.Header["Cookie"]) > 0 || control.noStore || control.revalidate {
		return false
	}
	f.Add(t.id)
	for _, field := range [...]string{out.Host, out.URL.Scheme, out.URL.User.String(), out.URL.Host, out.URL.Opaque, out.URL.EscapedPath(), out.URL.RawQuery} {
		f.Add(field)
	}
	f.AddHeaders(out.Header)
	body, err := out.body.bytes()
	f.AddBytes(body)
	return err == nil
}

func (*transport) AsSent(out outgoing, resp *http.Response) (outgoing, bool) {
	sent := resp.Request
	// Tracing writes baggage from the context, for which the engine accounts.
	if sent != nil && len(sent.Header["Baggage"]) > 0 {
		sent = sent.Clone(sent.Context())
		if delete(sent.Header, "Baggage"); len(out.Header["Baggage"]) > 0 {
			sent.Header["Baggage"] = out.Header["Baggage"]
		}
	}
	out.Request = sent
	return out, true
}

func (*transport) Keep(out outgoing, resp *http.Response, keep func(adapter.Kept)) {
	kept, ok := storable(out.Request, resp)
	if !ok {
		keep(kept)
		return
	}
	copied := &stored{status: resp.StatusCode, header: headers.Freeze(resp.Header)}
	kept.Copy, kept.Size = copied, copied.header.Size()
	if resp.Body == http.NoBody || out.Method == http.MethodHead {
		keep(kept)
		return
	}
	copied.body = make([]byte, 0, max(resp.ContentLength, 0))
	resp.Body = &recorder{ReadCloser: resp.Body, length: resp.ContentLength, stored: copied, kept: kept, keep: keep}
}

// storable applies HTTP's caching rules, and returns the ages that they give.
// An answer that is fit only for identical requests in flight is never stale.
func storable(req *http.Request, resp *http.Response) (kept adapter.Kept, ok bool) {
	if first(resp.Header, policy.HeaderFallback) == string(policy.FallbackStatic) {
		return adapter.Kept{Inconclusive: true}, false
	}
	control := parseCacheControl(resp.Header)
	if resp.StatusCode < http.StatusOK || control.noStore || control.private ||
		resp.ContentLength > adapter.MaxKept || len(resp.Trailer) > 0 ||
		namesEvents(resp.Header, "Content-Type") {
		return kept, false
	}
	for name := range members(resp.Header["Vary"]) {
		if name == "*" || headers.Volatile(name) {
			return kept, false
		}
	}
	kept.Age, _ = classify.Count(first(resp.Header, "Age"), time.Second)
	switch {
	case control.revalidate, !slices.Contains(cacheable, resp.StatusCode):
		kept.MaxAge = -1
	case len(req.Header["Authorization"]) > 0 && !control.shareable:
		kept.MaxAge, kept.Why = -1, "the request has Authorization, and the response is not Cache-Control: public"
	case control.hasStaleIfError:
		kept.MaxAge = max(control.maxAge+control.staleIfError, 1)
	}
	// One that no cache may serve, and sets a cookie, is for one caller.
	return kept, kept.MaxAge >= 0 || len(resp.Header["Set-Cookie"]) == 0
}

var cacheable = []int{
	http.StatusOK, http.StatusNonAuthoritativeInfo, http.StatusNoContent,
	http.StatusMultipleChoices, http.StatusMovedPermanently, http.StatusPermanentRedirect,
}

func (*transport) Restore(out outgoing, kept adapter.Kept, served policy.Served) reply {
	copied := kept.Copy.(*stored)
	resp := newResponse(out.Request, copied.status, copied.header.Thaw(), copied.body)
	if served.Kind != "" {
		resp.Header.Set(policy.HeaderFallback, string(served.Kind))
		resp.Header.Set("Age", strconv.Itoa(int(served.Age/time.Second)))
	}
	return reply{Answer: resp, Result: result(resp)}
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
	length int64
	// reading is held through each Read.
	reading sync.Mutex
	stored  *stored
	kept    adapter.Kept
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
		if errors.Is(err, io.EOF) || int64(len(r.stored.body)) == r.length {
			r.kept.Size += cap(r.stored.body)
			r.finish(r.kept)
		} else if err != nil {
			r.finish(adapter.Kept{Inconclusive: true})
		}
	}
	return n, err
}

func (r *recorder) finish(kept adapter.Kept) {
	r.keep(kept)
	r.keep, r.stored, r.kept = nil, nil, adapter.Kept{}
}

// Close reads the little that may be left, since a JSON decoder stops at the
// end of its value. It must also be able to interrupt a Read.
func (r *recorder) Close() error {
	if r.reading.TryLock() {
		unfinished := r.keep != nil
		r.reading.Unlock()
		if unfinished {
			drain(r, r.ReadCloser, drainBytes, 5*time.Millisecond)
		}
	}
	err := r.ReadCloser.Close()
	r.reading.Lock()
	defer r.reading.Unlock()
	if r.keep != nil {
		r.finish(adapter.Kept{Inconclusive: true})
	}
	return err
}
