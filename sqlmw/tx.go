package sqlmw

import (
	"context"
	"database/sql/driver"
)

// tx holds its permit until it is committed or rolled back. database/sql rolls
// it back when the caller's context ends.
type tx struct {
	base   driver.Tx
	conn   *conn
	ctx    context.Context
	cancel context.CancelFunc
}

func (c *conn) Begin() (driver.Tx, error) { return c.BeginTx(context.Background(), driver.TxOptions{}) }

func (c *conn) BeginTx(ctx context.Context, options driver.TxOptions) (driver.Tx, error) {
	run := func(attempt context.Context) (*tx, error) { return c.begin(ctx, attempt, options) }
	reply := send(ctx, request[*tx]{conn: c, name: c.db.name + ".transaction", run: run, outlives: true})
	if reply.Err != nil {
		return nil, reply.Err
	}
	c.transaction = reply.Permit
	return reply.Answer, nil
}

// begin lets the attempt's context bound the BEGIN alone. Drivers keep the context
// that they are given for the commit, which only its caller may cut short.
func (c *conn) begin(caller, attempt context.Context, options driver.TxOptions) (*tx, error) {
	ctx, cancel := context.WithCancel(caller)
	stop := context.AfterFunc(attempt, cancel)
	base, err := beginTx(ctx, c.base, options)
	if !stop() {
		// Closing the connection undoes a BEGIN that got through.
		c.broken, err = true, attempt.Err()
	}
	if err != nil {
		cancel()
		return nil, err
	}
	return &tx{base: base, conn: c, ctx: ctx, cancel: cancel}, nil
}

func (t *tx) Commit() error { return t.finish(t.base.Commit()) }

func (t *tx) Rollback() error {
	// database/sql keeps the connection of a cancelled transaction only if its driver
	// can both reset and check one. It cannot see that this one's may not.
	_, resets := t.conn.base.(driver.SessionResetter)
	_, validates := t.conn.base.(driver.Validator)
	if t.ctx.Err() != nil && (!resets || !validates) {
		t.conn.broken = true
	}
	return t.finish(t.base.Rollback())
}

func (t *tx) finish(err error) error {
	t.cancel()
	end(t.conn, t.conn.transaction, err)
	t.conn.transaction = nil
	return err
}
