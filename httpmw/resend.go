package httpmw

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
)

var errResent = fmt.Errorf("spillway: the connection was lost after the request was sent: %w", io.ErrUnexpectedEOF)

// copies counts how often a write is sent in one round trip. Once we have given it an
// Idempotency-Key, net/http sends it again by itself if an HTTP/1 connection is lost.
type copies struct{ sent atomic.Int32 }

func countCopies(req *http.Request) (*http.Request, *copies) {
	c := new(copies)
	trace := &httptrace.ClientTrace{WroteHeaders: func() { c.sent.Add(1) }}
	return req.WithContext(httptrace.WithClientTrace(req.Context(), trace)), c
}

// inDoubt reports whether resp denies a write whose first copy may have been applied.
// The result is then the lost connection, as it would be with no key. c may be nil.
func (c *copies) inDoubt(resp *http.Response) bool {
	return c != nil && c.sent.Load() > 1 && resp.ProtoMajor == 1 && resp.StatusCode >= http.StatusBadRequest
}

// left reports whether a copy was sent, though the dial for the next may have failed.
func (c *copies) left() bool { return c != nil && c.sent.Load() > 0 }
