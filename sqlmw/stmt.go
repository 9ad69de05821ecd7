package sqlmw

import (
	"context"
	"database/sql/driver"
)

// stmt is a prepared statement. It is prepared again if its conn has reconnected.
type stmt struct {
	conn  *conn
	query string
	// base was prepared on that generation of the connection.
	base       driver.Stmt
	generation int
}

var (
	_ driver.StmtExecContext  = (*stmt)(nil)
	_ driver.StmtQueryContext = (*stmt)(nil)
)

func (c *conn) Prepare(query string) (driver.Stmt, error) {
	return c.PrepareContext(context.Background(), query)
}

func (c *conn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	s := &stmt{conn: c, query: query}
	_, ends := describe(c.db.name, query)
	run := func(ctx context.Context) (struct{}, error) { return struct{}{}, s.prepare(ctx) }
	if reply := send(ctx, request[struct{}]{conn: c, name: c.db.name + ".prepare", run: run, ends: ends, stateless: true}); reply.Err != nil {
		return nil, reply.Err
	}
	return s, nil
}

func (s *stmt) prepare(ctx context.Context) error {
	if s.current() {
		return nil
	}
	base, err := prepare(ctx, s.conn.base, s.query)
	if err != nil {
		return err
	}
	s.base, s.generation = base, s.conn.generation
	return nil
}

func (s *stmt) current() bool { return s.conn.base != nil && s.generation == s.conn.generation }

func (s *stmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	return s.conn.exec(ctx, s.query, func(ctx context.Context) (driver.Result, error) {
		if err := s.prepare(ctx); err != nil {
			return nil, err
		}
		return execPrepared(ctx, s.conn.base, s.base, args)
	})
}

func (s *stmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	return s.conn.query(ctx, s.query, func(ctx context.Context) (*rows, error) {
		if err := s.prepare(ctx); err != nil {
			return nil, err
		}
		base, err := queryPrepared(ctx, s.conn.base, s.base, args)
		return &rows{Rows: base}, err
	})
}

func (s *stmt) Exec(args []driver.Value) (driver.Result, error) {
	return s.ExecContext(context.Background(), numberedValues(args))
}

func (s *stmt) Query(args []driver.Value) (driver.Rows, error) {
	return s.QueryContext(context.Background(), numberedValues(args))
}

// NumInput leaves the count to withArguments, since a driver may take some arguments
// for options.
func (s *stmt) NumInput() int { return anyCount }

func (s *stmt) Close() error {
	if !s.current() {
		return nil // It went with its connection.
	}
	return s.base.Close()
}
