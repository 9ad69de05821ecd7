package reqbody

import (
	"context"
	"io"
	"net/http"
	"sync"

	"github.com/spillway/spillway/internal/deadline"
)

// Incoming is a request body that ends at the call's deadline. A handler
// that is blocked on a Stalled upload cannot heed its context.
type Incoming struct {
	io.ReadCloser
	ctx    context.Context
	writer http.ResponseWriter

	mu sync.Mutex
	// unwatch is set by the first Read.
	unwatch                   func() bool
	reading, cut, handlerDone bool
}

// NewIncoming returns body, whose reading ends with ctx. w is its response's writer.
func NewIncoming(ctx context.Context, body io.ReadCloser, w http.ResponseWriter) *Incoming {
	return &Incoming{ReadCloser: body, ctx: ctx, writer: w}
}

func (b *Incoming) Read(p []byte) (int, error) {
	if !b.beginRead() {
		return 0, context.DeadlineExceeded
	}
	n, err := b.ReadCloser.Read(p)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.reading = false
	if b.cut && err != nil {
		err = context.DeadlineExceeded
	}
	return n, err
}

func (b *Incoming) beginRead() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if deadline.Expired(b.ctx) {
		b.cut = true
		return false
	}
	b.reading = true
	if b.unwatch == nil {
		b.unwatch = context.AfterFunc(b.ctx, b.interrupt)
	}
	return true
}

// interrupt touches the connection only under a Read. Once the body has been
// read, a read deadline would cancel the connection's later requests too.
func (b *Incoming) interrupt() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.reading && !b.handlerDone && deadline.Expired(b.ctx) {
		b.cut = http.NewResponseController(b.writer).SetReadDeadline(deadline.LongAgo) == nil
	}
}

// WasCut reports whether the body was given up. b may be nil.
func (b *Incoming) WasCut() bool {
	if b == nil {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.cut
}

// Release says that the handler has returned, so that its writer is gone.
func (b *Incoming) Release() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.handlerDone = true
	if b.unwatch != nil {
		b.unwatch()
	}
}
