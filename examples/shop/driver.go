package main

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
)

// databaseDriver is a database/sql driver for the database in outside.go, so that
// the shop needs no server. A real one would come from pgx or go-sql-driver.
type databaseDriver struct{ network *http.Client }

func newDriver(network http.RoundTripper) driver.Connector {
	return databaseDriver{&http.Client{Transport: network}}
}

// databaseConns bounds the pool, so that a burst does not use up the open files.
const databaseConns = 200

// productQuery is the one statement that the database knows.
const productQuery = "SELECT name FROM products WHERE id = $1"

func (d databaseDriver) Connect(context.Context) (driver.Conn, error) { return d, nil }
func (d databaseDriver) Driver() driver.Driver                        { return d }
func (d databaseDriver) Open(string) (driver.Conn, error)             { return d, nil }
func (databaseDriver) Prepare(string) (driver.Stmt, error)            { return nil, errors.ErrUnsupported }
func (databaseDriver) Begin() (driver.Tx, error)                      { return nil, errors.ErrUnsupported }
func (databaseDriver) Close() error                                   { return nil }

func (d databaseDriver) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	if query != productQuery || len(args) != 1 {
		return nil, errors.ErrUnsupported
	}
	found := new(row)
	_, err := fetchJSON(ctx, d.network, http.MethodGet, "http://"+databaseHost+"/?id="+url.QueryEscape(fmt.Sprint(args[0].Value)), found)
	return found, err
}

func (*row) Columns() []string { return []string{"name"} }
func (*row) Close() error      { return nil }

func (r *row) Next(dest []driver.Value) error {
	if r.Name == "" {
		return io.EOF
	}
	dest[0], r.Name = r.Name, ""
	return nil
}
