package classify

import (
	"database/sql/driver"
	"errors"
	"reflect"
	"strings"
)

// What the errors of databases and of Redis come to. Each has the gRPC code
// nearest in meaning, for a rule's `results` and for httpmw.Error.
var (
	missing   = Result{Class: ClientError, Status: NotFound}
	duplicate = Result{Class: ClientError, Status: AlreadyExists}
	invalid   = Result{Class: ClientError, Status: InvalidArgument}
	declined  = Result{Class: ClientError, Status: FailedPrecondition}
	conflict  = Result{Class: ClientError, Status: Aborted}
	// lostRace was undone in favour of another transaction, and may win next time.
	lostRace = Result{Class: ClientError, Status: Aborted, Retry: true}
	// misuse is the program's own mistake, such as bad syntax.
	misuse = Result{Class: Ignored, Status: Internal}
	// readOnly comes from a server that still serves reads.
	readOnly = Result{Class: Ignored, Status: Unavailable}
	// full comes from a server that still serves the connections it has.
	full = Result{Class: Ignored, Status: Unavailable, Retry: true}

	away      = Result{Class: Failure, Status: Unavailable, Retry: true}
	exhausted = Result{Class: Failure, Status: Unavailable}
	lockedOut = Result{Class: Failure, Status: Unauthenticated}
	broken    = Result{Class: Failure, Status: Internal}
	tooSlow   = Result{Class: Timeout, Status: DeadlineExceeded}
)

// sqlStates holds whole SQLSTATEs, and their classes of two characters.
var sqlStates = map[string]Result{
	"02":    missing,   // no data
	"08":    away,      // connection exception
	"22":    invalid,   // data exception
	"23":    invalid,   // integrity constraint violation
	"23001": conflict,  // restrict violation
	"23503": conflict,  // foreign key violation
	"23505": duplicate, // unique violation
	"23P01": conflict,  // exclusion violation
	"25006": readOnly,  // read-only transaction
	"28":    lockedOut, // invalid authorization
	"40":    lostRace,  // serialization failure, deadlock
	"40002": conflict,  // a constraint failed at commit
	"40003": broken,    // statement completion unknown
	"44":    invalid,   // a view's check option
	"45":    declined,  // raised by a trigger or a procedure
	"53":    exhausted, // out of disk or memory
	"53300": full,      // too many connections
	"55P03": conflict,  // lock not available
	"57":    away,      // shutting down, starting up
	"57014": tooSlow,   // statement timeout
	"58":    broken,    // system error
	"P0001": declined,  // raised by a trigger or a procedure
	"P0002": missing,   // no data found
	"XX":    broken,    // internal error
}

// mysqlNumbers holds the errors of MySQL and MariaDB whose SQLSTATE is too
// coarse, or misleads.
var mysqlNumbers = map[uint64]Result{
	1021: exhausted, // disk full
	1022: duplicate, // duplicate key
	1030: broken,    // error from the storage engine
	1037: exhausted, // out of memory
	1040: full,      // too many connections
	1041: exhausted, // out of resources
	1062: duplicate, // duplicate entry
	1114: exhausted, // table full
	1153: invalid,   // packet too large
	1203: full,      // too many connections for the user
	1205: conflict,  // lock wait timeout
	1216: conflict,  // no referenced row
	1217: conflict,  // row is referenced
	1226: exhausted, // the user's limit is reached
	1265: invalid,   // data truncated
	1290: readOnly,  // running with --read-only
	1364: invalid,   // no default for a field
	1366: invalid,   // wrong value for a field
	1451: conflict,  // row is referenced
	1452: conflict,  // no referenced row
	1586: duplicate, // duplicate entry
	1836: readOnly,  // read-only mode
	1927: away,      // connection killed
	1969: tooSlow,   // MariaDB's max_statement_time
	3024: tooSlow,   // MySQL's max_execution_time
	3572: conflict,  // NOWAIT found a lock
	3819: invalid,   // check constraint
}

// redisCodes holds the first words of Redis's error replies.
var redisCodes = map[string]Result{
	"BUSY":        exhausted,
	"BUSYGROUP":   duplicate,
	"BUSYKEY":     duplicate,
	"CLUSTERDOWN": away,
	"LOADING":     away,
	"MASTERDOWN":  away,
	"MISCONF":     readOnly,
	"NOAUTH":      lockedOut,
	"NOGROUP":     missing,
	"NOREPLICAS":  readOnly,
	"OOM":         readOnly,
	"READONLY":    readOnly,
	"TRYAGAIN":    away,
	"WRONGPASS":   lockedOut,
	"WRONGTYPE":   conflict,
}

// sentinels holds errors that have no type or code, and so can be known only by
// their whole text without linking their package.
var sentinels = map[string]Result{
	"redis: nil":                        missing,
	"redis: transaction failed":         lostRace,
	"redis: connection pool timeout":    exhausted,
	"redis: connection pool exhausted":  exhausted,
	"redis: client is closed":           misuse,
	"ERR max number of clients reached": full,
	"ERR no such key":                   missing,
	"invalid connection":                away,   // go-sql-driver/mysql
	"tx is closed":                      misuse, // pgx
}

// driverError classifies an error of database/sql, of one of its drivers or of
// go-redis. It reports false for any other.
func driverError(err error) (Result, bool) {
	if errors.Is(err, driver.ErrBadConn) {
		return away, true
	}
	return firstDriverError(err)
}

// firstDriverError looks from the inside out. Of joined errors it prefers a
// failure, so that one part's miss does not hide it.
func firstDriverError(err error) (result Result, known bool) {
	if value := reflect.ValueOf(err); !value.IsValid() || value.Kind() == reflect.Pointer && value.IsNil() {
		return Result{}, false
	}
	switch wrapper := err.(type) { //nolint:errorlint // This is the walk itself.
	case interface{ Unwrap() error }:
		result, known = firstDriverError(wrapper.Unwrap())
	case interface{ Unwrap() []error }:
		for _, part := range wrapper.Unwrap() {
			if r, ok := firstDriverError(part); ok && (!known || r.Class == Failure) {
				result, known = r, true
			}
		}
	}
	if known {
		return result, true
	}
	return oneDriverError(err)
}

func oneDriverError(err error) (Result, bool) {
	if coded, ok := err.(interface{ SQLState() string }); ok {
		return sqlState(coded.SQLState()), true
	}
	if number, state, ok := mysqlError(err); ok {
		if result, ok := mysqlNumbers[number]; ok {
			return result, true
		}
		return sqlState(state), true
	}
	text := err.Error()
	if result, ok := sentinels[text]; ok {
		return result, true
	}
	if _, ok := err.(interface{ RedisError() }); ok {
		code, _, _ := strings.Cut(text, " ")
		if result, ok := redisCodes[code]; ok {
			return result, true
		}
		return misuse, true
	}
	// database/sql begins its own errors so: a finished transaction, a bad Scan.
	return misuse, strings.HasPrefix(text, "sql: ")
}

// sqlState takes a code that it does not know for the program's mistake: the
// server was well enough to send it.
func sqlState(state string) Result {
	const classLength = 2
	if result, ok := sqlStates[state]; ok {
		return result
	}
	if result, ok := sqlStates[state[:min(classLength, len(state))]]; ok {
		return result
	}
	return misuse
}

// mysqlError reads go-sql-driver's error, which has fields and no methods for them.
func mysqlError(err error) (number uint64, state string, ok bool) {
	value := reflect.Indirect(reflect.ValueOf(err))
	if value.Kind() != reflect.Struct || value.Type().Name() != "MySQLError" {
		return 0, "", false
	}
	numberField, stateField := value.FieldByName("Number"), value.FieldByName("SQLState")
	if !numberField.CanUint() || !stateField.IsValid() {
		return 0, "", false
	}
	code, ok := reflect.TypeAssert[[5]byte](stateField)
	return numberField.Uint(), string(code[:]), ok
}
