package sqlmw

import (
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"net"

	"github.com/spillway/spillway/adapter"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/policy"
)

// request is one use of a connection, whose answer is an A.
type request[A any] struct {
	conn *conn
	name string
	// run uses conn.base, which is open by then.
	run func(context.Context) (A, error)
	// outlives marks rows and transactions.
	outlives bool
	// ends marks a COMMIT or its like, which no policy may hold up.
	ends bool
	// stateless marks what leaves nothing in the session that a new one would lack.
	stateless bool
}

func send[A any](ctx context.Context, r request[A]) (reply adapter.Reply[A]) {
	c := r.conn
	if r.ends {
		reply = transport[A]{}.Send(ctx, r, adapter.Attempt{})
	} else {
		call := adapter.Call{
			Protocol: policy.Func, Target: c.db.name, Method: r.name,
			Outlives: r.outlives, Once: c.inSession, Within: c.transaction,
		}
		reply = adapter.Send(ctx, c.db.engine, &call, r, transport[A]{})
	}
	if !r.stateless && c.base != nil && !c.broken && !c.needsReset {
		c.inSession = true
	}
	return reply
}

type transport[A any] struct{}

// Copy forbids hedging, since a connection runs one statement at a time.
func (transport[A]) Copy(r request[A]) (request[A], bool) { return r, false }

func (transport[A]) Send(ctx context.Context, r request[A], _ adapter.Attempt) adapter.Reply[A] {
	pooled := r.conn.base != nil
	reply := r.try(ctx)
	// A connection that died while it was idle says nothing of the database today.
	if pooled && !r.conn.inSession && errors.Is(reply.Err, driver.ErrBadConn) {
		reply = r.try(ctx)
	}
	if errors.Is(reply.Err, driver.ErrBadConn) {
		reply.Result.Retry = false // database/sql retries this itself.
	}
	return reply
}

func (r request[A]) try(ctx context.Context) (reply adapter.Reply[A]) {
	c := r.conn
	if err := c.open(ctx); err != nil {
		reply.Err, reply.Result = err, classify.Error(err)
		reply.Result.Unsent = true
		return reply
	}
	reply.Answer, reply.Err = r.run(ctx)
	if reply.Err == nil {
		reply.Open = r.outlives
		return reply
	}
	if errors.Is(reply.Err, driver.ErrBadConn) {
		c.broken = true
		if ctx.Err() != nil {
			// database/sql would try again, with the whole timeout anew.
			reply.Err = ctx.Err()
		}
	}
	reply.Result = c.classify(reply.Err)
	return reply
}

// classify does not hold an unknown error against a database that is still
// connected: drivers also fail on a value that they cannot encode or decode.
func (c *conn) classify(err error) classify.Result {
	result := classify.Error(err)
	if result.Class == classify.Failure && result.Status == classify.NoStatus && c.IsValid() && !fromNetwork(err) {
		result.Class, result.Retry = classify.Ignored, false
	}
	return result
}

func fromNetwork(err error) bool {
	_, ok := errors.AsType[net.Error](err)
	return ok || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// end ends the permit of rows or of a transaction, if there is one.
func end[A any](c *conn, permit adapter.Permit[A], err error) {
	if permit != nil {
		_ = permit.End(c.classify(err), err) // The caller gets the driver's own error.
	}
}
