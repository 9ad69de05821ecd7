package model_test

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
)

// op is what a request asks of the dependency.
type op string

const (
	get op = "get"
	// search is a read whose question is in its body.
	search op = "search"
	put    op = "put"
	// putIf writes only over the version that its caller last saw.
	putIf op = "put-if"
	// create writes only where there is nothing.
	create op = "create"
	// remove fails where there is nothing.
	remove op = "remove"
	// add is the one that is not idempotent.
	add op = "add"
)

func (o op) reads() bool   { return o == get || o == search }
func (o op) hasBody() bool { return o != get && o != remove }

// The headers that the model uses. A request's id is one that does not keep reads from being shared.
const (
	headerID       = "X-Request-Id"
	headerUser     = "X-User"
	headerReplay   = "X-Replay"
	headerFallback = "X-Fallback"
	trailerName    = "X-Checksum"
	trailerValue   = "whole"
)

// request is a call, whatever it travels by.
type request struct {
	id            int
	op            op
	user          string
	endpoint, key string
	// version is the condition of a putIf.
	version int
	// size is the length of the body, beyond its first line.
	size int
	// replay marks a call that the queue's worker sent.
	replay bool
	// garbled marks a request whose bytes are not those that any caller sent.
	garbled bool
}

func (r request) String() string {
	return fmt.Sprintf("#%d %s %s/%s by %s", r.id, r.op, r.endpoint, r.key, r.user)
}

const requestLine = "%s %s %s %d %d %d\n"

// encode returns the request's body. Reads leave their id out, so that they can be identical.
func (r request) encode() []byte {
	id := r.id
	if r.op.reads() {
		id = 0
	}
	return pad(fmt.Appendf(nil, requestLine, r.op, r.endpoint, r.key, id, r.version, r.size), r.size)
}

// decode takes from a whole body what it says.
func (r *request) decode(body []byte) {
	var id int
	_, err := fmt.Fscanf(bytes.NewReader(body), requestLine, &r.op, &r.endpoint, &r.key, &id, &r.version, &r.size)
	if id != 0 {
		r.id = id
	}
	r.garbled = err != nil || !bytes.Equal(body, r.encode())
}

// answer is what the dependency says in the body of a success.
type answer struct {
	// to is the call that it was made for.
	to   int
	op   op
	user string
	key  string
	// writes is how many writes the dependency had applied.
	writes int
	size   int
}

const answerLine = "%d %s %s %s %d %d\n"

func (a answer) encode() []byte {
	return pad(fmt.Appendf(nil, answerLine, a.to, a.op, a.user, a.key, a.writes, a.size), a.size)
}

// decodeAnswer also reports whether the body is whole.
func decodeAnswer(body []byte) (a answer, whole bool) {
	_, err := fmt.Fscanf(bytes.NewReader(body), answerLine, &a.to, &a.op, &a.user, &a.key, &a.writes, &a.size)
	return a, err == nil && bytes.Equal(body, a.encode())
}

// filler does not repeat itself, so that bytes out of place show.
var filler = func() (b []byte) {
	for i := range 20_000 {
		b = fmt.Appendf(b, "%d,", i)
	}
	return b
}()

func pad(line []byte, size int) []byte {
	return append(line, filler[:min(max(size, 0), len(filler))]...)
}

// handler makes or serves a call. A client is one too, so a gateway is a client that is served.
// It returns nil if it gave w a status, or if it gave up and has nothing to say.
type handler func(ctx context.Context, req request, w responder) error

// responder takes an answer as it comes. Statuses are HTTP's, for every kind of call.
type responder interface {
	begin(status int, header http.Header)
	write(part []byte) error
	// end says that the answer is whole. trailer may be empty.
	end(trailer string)
}

// wire is the responder of a server, which can also reset the connection.
type wire interface {
	responder
	cut()
}

// buffer is a responder that keeps what it is given.
type buffer struct {
	status  int
	header  http.Header
	body    []byte
	trailer string
	ended   bool
}

func (b *buffer) begin(status int, header http.Header) { b.status, b.header = status, header }
func (b *buffer) end(trailer string)                   { b.trailer, b.ended = trailer, true }

func (b *buffer) write(part []byte) error {
	b.body = append(b.body, part...)
	return nil
}

// deliver gives w a whole answer, and then overwrites body, as a caller may who owns it.
func deliver(w responder, header http.Header, body []byte, trailer string) error {
	w.begin(http.StatusOK, header)
	err := w.write(body)
	clear(body)
	w.end(trailer)
	return err
}
