//go:build unix

package compat

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"regexp"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/spillway/spillway/internal/testserver"
	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/sqlmw"
)

// maxConnections is how many each server takes.
const maxConnections = 30

// database is a running server, and what differs in speaking to it.
type database struct {
	*testserver.Database
	connector driver.Connector
	postgres  bool
}

func startPostgres(t *testing.T) database {
	server := testserver.StartPostgres(t, "max_connections=30", "superuser_reserved_connections=0")
	config, err := pgx.ParseConfig(server.DSN)
	check(t, err)
	return database{server, stdlib.GetConnector(*config), true}
}

func startMariaDB(t *testing.T) database {
	server := testserver.StartMariaDB(t, "--max-connections=29") // It keeps one more for its administrator.
	config, err := mysql.ParseDSN(server.DSN)
	check(t, err)
	config.Logger, config.MultiStatements = new(mysql.NopLogger), true
	connector, err := mysql.NewConnector(config)
	check(t, err)
	return database{server, connector, false}
}

// either picks the text for this server.
func (d database) either(postgres, mariadb string) string {
	if d.postgres {
		return postgres
	}
	return mariadb
}

var numberedParameter = regexp.MustCompile(`\$\d`)

// sql takes a statement with Postgres's parameters.
func (d database) sql(query string) string {
	return d.either(query, numberedParameter.ReplaceAllString(query, "?"))
}

func (d database) sleep(seconds string) string {
	return d.either("SELECT 1 FROM pg_sleep("+seconds+")", "SELECT SLEEP("+seconds+")")
}

// hangUp is a statement that has the server drop the connection it came on.
func (d database) hangUp() string {
	return d.either("SELECT pg_terminate_backend(pg_backend_pid())", "KILL CONNECTION_ID()")
}

func (d database) sessionID() string {
	return d.either("SELECT pg_backend_pid()", "SELECT CONNECTION_ID()")
}

func openDB(t *testing.T, connector driver.Connector) *sql.DB {
	db := sql.OpenDB(connector)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// protect opens the database under a rule for db.*, with these keys.
func (d database) protect(t *testing.T, keys string, options ...policy.Option) (*sql.DB, *policy.Engine) {
	engine := newEngine(t, databasePolicy(keys), options...)
	return openDB(t, sqlmw.Connector(engine, "db", d.connector)), engine
}

func databasePolicy(keys string) string { return "outbound: {rules: [{func: db.*, " + keys + "}]}" }

// reset leaves a table of users, with Ada in it, and one of their orders.
func (d database) reset(t *testing.T) {
	db := sql.OpenDB(d.connector)
	defer db.Close()
	until(t, "the server has room", func() bool { return db.Ping() == nil })
	for _, statement := range []string{
		"DROP TABLE IF EXISTS orders, users",
		"CREATE TABLE users (id int PRIMARY KEY, name varchar(8) NOT NULL, credit decimal(6, 2) CHECK (credit >= 0))",
		"CREATE TABLE orders (id int PRIMARY KEY, buyer int, FOREIGN KEY (buyer) REFERENCES users (id))",
		"INSERT INTO users VALUES (1, 'Ada', 12.5)",
	} {
		execute(t, db, statement)
	}
}

// queryer is a sql.DB, a sql.Conn or a sql.Tx.
type queryer interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
	QueryRowContext(context.Context, string, ...any) *sql.Row
}

func execute(t *testing.T, db queryer, statement string, args ...any) {
	t.Helper()
	check(t, try(t, db, statement, args...))
}

func try(t *testing.T, db queryer, statement string, args ...any) error {
	_, err := db.ExecContext(t.Context(), statement, args...)
	return err
}

func number(t *testing.T, db queryer, query string, args ...any) (n int) {
	t.Helper()
	check(t, db.QueryRowContext(t.Context(), query, args...).Scan(&n))
	return n
}

func reasonOf(err error) policy.Reason {
	if rejection, ok := errors.AsType[*policy.Rejection](err); ok {
		return rejection.Reason
	}
	return ""
}

func retriesOf(engine *policy.Engine) (retries uint64) {
	for _, route := range engine.Status().Routes {
		retries += route.Retries + route.Hedges
	}
	return retries
}

func until(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
