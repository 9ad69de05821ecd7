package sqlmw

import (
	"cmp"
	"database/sql/driver"
	"io"
	"reflect"

	"github.com/spillway/spillway/adapter"
)

// rows holds its query's permit until it is closed, which database/sql also does
// after the last row, on an error, and when the caller's context ends.
//
// Where the driver lacks an optional method, it answers as database/sql would.
type rows struct {
	driver.Rows
	conn *conn
	// permit is nil if the query is exempt.
	permit adapter.Permit[*rows]
	// prepared, if set, was prepared for this query alone.
	prepared driver.Stmt
	failure  error
	// scanner is Rows, if that scans its own columns.
	scanner driver.RowsColumnScanner
}

// scanningRows are those of a driver that scans its own columns, as pgx does to
// fill a slice. They are a type apart, since database/sql then never calls Next.
type scanningRows struct{ *rows }

var _ driver.RowsColumnScanner = scanningRows{}

// exposed returns r as database/sql should see it.
func (r *rows) exposed() driver.Rows {
	scanner, ok := r.Rows.(driver.RowsColumnScanner)
	if !ok {
		return r
	}
	r.scanner = scanner
	return scanningRows{r}
}

func (r scanningRows) NextRow() error { return r.note(r.scanner.NextRow()) }

// ScanColumn fails for a destination that does not suit, which is not the database's fault.
func (r scanningRows) ScanColumn(ctx driver.ScanContext, index int, dest any) error {
	return r.scanner.ScanColumn(ctx, index, dest)
}

func (r *rows) Next(dest []driver.Value) error { return r.note(r.Rows.Next(dest)) }

func (r *rows) note(err error) error {
	if err != nil && err != io.EOF { //nolint:errorlint // Only EOF itself is the end.
		r.failure = err
	}
	return err
}

func (r *rows) Close() error {
	err := r.Rows.Close()
	if r.prepared != nil {
		_ = r.prepared.Close() // database/sql ignores this too.
	}
	// Not sooner: it ends the query's context, on which a driver drops its connection.
	end(r.conn, r.permit, cmp.Or(r.failure, err))
	return err
}

func (r *rows) HasNextResultSet() bool {
	sets, ok := r.Rows.(driver.RowsNextResultSet)
	return ok && sets.HasNextResultSet()
}

func (r *rows) NextResultSet() error {
	if sets, ok := r.Rows.(driver.RowsNextResultSet); ok {
		return r.note(sets.NextResultSet())
	}
	return io.EOF
}

func (r *rows) ColumnTypeScanType(index int) reflect.Type {
	if columns, ok := r.Rows.(driver.RowsColumnTypeScanType); ok {
		return columns.ColumnTypeScanType(index)
	}
	return reflect.TypeFor[any]()
}

func (r *rows) ColumnTypeDatabaseTypeName(index int) string {
	if columns, ok := r.Rows.(driver.RowsColumnTypeDatabaseTypeName); ok {
		return columns.ColumnTypeDatabaseTypeName(index)
	}
	return ""
}

func (r *rows) ColumnTypeLength(index int) (length int64, ok bool) {
	if columns, ok := r.Rows.(driver.RowsColumnTypeLength); ok {
		return columns.ColumnTypeLength(index)
	}
	return 0, false
}

func (r *rows) ColumnTypeNullable(index int) (nullable, ok bool) {
	if columns, ok := r.Rows.(driver.RowsColumnTypeNullable); ok {
		return columns.ColumnTypeNullable(index)
	}
	return false, false
}

func (r *rows) ColumnTypePrecisionScale(index int) (precision, scale int64, ok bool) {
	if columns, ok := r.Rows.(driver.RowsColumnTypePrecisionScale); ok {
		return columns.ColumnTypePrecisionScale(index)
	}
	return 0, 0, false
}
