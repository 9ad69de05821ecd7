// Package sqlmw puts a policy on database/sql, and so on sqlc, sqlx and GORM:
//
//	db := sql.OpenDB(sqlmw.Connector(engine, "db", connector))
//
// Each statement is a call that `func:` rules match. It is named by its sqlc
// comment, as db.GetUser, or else by its verb and table, as db.select.users.
// The other calls are db.transaction, db.prepare, db.ping and db.raw. No SQL text
// or argument goes any further than the driver.
//
// Rows and transactions hold their permit until they end, and the statements of
// a transaction run under its permit. A commit or a rollback is never refused or
// cut short. A statement is retried only if its rule says that it is idempotent,
// or `retry: {unsent: true}` and it never left; and only if it is the first on its
// sql.Conn, and outside any transaction. It is never hedged.
package sqlmw

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"io"

	"github.com/spillway/spillway/policy"
)

// Connector protects all that is sent through base. name begins the name of each call.
//
// A connection is made by the first statement that needs it, under that
// statement's rule, so a call that is refused costs the database nothing.
func Connector(engine *policy.Engine, name string, base driver.Connector) driver.Connector {
	return &connector{engine: engine, name: name, base: base}
}

type connector struct {
	engine *policy.Engine
	name   string
	base   driver.Connector
}

func (c *connector) Connect(context.Context) (driver.Conn, error) { return &conn{db: c}, nil }

func (c *connector) Driver() driver.Driver { return c.base.Driver() }

// Close is called by sql.DB.Close.
func (c *connector) Close() error {
	if closer, ok := c.base.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

// Raw is sql.Conn.Raw for a database that may be behind a Connector: f gets the
// driver's own connection, such as a *stdlib.Conn of pgx. Connecting is protected,
// and what f does is not.
func Raw(ctx context.Context, session *sql.Conn, f func(driverConn any) error) error {
	return session.Raw(func(driverConn any) error {
		c, ok := driverConn.(*conn)
		if !ok {
			return f(driverConn)
		}
		connected := func(context.Context) (struct{}, error) { return struct{}{}, nil }
		if reply := send(ctx, request[struct{}]{conn: c, name: c.db.name + ".raw", run: connected}); reply.Err != nil {
			return reply.Err
		}
		return f(c.base)
	})
}
