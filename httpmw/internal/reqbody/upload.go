package reqbody

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/spillway/spillway/adapter"
)

// upload is a request body. It holds the backstop while the program is
// producing data, and starts it afresh whenever the peer has taken some.
type upload struct {
	io.ReadCloser
	ctx   context.Context
	clock adapter.Clock
	// length is what the request states, if above zero.
	length, read int64
	// owing is set while the program is producing data, and stays so if that
	// fails, outlasts the attempt, or is not of the stated length.
	owing atomic.Bool
}

func (u *upload) Read(p []byte) (int, error) {
	if u.clock != nil {
		u.clock.Stop()
		defer u.clock.Restart()
	}
	if err := u.ctx.Err(); err != nil {
		return 0, err
	}
	u.owing.Store(true)
	n, err := u.ReadCloser.Read(p)
	u.read += int64(n)
	misstated := u.length > 0 && (u.read > u.length || err != nil && u.read < u.length)
	u.owing.Store(misstated || err != nil && !errors.Is(err, io.EOF) || u.ctx.Err() != nil)
	return n, err
}

// Stalled reports whether the peer has been kept waiting for req's body.
func Stalled(req *http.Request) bool {
	body, ok := req.Body.(*upload)
	return ok && body.owing.Load()
}
