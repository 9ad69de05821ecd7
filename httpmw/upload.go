package httpmw

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/spillway/spillway/policy"
)

// upload is a request body. It holds the default timeout while the program is
// producing data, and starts it afresh whenever the peer has taken some.
type upload struct {
	io.ReadCloser
	ctx   context.Context
	clock policy.Clock
	// owing is set while the program is producing data, and stays so if that
	// fails or outlasts the attempt.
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
	u.owing.Store(err != nil && !errors.Is(err, io.EOF) || u.ctx.Err() != nil)
	return n, err
}

// stalled reports whether the peer has been kept waiting for req's body.
func stalled(req *http.Request) bool {
	body, ok := req.Body.(*upload)
	return ok && body.owing.Load()
}

// unsendable reports whether err is net/http's refusal to send req.
func unsendable(req *http.Request, err error) bool {
	if _, ok := errors.AsType[net.Error](err); ok || errors.Is(err, io.EOF) {
		return false // The base transport may know other schemes.
	}
	notToken := func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r) }
	control := func(r rune) bool { return r < ' ' && r != '\t' || r == 0x7f }
	for name, values := range req.Header {
		if name == "" || strings.ContainsFunc(name, notToken) || strings.ContainsFunc(strings.Join(values, ""), control) {
			return true
		}
	}
	return req.URL.Scheme != "http" && req.URL.Scheme != "https" || req.URL.Host == "" ||
		strings.ContainsFunc(req.Method, notToken) || strings.ContainsFunc(req.URL.RawQuery, control)
}
