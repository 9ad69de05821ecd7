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
	"syscall"

	"golang.org/x/net/http/httpguts"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/httpmw/internal/reqbody"
)

// failedReply reports the facts of a round trip that ended in err.
func failedReply(req *http.Request, err error) reply {
	result := errorResult(req, err)
	// Sending a request again mends only a connection. Any other error would come
	// again, and a proxy's or a token server's may count a wrong password each time.
	result.Retry = result.Retry && (result.Status != classify.NoStatus || ofConnection(err))
	callersFault := reqbody.Stalled(req) || unsendable(req, err)
	if callersFault && result.Class == classify.Failure && proxied(req) {
		err = requestError{err}
	}
	return reply{Err: err, Result: result, CallersFault: callersFault}
}

// proxied reports whether req is a copy of one that a server received, as
// httputil.ReverseProxy makes.
func proxied(req *http.Request) bool { return req.RemoteAddr != "" }

// requestError is the error of a proxied request that could not be passed on, as
// when its upload broke off. It is the doing of the proxy's client.
type requestError struct{ error }

func (e requestError) Unwrap() error { return e.error }

// errorResult is classify.Error, and also knows the old way to cancel a request.
func errorResult(req *http.Request, err error) classify.Result {
	select {
	case <-req.Cancel: //nolint:staticcheck // It is deprecated, but still works.
		return classify.Error(context.Canceled)
	default:
		return classify.Error(err)
	}
}

// These go by the text, since net/http exports no values for them.
var (
	refusedByHTTP2 = regexp.MustCompile(`request header list larger|invalid [\w-]+ request header`)
	connectionLost = regexp.MustCompile(`http2: |stream error: |connection error: |server closed idle connection`)
)

// ofConnection reports whether err is that of a connection that failed or broke.
func ofConnection(err error) bool {
	_, network := errors.AsType[*net.OpError](err)
	_, system := errors.AsType[syscall.Errno](err)
	timeout, _ := errors.AsType[net.Error](err)
	return network || system || timeout != nil && timeout.Timeout() ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.ErrClosedPipe) ||
		errors.Is(err, net.ErrClosed) || connectionLost.MatchString(err.Error())
}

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
