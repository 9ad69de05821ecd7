package classify_test

import (
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"testing"

	"github.com/spillway/spillway/classify"
)

// Module compat checks the real drivers. These are the cases that they cannot show.

type stateError struct{ state string }

func (e *stateError) Error() string    { return "SQLSTATE " + e.state }
func (e *stateError) SQLState() string { return e.state }

// MySQLError has the name of go-sql-driver's error, and not its fields.
type MySQLError struct{ Number string }

func (MySQLError) Error() string { return "another package's error" }

func TestErrorsOfDrivers(t *testing.T) {
	for _, c := range []struct {
		name  string
		err   error
		class classify.Class
		retry bool
	}{
		{"a code known by its class", &stateError{"22P99"}, classify.ClientError, false},
		{"an unknown code", &stateError{"ZZ000"}, classify.Ignored, false},
		{"no code", &stateError{}, classify.Ignored, false},
		{"a commit that may have applied", &stateError{"40003"}, classify.Failure, false},
		{"a bad connection", fmt.Errorf("query: %w", driver.ErrBadConn), classify.Failure, true},
		{"a closed connection", sql.ErrConnDone, classify.Ignored, false},
		{"a conflict beside an outage", errors.Join(&stateError{"23505"}, &stateError{"57P01"}), classify.Failure, true},
		{"an outage beside its rollback", errors.Join(&stateError{"57P01"}, sql.ErrTxDone), classify.Failure, true},
		{"a look-alike", MySQLError{"1062"}, classify.Failure, true},
		{"a nil pointer", (*stateError)(nil), classify.Failure, true},
	} {
		if got := classify.Error(c.err); got.Class != c.class || got.Retry != c.retry || got.Unsent {
			t.Errorf("%s: got %+v", c.name, got)
		}
	}
}
