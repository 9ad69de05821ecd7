package httpmw

import (
	"errors"
	"io"
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/policy"
)

type lease = policy.Lease[*http.Response]

// body ends its call when it ends.
type body struct {
	io.ReadCloser
	lease lease
	seat  *atomic.Pointer[body]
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

func (t *transport) hold(resp *http.Response, l lease) *http.Response {
	b := &body{ReadCloser: resp.Body, lease: l, original: resp, response: *resp}
	b.response.Body = b
	if w, ok := resp.Body.(io.Writer); ok {
		b.response.Body = upgraded{b, w}
	}
	t.lookout.add(b)
	return &b.response
}

// watch keeps a body that is cancelled, or dropped unclosed, from holding its
// permits for ever.
func (b *body) watch() {
	b.watched.Do(func() {
		b.lease.Watch()
		b.cleanup = runtime.AddCleanup(b, lease.Abandon, b.lease)
	})
}

func (b *body) Read(p []byte) (int, error) {
	b.lease.Waiting(true)
	n, err := b.ReadCloser.Read(p)
	if err == nil {
		b.lease.Waiting(false)
	} else if !b.closing.Load() {
		if errors.Is(err, io.EOF) {
			b.response.Trailer = b.original.Trailer
			b.end(nil)
		} else {
			b.end(err)
		}
	}
	return n, err
}

func (b *body) Close() error {
	b.closing.Store(true) // A Read that this interrupts is no failure.
	defer b.end(nil)
	return b.ReadCloser.Close()
}

func (b *body) end(err error) {
	if !b.seat.CompareAndSwap(b, nil) {
		b.watched.Do(func() {})
		b.cleanup.Stop()
	}
	b.lease.End(classify.Error(err), err)
	runtime.KeepAlive(b)
}
