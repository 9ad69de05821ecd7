package sqlmw

import (
	"context"
	"database/sql/driver"
	"errors"

	"github.com/spillway/spillway/adapter"
)

// conn is what database/sql pools. It puts off connecting and resetting until a
// statement has been admitted, so that both count as part of that statement.
// database/sql never uses it from two goroutines at once.
type conn struct {
	db *connector
	// base is the driver's connection, or nil. generation counts those there have been.
	base       driver.Conn
	generation int

	needsReset, broken bool
	// inSession is set from the first use until the pool hands the connection out
	// again. Its user may rely on locks or settings, so base must not be replaced.
	inSession bool
	// transaction is the permit of the one that is open, if any.
	transaction adapter.Permit[*tx]
}

var (
	_ driver.ConnBeginTx        = (*conn)(nil)
	_ driver.ConnPrepareContext = (*conn)(nil)
	_ driver.ExecerContext      = (*conn)(nil)
	_ driver.QueryerContext     = (*conn)(nil)
	_ driver.NamedValueChecker  = (*conn)(nil)
	_ driver.Pinger             = (*conn)(nil)
	_ driver.SessionResetter    = (*conn)(nil)
	_ driver.Validator          = (*conn)(nil)
)

// open makes base ready for a statement.
func (c *conn) open(ctx context.Context) error {
	switch {
	case c.inSession && c.broken:
		return driver.ErrBadConn
	case c.inSession:
		return nil
	}
	if resetter, ok := c.base.(driver.SessionResetter); ok && c.needsReset && !c.broken {
		// As in database/sql, no other error of a reset matters.
		c.broken = errors.Is(resetter.ResetSession(ctx), driver.ErrBadConn)
	}
	c.needsReset = false
	if c.base != nil && !c.broken {
		return nil
	}
	_ = c.Close() // It is broken already.
	base, err := c.db.base.Connect(ctx)
	if err != nil {
		return err
	}
	c.base, c.broken = base, false
	c.generation++
	return nil
}

func (c *conn) Close() error {
	base := c.base
	if base == nil {
		return nil
	}
	c.base = nil
	return base.Close()
}

func (c *conn) ResetSession(context.Context) error {
	c.needsReset, c.inSession = true, false
	return nil
}

// IsValid also keeps one that never connected from taking an idle one's place.
func (c *conn) IsValid() bool {
	if c.base == nil || c.broken {
		return false
	}
	validator, ok := c.base.(driver.Validator)
	return !ok || validator.IsValid()
}

// CheckNamedValue leaves each argument as it is, for withArguments.
func (c *conn) CheckNamedValue(*driver.NamedValue) error { return nil }

func (c *conn) Ping(ctx context.Context) error {
	ping := func(ctx context.Context) (none struct{}, err error) {
		if pinger, ok := c.base.(driver.Pinger); ok {
			err = pinger.Ping(ctx)
		}
		return none, err
	}
	return send(ctx, request[struct{}]{conn: c, name: c.db.name + ".ping", run: ping, stateless: true}).Err
}

func (c *conn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	return c.exec(ctx, query, func(ctx context.Context) (driver.Result, error) {
		result, err := execDirect(ctx, c.base, query, args)
		if !errors.Is(err, driver.ErrSkip) {
			return result, err
		}
		prepared, err := prepare(ctx, c.base, query)
		if err != nil {
			return nil, err
		}
		defer prepared.Close()
		return execPrepared(ctx, c.base, prepared, args)
	})
}

func (c *conn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	return c.query(ctx, query, func(ctx context.Context) (*rows, error) {
		base, err := queryDirect(ctx, c.base, query, args)
		if !errors.Is(err, driver.ErrSkip) {
			return &rows{Rows: base}, err
		}
		prepared, err := prepare(ctx, c.base, query)
		if err != nil {
			return nil, err
		}
		base, err = queryPrepared(ctx, c.base, prepared, args)
		if err != nil {
			_ = prepared.Close() // The query's error says more.
			return nil, err
		}
		return &rows{Rows: base, prepared: prepared}, nil
	})
}

func (c *conn) exec(ctx context.Context, query string, run func(context.Context) (driver.Result, error)) (driver.Result, error) {
	name, ends := describe(c.db.name, query)
	reply := send(ctx, request[driver.Result]{conn: c, name: name, run: run, ends: ends})
	return reply.Answer, reply.Err
}

func (c *conn) query(ctx context.Context, query string, run func(context.Context) (*rows, error)) (driver.Rows, error) {
	name, ends := describe(c.db.name, query)
	reply := send(ctx, request[*rows]{conn: c, name: name, run: run, ends: ends, outlives: true})
	if reply.Err != nil {
		return nil, reply.Err
	}
	reply.Answer.conn, reply.Answer.permit = c, reply.Permit
	return reply.Answer.exposed(), nil
}
