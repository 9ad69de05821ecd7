package httpmw

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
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

// stalled reports whether the peer has been kept waiting for req's body.
func stalled(req *http.Request) bool {
	body, ok := req.Body.(*upload)
	return ok && body.owing.Load()
}

// refusedByHTTP2 goes by the text, since net/http exports no value for these.
var refusedByHTTP2 = regexp.MustCompile(`request header list larger|invalid [\w-]+ request header`)

// unsendable reports whether err is net/http's refusal to send req.
func unsendable(req *http.Request, err error) bool {
	if _, ok := errors.AsType[net.Error](err); ok || errors.Is(err, io.EOF) {
		return false // The base transport may know other schemes.
	}
	if refusedByHTTP2.MatchString(err.Error()) {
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
