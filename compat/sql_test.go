//go:build unix

package compat

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/sqlmw"
)

func TestSQL(t *testing.T) {
	for name, start := range map[string]func(*testing.T) database{"postgres": startPostgres, "mariadb": startMariaDB} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := start(t)
			for _, test := range []struct {
				name string
				run  func(*testing.T, database)
			}{
				{"driver errors", testDriverErrors},
				{"results are the driver's own", testResultsAreTheDriversOwn},
				{"the driver's connection", testRawConnection},
				{"sqlc", testSqlc},
				{"sqlx", testSqlx},
				{"GORM", testGORM},
				{"names and no text", testNamesAndNoText},
				{"rows hold their permit", testRowsHoldTheirPermit},
				{"a transaction holds one permit", testATransactionHoldsOnePermit},
				{"ends are never refused", testEndsAreNeverRefused},
				{"the caller's errors open no breaker", testCallersErrorsOpenNoBreaker},
				{"a slow report", testASlowReportShutsOffNothingElse},
				{"retries", testWhatIsRetried},
				{"lost connections", testOnlyIdleConnectionsAreReplaced},
				{"exhausted", testExhausted},
				{"frozen", testFrozen},
				{"frozen behind a pool", testFrozenBehindAPool},
				{"killed", testKilled},
			} {
				t.Run(test.name, func(t *testing.T) {
					d.reset(t)
					test.run(t, d)
				})
			}
		})
	}
}

type badValue struct{}

func (badValue) Value() (driver.Value, error) { return nil, errors.New("no value") }

// transcript uses much of database/sql, and writes down all that comes back.
func transcript(t *testing.T, d database, db *sql.DB) (lines []string) {
	note := func(values ...any) { lines = append(lines, fmt.Sprintf("%#v", values)) }
	noteErr := func(err error) { lines = append(lines, fmt.Sprintf("%T %[1]v", err)) }
	read := func(rows *sql.Rows, err error) {
		if noteErr(err); err != nil {
			return
		}
		defer rows.Close()
		for more := true; more; more = rows.NextResultSet() {
			columns, _ := rows.ColumnTypes()
			values := make([]any, len(columns))
			for i, c := range columns {
				values[i] = new(sql.NullString)
				note(c.Name(), c.DatabaseTypeName(), c.ScanType().String(), fmt.Sprint(c.Length()), fmt.Sprint(c.Nullable()), fmt.Sprint(c.DecimalSize()))
			}
			for rows.Next() {
				noteErr(rows.Scan(values...))
				text, _ := json.Marshal(values)
				note(string(text))
			}
		}
		noteErr(rows.Err())
	}
	written := func(result sql.Result, err error) {
		if noteErr(err); err == nil {
			note(fmt.Sprint(result.RowsAffected()), fmt.Sprint(result.LastInsertId()))
		}
	}

	noteErr(db.Ping())
	note(fmt.Sprintf("%T", db.Driver()))
	byID, insert := d.sql("SELECT * FROM users WHERE id = $1"), d.sql("INSERT INTO users VALUES ($1, $2, $3)")
	prepared, err := db.Prepare(byID)
	check(t, err)
	defer prepared.Close()
	for _, args := range [][]any{{1}, {new(1)}, {sql.NullInt64{Int64: 1, Valid: true}}, {uint64(math.MaxUint64)}, {nil}, {}, {1, 2},
		{badValue{}}, {struct{ odd bool }{}}, {sql.Named("id", 1)}} {
		read(db.Query(byID, args...))
		read(prepared.Query(args...))
	}
	read(db.Query(d.sql("SELECT id FROM users WHERE id = ANY($1)"), []int32{1, 2}))
	read(db.Query("SELECT id FROM users WHERE id = @id", pgx.NamedArgs{"id": 1}))
	read(db.Query("SELECT 1; SELECT 2, 3"))
	var ids []int32 // Only a driver that scans its own columns can fill this.
	noteErr(db.QueryRow("SELECT ARRAY[1, 2]").Scan(&ids))
	note(ids)
	noteErr(prepared.QueryRow(1).Scan(new(int), new(int), new(int)))
	written(db.Exec(insert, 2, "Bob", 1.5))
	written(db.Exec(insert, 2, "Bob", 1.5))
	read(db.Query("SELECT (SELECT id FROM users u WHERE u.id <= users.id) FROM users ORDER BY id")) // It fails at its second row.
	_, err = db.Prepare("SELEKT")
	noteErr(err)

	tx, err := db.BeginTx(t.Context(), &sql.TxOptions{Isolation: sql.LevelSerializable, ReadOnly: true})
	check(t, err)
	read(tx.Stmt(prepared).Query(2))
	written(tx.Exec(insert, 3, "Cy", nil))
	noteErr(tx.Commit())
	_, err = db.BeginTx(t.Context(), &sql.TxOptions{Isolation: sql.LevelLinearizable})
	noteErr(err)
	return lines
}

func testResultsAreTheDriversOwn(t *testing.T, d database) {
	want := transcript(t, d, openDB(t, d.connector))
	for _, keys := range []string{"", "exempt: true"} {
		d.reset(t)
		db, _ := d.protect(t, keys)
		got := transcript(t, d, db)
		for i := range min(len(got), len(want)) {
			if got[i] != want[i] {
				t.Errorf("line %d is\n%s\nand with the bare driver\n%s", i, got[i], want[i])
			}
		}
		if len(got) != len(want) {
			t.Errorf("%d lines, and %d with the bare driver", len(got), len(want))
		}
	}
}

func testRawConnection(t *testing.T, d database) {
	protected, _ := d.protect(t, "")
	for i, db := range []*sql.DB{protected, openDB(t, d.connector)} {
		session, err := db.Conn(t.Context())
		check(t, err)
		defer session.Close()
		check(t, sqlmw.Raw(t.Context(), session, func(raw any) error {
			if !d.postgres {
				if got := fmt.Sprintf("%T", raw); got != "*mysql.mysqlConn" {
					t.Errorf("got a %s", got)
				}
				return nil
			}
			_, err := raw.(*stdlib.Conn).Conn().CopyFrom(t.Context(), pgx.Identifier{"orders"}, []string{"id"}, pgx.CopyFromRows([][]any{{i}}))
			return err
		}))
	}
}

func testNamesAndNoText(t *testing.T, d database) {
	var told strings.Builder
	observer := policy.ObserverFunc(func(_ context.Context, event policy.Event) {
		fmt.Fprintf(&told, "%+v %+v %+v\n", event, event.Route, event.Change)
	})
	db, engine := d.protect(t, "breaker: {consecutive_failures: 1}", policy.WithObserver(observer))
	execute(t, db, d.sql("-- name: AddUser :exec\nINSERT INTO users VALUES (2, $1, 0)"), "secret")
	number(t, db, "SELECT id FROM users WHERE name = 'secret' /* secret */")
	_ = try(t, db, "UPDATE users SET id = 'secret'") // The error quotes the value.
	_ = try(t, db, "secret")
	_ = try(t, db, "-- name: Leave :exec\n"+d.hangUp()+" -- secret")

	names := callNames(engine)
	if want := []string{"db.AddUser", "db.Leave", "db.other", "db.select.users", "db.update.users"}; !slices.Equal(names, want) {
		t.Errorf("the calls are %q, want %q", names, want)
	}
	if all := fmt.Sprintf("%+v\n%s", engine.Status(), &told); strings.Contains(all, "secret") || !strings.Contains(told.String(), "db.Leave") {
		t.Errorf("telemetry got:\n%s", all)
	}
}

func wantRefused(t *testing.T, err error, reason policy.Reason) {
	t.Helper()
	if reasonOf(err) != reason {
		t.Errorf("got %v, want a rejection as %s", err, reason)
	}
}

func testRowsHoldTheirPermit(t *testing.T, d database) {
	db, engine := d.protect(t, "bulkhead: {max: 1}")
	const count = 50_000 // more than the driver reads ahead
	many := d.either("SELECT generate_series(1, 50000)", "SELECT seq FROM seq_1_to_50000")
	for _, end := range []func(*sql.Rows, context.CancelFunc){
		func(rows *sql.Rows, _ context.CancelFunc) {
			read := 0
			for rows.Next() {
				read++
			}
			if read != count || rows.Err() != nil {
				t.Errorf("read %d rows: %v", read, rows.Err())
			}
		},
		func(rows *sql.Rows, _ context.CancelFunc) { check(t, rows.Close()) },
		func(_ *sql.Rows, cancel context.CancelFunc) { cancel() },
	} {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		rows, err := db.QueryContext(ctx, many)
		check(t, err)
		wantRefused(t, try(t, db, "SELECT 1"), policy.BulkheadFull)
		end(rows, cancel)
		awaitInFlight(t, engine, 0)
		execute(t, db, "SELECT 1")
	}
}

func testATransactionHoldsOnePermit(t *testing.T, d database) {
	db, engine := d.protect(t, "bulkhead: {max: 1}")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for id, end := range []func(*sql.Tx) error{(*sql.Tx).Commit, (*sql.Tx).Rollback, func(*sql.Tx) error { cancel(); return nil }} {
		tx, err := db.BeginTx(ctx, nil)
		check(t, err)
		execute(t, tx, d.sql("INSERT INTO orders VALUES ($1, 1)"), id)
		number(t, tx, "SELECT count(*) FROM orders")
		wantRefused(t, try(t, db, "SELECT 1"), policy.BulkheadFull)
		check(t, end(tx))
		awaitInFlight(t, engine, 0)
		if got := number(t, db, "SELECT count(*) FROM orders"); got != 1 {
			t.Errorf("there are %d orders, want the committed one", got)
		}
	}
}

func testEndsAreNeverRefused(t *testing.T, d database) {
	const timeout = time.Second
	db, engine := d.protect(t, "timeout: 1s")
	var txs [2]*sql.Tx
	for id := range txs {
		tx, err := db.Begin()
		check(t, err)
		txs[id] = tx
		execute(t, tx, d.sql("INSERT INTO orders VALUES ($1, 1)"), id)
		execute(t, tx, "SAVEPOINT half")
	}
	byHand, err := db.Conn(t.Context())
	check(t, err)
	defer byHand.Close()
	execute(t, byHand, "BEGIN")
	execute(t, byHand, "INSERT INTO orders VALUES (7, 1)")

	shut, err := policy.Parse([]byte(databasePolicy("breaker: {force: open}")))
	check(t, err)
	check(t, engine.Apply(shut))
	time.Sleep(timeout)
	wantRefused(t, try(t, txs[0], "DELETE FROM orders"), policy.BreakerOpen)
	execute(t, txs[0], "ROLLBACK TO SAVEPOINT half")
	check(t, txs[0].Commit())
	check(t, txs[1].Rollback())
	execute(t, byHand, "COMMIT")
	if got := number(t, openDB(t, d.connector), "SELECT sum(id + 100) FROM orders"); got != 207 {
		t.Errorf("the orders sum to %d, want orders 0 and 7", got)
	}
}

func testCallersErrorsOpenNoBreaker(t *testing.T, d database) {
	db, engine := d.protect(t, "idempotent: true, breaker: {consecutive_failures: 2, open_for: 1m}")
	insert := d.sql("INSERT INTO users VALUES ($1, 'Bob', 0)")
	for _, id := range []any{1, nil, uint64(math.MaxUint64), badValue{}, struct{}{}} {
		for range 3 {
			if err := try(t, db, insert, id); err == nil || errors.Is(err, policy.ErrRejected) {
				t.Errorf("with id %#v, got %v", id, err)
			}
		}
	}
	execute(t, db, insert, 2)
	if retries := retriesOf(engine); retries != 0 {
		t.Errorf("%d retries", retries)
	}
}

func testASlowReportShutsOffNothingElse(t *testing.T, d database) {
	db, _ := d.protect(t, "timeout: 1s, breaker: {consecutive_failures: 1, open_for: 1m}")
	report := "-- name: Report :many\n" + d.sleep("3")
	if err := db.QueryRow(report).Scan(new(int)); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, want a timeout", err)
	}
	wantRefused(t, try(t, db, report), policy.BreakerOpen)
	number(t, db, "SELECT id FROM users")
}

func testWhatIsRetried(t *testing.T, d database) {
	pooled := func(db *sql.DB) queryer { return db }
	inTransaction := func(db *sql.DB) queryer {
		tx, err := db.Begin()
		check(t, err)
		t.Cleanup(func() { _ = tx.Rollback() })
		return tx
	}
	inSession := func(db *sql.DB) queryer {
		session, err := db.Conn(t.Context())
		check(t, err)
		t.Cleanup(func() { _ = session.Close() })
		execute(t, session, "SELECT 1")
		return session
	}
	const declared = "idempotent: true, retry: {attempts: 3}, hedge: {after: 1ms}"
	for _, c := range []struct {
		name, keys string
		on         func(*sql.DB) queryer
		want       uint64
	}{
		{"by default", "", pooled, 0},
		{"after it left", "retry: {unsent: true}", pooled, 0},
		{"declared idempotent", declared, pooled, 2},
		{"in a transaction", declared, inTransaction, 0},
		{"in a session", declared, inSession, 0},
	} {
		db, engine := d.protect(t, c.keys)
		if err := try(t, c.on(db), d.hangUp()); err == nil || retriesOf(engine) != c.want {
			t.Errorf("%s: %d retries, want %d; got %v", c.name, retriesOf(engine), c.want, err)
		}
	}
}

// drop has the server end another session, and waits until it has.
func (d database) drop(t *testing.T, session int) {
	db := sql.OpenDB(d.connector)
	defer db.Close()
	execute(t, db, fmt.Sprintf(d.either("SELECT pg_terminate_backend(%d)", "KILL %d"), session))
	listed := d.either("SELECT count(*) FROM pg_stat_activity WHERE pid = $1", "SELECT count(*) FROM information_schema.processlist WHERE id = ?")
	until(t, "the session is gone", func() bool { return number(t, db, listed, session) == 0 })
}

func testOnlyIdleConnectionsAreReplaced(t *testing.T, d database) {
	db, engine := d.protect(t, "idempotent: true")
	prepared, err := db.Prepare(d.sessionID())
	check(t, err)
	defer prepared.Close()
	var first, second int
	check(t, prepared.QueryRow().Scan(&first))
	d.drop(t, first)
	check(t, prepared.QueryRow().Scan(&second))
	if got := outcomes(t, engine, policy.Outbound); first == second || len(got) != 1 {
		t.Errorf("sessions %d and %d, and the calls came to %v", first, second, got)
	}

	// Its user may hold a lock, which a new connection would not.
	session, err := db.Conn(t.Context())
	check(t, err)
	defer session.Close()
	d.drop(t, number(t, session, d.sessionID()))
	for range 3 {
		if try(t, session, "SELECT 1") == nil {
			t.Error("a session went on without its connection")
		}
	}
}

// together runs f on count goroutines, and returns what each returned.
func together(count int, f func() error) []error {
	errs := make([]error, count)
	var all sync.WaitGroup
	for i := range errs {
		all.Go(func() { errs[i] = f() })
	}
	all.Wait()
	return errs
}
