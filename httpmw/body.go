package httpmw

import (
	"errors"
	"io"
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/spillway/spillway/adapter"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/wire/rpc"
)

type permit = adapter.Permit[*http.Response]

// body ends its call when it ends.
type body struct {
	io.ReadCloser
	request *http.Request
	permit  permit
	ending  *rpc.Ending
	slot    *atomic.Pointer[body]
	// watched is done once the body is watched, or has no more need to be.
	watched sync.Once
	cleanup runtime.Cleanup
	closing atomic.Bool
	// The caller gets a copy of the response, because HTTP/2 holds on to the
	// original, and would keep a dropped body from being collected.
	original *http.Response
	response http.Response
}

// upgraded is the body of a 101, which is written to as well.
type upgraded struct {
	*body
	io.Writer
}

// CloseWrite lets a proxy pass on a half-close.
func (u upgraded) CloseWrite() error {
	if conn, ok := u.Writer.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return http.ErrNotSupported
}

func (t *transport) hold(req *http.Request, resp *http.Response, p permit) *http.Response {
	b := &body{ReadCloser: resp.Body, request: req, permit: p, ending: rpc.Watch(resp), original: resp, response: *resp}
	b.response.Body = b
	if w, ok := resp.Body.(io.Writer); ok {
		b.response.Body = upgraded{b, w}
	}
	t.leakWatcher.add(b)
	return &b.response
}

// watch keeps a body that is cancelled, or dropped unclosed, from holding its
// permit for ever.
func (b *body) watch() {
	b.watched.Do(func() {
		b.permit.Watch()
		b.cleanup = runtime.AddCleanup(b, permit.Abandon, b.permit)
	})
}

func (b *body) Read(p []byte) (int, error) {
	b.permit.Waiting(true)
	n, err := b.ReadCloser.Read(p)
	b.ending.Saw(b.original, p[:n], err)
	switch {
	case err == nil:
		b.permit.Waiting(false)
	case b.closing.Load():
	case errors.Is(err, io.EOF):
		b.response.Trailer = b.original.Trailer
		_ = b.end(b.ending.Result(), nil)
	default:
		err = b.end(errorResult(b.request, err), err)
	}
	return n, err
}

func (b *body) Close() error {
	b.closing.Store(true) // A Read that this interrupts is no failure.
	defer b.closed()
	if r, ok := b.ReadCloser.(*recorder); ok {
		r.readRest(b.closed)
	}
	return b.ReadCloser.Close()
}

func (b *body) closed() { _ = b.end(b.ending.Result(), nil) } // It returns the nil that it is given.

func (b *body) end(result classify.Result, err error) error {
	if !b.slot.CompareAndSwap(b, nil) {
		b.watched.Do(func() {})
		b.cleanup.Stop()
	}
	err = b.permit.End(result, err)
	runtime.KeepAlive(b)
	return err
}
