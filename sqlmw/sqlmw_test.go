package sqlmw_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/sqlmw"
)

// Module compat tests against Postgres and MariaDB. Here are the kinds of driver
// that it has none of, and what needs virtual time.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func protect(t *testing.T, text string, connector driver.Connector) *sql.DB {
	engine := must(policy.New(must(policy.Parse([]byte(text))), policy.WithLogger(slog.New(slog.DiscardHandler))))
	db := sql.OpenDB(sqlmw.Connector(engine, "db", connector))
	t.Cleanup(func() { _, _ = db.Close(), engine.Close() })
	return db
}

// oldDriver has only what package driver requires, and the oldest of its options.
// It logs how it is called. A query answers with as many rows as its argument says.
type oldDriver struct{ log *[]string }

func (d oldDriver) note(format string, args ...any) {
	*d.log = append(*d.log, fmt.Sprintf(format, args...))
}

func (d oldDriver) Connect(context.Context) (driver.Conn, error) { return d.Open("") }
func (d oldDriver) Driver() driver.Driver                        { return d }
func (d oldDriver) Open(string) (driver.Conn, error)             { d.note("open"); return oldConn{d}, nil }
func (d oldDriver) Close() error                                 { d.note("close connector"); return nil }

type oldConn struct{ oldDriver }

func (c oldConn) Close() error              { c.note("close"); return nil }
func (c oldConn) Begin() (driver.Tx, error) { c.note("begin"); return c, nil }
func (c oldConn) Commit() error             { c.note("commit"); return nil }
func (c oldConn) Rollback() error           { c.note("rollback"); return nil }
func (c oldConn) Prepare(query string) (driver.Stmt, error) {
	c.note("prepare %s", query)
	return oldStmt(c), nil
}

func (c oldConn) Exec(query string, args []driver.Value) (driver.Result, error) {
	if len(args) > 0 {
		return nil, driver.ErrSkip
	}
	c.note("exec %s", query)
	return driver.ResultNoRows, nil
}

// option is an argument for the driver, and not for the statement.
type option struct{}

func (oldConn) CheckNamedValue(arg *driver.NamedValue) error {
	if arg.Value == (option{}) {
		return driver.ErrRemoveArgument
	}
	return driver.ErrSkip
}

type oldStmt struct{ oldDriver }

func (s oldStmt) Close() error                            { s.note("close statement"); return nil }
func (oldStmt) NumInput() int                             { return 1 }
func (oldStmt) ColumnConverter(int) driver.ValueConverter { return driver.Int32 }

func (s oldStmt) Exec(args []driver.Value) (driver.Result, error) {
	s.note("exec %#v", args)
	return driver.ResultNoRows, nil
}

func (s oldStmt) Query(args []driver.Value) (driver.Rows, error) {
	return &countdown{args[0].(int64)}, nil
}

type countdown struct{ left int64 }

func (*countdown) Columns() []string { return []string{"n"} }
func (*countdown) Close() error      { return nil }
func (c *countdown) Next([]driver.Value) error {
	if c.left--; c.left < 0 {
		return io.EOF
	}
	return nil
}

func TestAnOldDriverIsCalledAsWithoutUs(t *testing.T) {
	use := func(d oldDriver, db *sql.DB) {
		failed := func(_ any, err error) { d.note("failed: %v", err != nil) }
		failed(nil, db.Ping())
		failed(db.Exec("DELETE FROM users"))
		for _, args := range [][]any{{"7"}, {option{}, 7}, {sql.NullString{String: "7", Valid: true}}, {"seven"}, {1, 2}, {sql.Named("n", 1)}} {
			failed(db.Exec("DELETE FROM users WHERE id = ?", args...))
		}
		rows := must(db.Query("SELECT ?", 1))
		column := must(rows.ColumnTypes())[0]
		d.note("%+v %v %v %v", *column, rows.Next(), rows.NextResultSet(), rows.Err())

		failed(db.BeginTx(context.Background(), &sql.TxOptions{ReadOnly: true}))
		failed(nil, must(db.Begin()).Commit())
		ctx, cancel := context.WithCancel(context.Background())
		must(db.BeginTx(ctx, nil))
		cancel() // This driver's connection must not be used again.
		synctest.Wait()
		failed(db.Exec("DELETE FROM users"))
		failed(nil, db.Close())
	}
	synctest.Test(t, func(t *testing.T) {
		bare, behind := oldDriver{new([]string)}, oldDriver{new([]string)}
		use(bare, sql.OpenDB(bare))
		use(behind, protect(t, "{}", behind))
		if !slices.Equal(*behind.log, *bare.log) {
			t.Errorf("the driver saw\n%q\nand without us\n%q", *behind.log, *bare.log)
		}
	})
}

func TestARefusedCallOpensNoConnection(t *testing.T) {
	d := oldDriver{new([]string)}
	db := protect(t, "outbound: {rules: [{func: db.*, breaker: {force: open}}]}", d)
	_, execErr := db.Exec("DELETE FROM users")
	_, beginErr := db.Begin()
	_, prepareErr := db.Prepare("SELECT 1")
	rawErr := sqlmw.Raw(t.Context(), must(db.Conn(t.Context())), func(any) error { return nil })
	for _, err := range []error{execErr, beginErr, prepareErr, rawErr, db.Ping()} {
		if !errors.Is(err, policy.ErrRejected) {
			t.Errorf("got %v", err)
		}
	}
	if len(*d.log) != 0 {
		t.Errorf("the driver saw %q", *d.log)
	}
}

func TestARowAllocatesNothing(t *testing.T) {
	rows := must(protect(t, "{}", oldDriver{new([]string)}).Query("SELECT ?", 10_000))
	defer rows.Close()
	if got := testing.AllocsPerRun(1000, func() { rows.Next() }); got != 0 || !rows.Next() {
		t.Errorf("%v allocations for each row; %v", got, rows.Err())
	}
}

// slowDriver has some workers, each of which takes latency over a statement.
type slowDriver struct {
	oldConn
	workers chan struct{}
	latency atomic.Int64
}

func (d *slowDriver) Connect(context.Context) (driver.Conn, error) { return d, nil }
func (d *slowDriver) Close() error                                 { return nil }

func (d *slowDriver) ExecContext(ctx context.Context, _ string, _ []driver.NamedValue) (driver.Result, error) {
	select {
	case d.workers <- struct{}{}:
		defer func() { <-d.workers }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	select {
	case <-time.After(time.Duration(d.latency.Load())):
		return driver.ResultNoRows, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
