// Package reqbody wraps the bodies of requests, so that they can be sent again, timed
// and cut off.
package reqbody

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/spillway/spillway/adapter"
)

// Outgoing hands out readers of a request's body. GetBody may rewind and return
// the very reader that it gave before, so unless it is known not to, each reader
// ends the last: two live ones would each get a part of the bytes.
type Outgoing struct {
	get    func() (io.ReadCloser, error)
	length int64

	// original is the request's Body, and taken is set once it is handed out.
	original io.ReadCloser
	taken    atomic.Bool
	// ctx is the request's. The rest change only while no attempts race.
	ctx context.Context
	// independent says that get's readers share nothing.
	independent bool
	last        *revocable
	// data is all of the body, once it has been needed.
	data []byte
}

// Of returns nil for a request with no body.
func Of(req *http.Request) *Outgoing {
	if req.Body == nil || req.Body == http.NoBody {
		return nil
	}
	return &Outgoing{
		get: req.GetBody, length: req.ContentLength, original: req.Body, ctx: req.Context(),
		independent: slices.Contains(snapshotters[:], codeOf(req.GetBody)),
	}
}

// snapshotters are the functions that http.NewRequest puts in GetBody. Each reader
// that they return is a new one.
var snapshotters = func() (code [3]uintptr) {
	for i, body := range []io.Reader{bytes.NewBufferString("x"), bytes.NewReader([]byte("x")), strings.NewReader("x")} {
		req, _ := http.NewRequest(http.MethodPut, "/", body) // Nothing in it can fail.
		code[i] = codeOf(req.GetBody)
	}
	return code
}()

func codeOf(get func() (io.ReadCloser, error)) uintptr { return reflect.ValueOf(get).Pointer() }

// open returns a reader from the body's start. It also stands in for GetBody, which
// net/http calls for replays of its own.
func (b *Outgoing) open() (reader io.ReadCloser, err error) {
	if b.last != nil && !b.independent && !b.last.revoke(b.ctx) {
		return nil, b.ctx.Err()
	}
	reader = b.original
	if b.taken.Swap(true) {
		reader, err = b.get()
	}
	if err != nil || b.independent || b.get == nil {
		return reader, err
	}
	b.last = &revocable{reader: reader, reading: make(chan struct{}, 1)}
	return b.last, nil
}

// small is the size up to which a body in memory is sent at once, and is faster left unwrapped.
const small = 64 << 10

// Attach gives one attempt's request a reader from the body's start. clock may be nil.
func (b *Outgoing) Attach(req *http.Request, clock adapter.Clock) error {
	inMemory := b.independent
	reader, err := b.open()
	if err != nil {
		return err
	}
	req.Body, req.GetBody = reader, b.get
	if !inMemory || req.ContentLength <= 0 || req.ContentLength > small {
		req.Body = &upload{ReadCloser: reader, ctx: req.Context(), clock: clock, length: req.ContentLength}
	}
	if b.get != nil && !inMemory {
		req.GetBody = b.open
	}
	return nil
}

var (
	errReadOnce = errors.New("its body can be read only once")
	errTooLarge = errors.New("its body is too large")
)

// Bytes returns all of the body. Later readers are then of that copy. b may be nil.
func (b *Outgoing) Bytes() ([]byte, error) {
	if b == nil {
		return nil, nil
	}
	switch {
	case b.data != nil:
		return b.data, nil
	case b.get == nil:
		return nil, errReadOnce
	case b.length > adapter.MaxKept:
		return nil, errTooLarge
	}
	reader, err := b.open()
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	data, err := io.ReadAll(io.LimitReader(reader, adapter.MaxKept+1))
	if err != nil {
		return nil, err
	}
	if len(data) > adapter.MaxKept {
		return nil, errTooLarge
	}
	b.data = data
	if !b.independent {
		b.independent = true
		b.get = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
	}
	return data, nil
}

// Share makes it safe for two attempts to read the body at once, if it can. b may be nil.
func (b *Outgoing) Share() bool {
	if b == nil || b.independent {
		return true
	}
	_, err := b.Bytes()
	return err == nil
}

// CloseUnsent closes the body of a request that was never sent, as a RoundTripper must.
func (b *Outgoing) CloseUnsent() {
	if !b.taken.Swap(true) {
		_ = b.original.Close()
	}
}

// revocable is a reader that can be taken from a transport that may still be using it.
type revocable struct {
	reader  io.ReadCloser
	closing sync.Once
	// reading is full through each Read.
	reading chan struct{}
	revoked bool
}

func (r *revocable) Read(p []byte) (int, error) {
	r.reading <- struct{}{}
	defer func() { <-r.reading }()
	if r.revoked {
		return 0, http.ErrBodyReadAfterClose
	}
	return r.reader.Read(p)
}

func (r *revocable) Close() (err error) {
	r.closing.Do(func() { err = r.reader.Close() })
	return err
}

// revoke returns once nothing more will be read, or reports false if ctx ends first.
// Closing frees a Read that is blocked.
func (r *revocable) revoke(ctx context.Context) bool {
	_ = r.Close()
	select {
	case r.reading <- struct{}{}:
		r.revoked = true
		<-r.reading
		return true
	case <-ctx.Done():
		return false
	}
}
