package httpmw

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/spillway/spillway/adapter"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/wire/rpc"
)

// gRPC, gRPC-Web and Connect's streams answer 200, and say how a call ended in a
// header, a trailer or the last frame of the body.

// wholeResult classifies a response whose body and trailers have come.
func wholeResult(resp *http.Response, body []byte) classify.Result {
	scanner := rpc.Scanner{Protocol: rpc.Framing(resp)}
	if scanner.Protocol == rpc.None {
		return result(resp)
	}
	scanner.Scan(body)
	return scanner.Final(resp.Header, resp.Trailer).Result()
}

// judgeRPC gives a reply its gRPC status, if that is known before any message.
func judgeRPC(r *reply, asked rpc.Protocol, attempt *adapter.Attempt) {
	resp := r.Answer
	if asked == rpc.ConnectUnary && resp.StatusCode >= http.StatusBadRequest {
		if status, ended := peek(r, asked); ended {
			r.Result.Code = status.Code
		}
		return
	}
	framed := rpc.Framing(resp)
	if framed == rpc.None {
		return
	}
	r.Stream = framed == rpc.ConnectStream
	status, ended := rpc.StatusIn(resp.Header, "")
	if !ended && attempt.Recoverable {
		status, ended = peek(r, framed)
	}
	if ended {
		r.Result = status.Result()
	}
}

// peekTime is how long a status is waited for after the headers. Servers send
// the two together, but a stream may rightly have nothing to say.
const peekTime = 200 * time.Millisecond

// peek reads a body up to its first message, and reports whether the call ended
// before one. The body stays whole for its caller.
func peek(r *reply, p rpc.Protocol) (status rpc.Status, ended bool) {
	resp := r.Answer
	if resp.Body == http.NoBody {
		return rpc.Status{}, false
	}
	b := &peeked{ReadCloser: resp.Body, source: resp, shown: *resp, scanner: rpc.Scanner{Protocol: p}, done: make(chan struct{})}
	b.shown.Body, b.shown.Trailer = b, resp.Trailer.Clone()
	r.Answer = &b.shown
	go b.readAhead()
	timer := time.NewTimer(peekTime)
	defer timer.Stop()
	select {
	case <-b.done:
		if b.scanner.Messages == 0 && errors.Is(b.err, io.EOF) {
			return b.scanner.Final(resp.Header, resp.Trailer), true
		}
	case <-timer.C:
	}
	return rpc.Status{}, false
}

// peeked is a body whose start is read ahead. Closing it ends that.
type peeked struct {
	io.ReadCloser
	// shown is the caller's copy of source, whose trailers a read ahead may write
	// at any time.
	shown http.Response
	// The rest are readAhead's until done is closed.
	source  *http.Response
	done    chan struct{}
	scanner rpc.Scanner
	ahead   bytes.Buffer
	err     error
}

func (b *peeked) readAhead() {
	defer close(b.done)
	var part [bytes.MinRead]byte
	for b.err == nil && b.scanner.Messages == 0 && b.ahead.Len() < rpc.MaxStatus {
		var n int
		n, b.err = b.ReadCloser.Read(part[:])
		b.ahead.Write(part[:n])
		b.scanner.Scan(part[:n])
	}
}

func (b *peeked) Read(p []byte) (int, error) {
	<-b.done
	if b.ahead.Len() > 0 {
		return b.ahead.Read(p)
	}
	n, err := 0, b.err
	if err == nil {
		n, err = b.ReadCloser.Read(p)
	}
	if errors.Is(err, io.EOF) {
		b.shown.Trailer = b.source.Trailer
	}
	return n, err
}

// rpcFailure makes up a response that ends a call of protocol p with a code.
func rpcFailure(req *http.Request, p rpc.Protocol, code classify.Status, message string) reply {
	made := madeUp{header: http.Header{}}
	p.Write(&made, first(req.Header, "Content-Type"), rpc.Failure{Code: code, Message: message})
	r := reply{Answer: newResponse(req, made.status, made.header, made.Bytes())}
	r.Result = wholeResult(r.Answer, made.Bytes())
	r.Result.Code = code
	return r
}

// madeUp is an http.ResponseWriter in memory.
type madeUp struct {
	bytes.Buffer
	header http.Header
	status int
}

func (m *madeUp) Header() http.Header    { return m.header }
func (m *madeUp) WriteHeader(status int) { m.status = status }

// finalResult classifies a response that nobody else wants, and frees it.
func finalResult(resp *http.Response) (classify.Result, error) {
	defer resp.Body.Close()
	if rpc.Framing(resp) == rpc.None {
		return result(resp), nil
	}
	ending, part := rpc.Watch(resp), make([]byte, drainBytes)
	for {
		n, err := resp.Body.Read(part)
		ending.Saw(resp, part[:n], err)
		if ending.Known() {
			return ending.Result(), nil
		}
		if err != nil {
			return classify.Error(err), err
		}
	}
}
