package model_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/spillway/spillway/internal/testserver/memnet"
	"github.com/spillway/spillway/policy"
)

const funcRules = "{func: [store.Read, store.Report], reads: true}"

var funcKinds = []*kind{
	{name: "policy.DoWith", protocol: inProcess, rules: funcRules, static: "{}", transport: funcTransport[plain]{
		wrap:   func(body []byte) plain { return plain{Body: body} },
		unwrap: func(v plain) []byte { return v.Body },
	}},
	{name: "policy.DoWith, of a value with an unexported field", protocol: inProcess, rules: funcRules, static: "{}", transport: funcTransport[opaque]{
		wrap:   func(body []byte) opaque { return opaque{body: body} },
		unwrap: func(v opaque) []byte { return v.body },
	}},
}

type (
	plain  struct{ Body []byte }
	opaque struct{ body []byte }
)

// funcTransport calls the store as a driver calls a database, and returns a T.
type funcTransport[T any] struct {
	driverTransport
	wrap   func([]byte) T
	unwrap func(T) []byte
}

func (t funcTransport[T]) dial(r *run, from, to *node) handler {
	return func(ctx context.Context, req request, w responder) error {
		call := func(ctx context.Context) (T, error) {
			body, err := drive(ctx, r, to, req)
			return t.wrap(body), err
		}
		var value T
		var served policy.Served
		var err error
		if from.engine == nil {
			value, err = call(ctx)
		} else {
			value, served, err = policy.DoWith(ctx, from.engine, "store."+req.method(), call, optionsFor[T](req))
		}
		if err != nil {
			return err
		}
		return deliver(w, http.Header{headerFallback: {string(served.Kind)}}, t.unwrap(value), "")
	}
}

func optionsFor[T any](req request) policy.Options[T] {
	if req.op.reads() {
		return policy.Options[T]{Idempotent: true, Key: fmt.Sprint(req.user, req.op, req.key)}
	}
	return policy.Options[T]{Idempotent: req.op != add, Payload: append([]byte(req.user+" "), req.encode()...)}
}

func (funcTransport[T]) replayer(r *run, from, to *node) policy.Replayer {
	return policy.FuncReplayer(from.engine, func(ctx context.Context, call policy.QueuedCall) error {
		user, body, _ := strings.Cut(string(call.Body), " ")
		req := request{user: user, replay: true}
		req.decode([]byte(body))
		_, err := drive(ctx, r, to, req)
		return err
	})
}

// driverTransport is the store's side for calls that are made by drive.
type driverTransport struct{}

func (driverTransport) serveGateway(*run, *node, *node) { panic("a driver has no gateway") }

// serveStore holds connections open. They carry only the network's troubles.
func (driverTransport) serveStore(r *run, at *node) {
	listener := r.network.Listen(at.addr)
	r.cleanup(func() { listener.Close() })
	go func() {
		for {
			_, err := listener.Accept()
			if err != nil {
				return
			}
		}
	}()
}

// drive makes one attempt. Like a driver, it returns when ctx ends or its connection
// breaks, though the store may work on.
func drive(ctx context.Context, r *run, to *node, req request) ([]byte, error) {
	conn, err := r.network.Dial(ctx, to.addr)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	w := &funcWire{conn: conn.(*memnet.Conn)}
	done := make(chan struct{})
	go func() {
		defer r.store.enter()()
		_ = r.store.serve(ctx, req, w)
		close(done)
		conn.Close()
	}()
	_, err = conn.Read(make([]byte, 1))
	select {
	case <-done:
	default:
		return nil, cmp.Or(ctx.Err(), err)
	}
	switch {
	case w.status >= http.StatusBadRequest:
		return nil, errorFor(w.status)
	case w.ended:
		return w.body, nil
	}
	return nil, cmp.Or[error](ctx.Err(), &net.OpError{Op: "read", Net: "tcp", Err: io.ErrUnexpectedEOF})
}

type funcWire struct {
	buffer
	conn *memnet.Conn
}

func (w *funcWire) cut() { w.conn.Cut() }
