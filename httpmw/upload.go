package httpmw

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/net/http/httpguts"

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
	if strings.Contains(err.Error(), "request header list larger") { // HTTP/2 exports no value for it.
		return true
	}
	invalid := func(value string) bool { return !httpguts.ValidHeaderFieldValue(value) }
	for name, values := range req.Header {
		if !httpguts.ValidHeaderFieldName(name) || slices.ContainsFunc(values, invalid) {
			return true
		}
	}
	_, malformed := url.Parse(req.URL.String())
	return malformed != nil || req.URL.Scheme != "http" && req.URL.Scheme != "https" || req.URL.Host == "" ||
		req.Method != "" && !httpguts.ValidHeaderFieldName(req.Method)
}
