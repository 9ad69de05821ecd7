package model_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"net/http"

	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/sqlmw"
)

const sqlRules = "{func: db.select.*, reads: true}, {func: db.update.*, idempotent: true}"

var sqlKinds = []*kind{
	{name: "database/sql", protocol: inProcess, rules: sqlRules, static: "{}", transport: sqlTransport{}},
}

// sqlTransport makes every call a query, whose rows are the halves of the answer.
// Every third call is made in a transaction.
type sqlTransport struct{ driverTransport }

func (sqlTransport) replayer(*run, *node, *node) policy.Replayer { panic("statements are not queued") }

func (r request) statement() string {
	switch {
	case r.op == add:
		return "INSERT INTO " + r.endpoint + " VALUES ($1, $2, $3) RETURNING *"
	case r.op.reads():
		return "SELECT * FROM " + r.endpoint + " WHERE id = $1 AND who = $2 AND request = $3"
	}
	return "UPDATE " + r.endpoint + " SET who = $2, request = $3 WHERE id = $1 RETURNING *"
}

func (sqlTransport) dial(r *run, from, to *node) handler {
	var connector driver.Connector = &sqlConn{run: r, to: to}
	if from.engine != nil {
		connector = sqlmw.Connector(from.engine, "db", connector)
	}
	db := sql.OpenDB(connector)
	r.cleanup(func() { db.Close() })
	return func(ctx context.Context, req request, w responder) error {
		if req.id%3 != 0 {
			return query(ctx, db.QueryContext, req, w)
		}
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		from.made.Add(1) // The transaction and its statement are a call each.
		err = query(ctx, tx.QueryContext, req, w)
		if err != nil {
			_ = tx.Rollback()
			return err
		}
		return tx.Commit()
	}
}

func query(ctx context.Context, send func(context.Context, string, ...any) (*sql.Rows, error), req request, w responder) error {
	rows, err := send(ctx, req.statement(), req.id, req.user, req.encode())
	if err != nil {
		return err
	}
	defer rows.Close()
	w.begin(http.StatusOK, nil)
	for rows.Next() {
		var part []byte
		err = rows.Scan(&part)
		if err == nil {
			err = w.write(part)
		}
		if err != nil {
			return err
		}
	}
	return rows.Err()
}

// sqlConn is a driver's connector, connection and transaction in one, as it has no state.
type sqlConn struct {
	run *run
	to  *node
}

func (c *sqlConn) Connect(context.Context) (driver.Conn, error) { return c, nil }
func (c *sqlConn) Begin() (driver.Tx, error)                    { return c, nil }
func (*sqlConn) Driver() driver.Driver                          { return nil }
func (*sqlConn) Prepare(string) (driver.Stmt, error)            { return nil, errors.ErrUnsupported }
func (*sqlConn) Close() error                                   { return nil }
func (*sqlConn) Commit() error                                  { return nil }
func (*sqlConn) Rollback() error                                { return nil }

func (c *sqlConn) QueryContext(ctx context.Context, _ string, args []driver.NamedValue) (driver.Rows, error) {
	req := request{id: int(args[0].Value.(int64)), user: args[1].Value.(string)}
	req.decode(args[2].Value.([]byte))
	body, err := drive(ctx, c.run, c.to, req)
	if err != nil {
		return nil, err
	}
	return &sqlRows{ctx: ctx, parts: [][]byte{body[:len(body)/2], body[len(body)/2:]}}, nil
}

// sqlRows takes a millisecond for each row, and needs its query's context until the last.
type sqlRows struct {
	ctx   context.Context
	parts [][]byte
}

func (*sqlRows) Columns() []string { return []string{"part"} }
func (*sqlRows) Close() error      { return nil }

func (r *sqlRows) Next(row []driver.Value) error {
	if len(r.parts) == 0 {
		return io.EOF
	}
	if !sleep(r.ctx, ms) {
		return r.ctx.Err()
	}
	row[0], r.parts = r.parts[0], r.parts[1:]
	return nil
}
