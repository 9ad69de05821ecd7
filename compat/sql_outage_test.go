//go:build unix

package compat

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/policy"
)

func awaitRecovery(t *testing.T, db *sql.DB) {
	t.Helper()
	until(t, "calls succeed again", func() bool { return try(t, db, "SELECT id FROM users") == nil })
}

// Another program takes every connection. The one that we have must go on serving.
func testExhausted(t *testing.T, d database) {
	db, _ := d.protect(t, "")
	kept, err := db.Conn(t.Context())
	check(t, err)
	defer kept.Close()
	execute(t, kept, "SELECT 1")

	hog := sql.OpenDB(d.connector)
	defer hog.Close()
	var taken []*sql.Conn
	defer func() {
		for _, session := range taken {
			_ = session.Close() // It is closed already, unless the test failed.
		}
	}()
	// Sessions of earlier tests may still be ending.
	until(t, "every connection is taken", func() bool {
		if session, err := hog.Conn(t.Context()); err == nil {
			taken = append(taken, session)
		}
		return len(taken) == maxConnections-1
	})
	full := try(t, db, "SELECT id FROM users")
	wantMeaning(t, "too many connections", full, meaning{status: http.StatusServiceUnavailable, retried: true})
	for range 50 {
		if try(t, db, "SELECT id FROM users") == nil {
			t.Fatal("the server took one connection more")
		}
		execute(t, kept, "SELECT id FROM users")
	}
	for _, session := range taken {
		check(t, session.Close())
	}
	check(t, hog.Close())
	awaitRecovery(t, db)
}

// The timeout holds wherever a call meets the frozen server.
func testFrozen(t *testing.T, d database) {
	const timeout, margin = time.Second, 4 * time.Second
	db, engine := d.protect(t, "timeout: 1s")
	db.SetMaxIdleConns(3)
	tx, err := db.Begin()
	check(t, err)
	var sessions []*sql.Conn
	for range 3 {
		session, err := db.Conn(t.Context())
		check(t, err)
		execute(t, session, "SELECT 1")
		sessions = append(sessions, session)
	}
	for _, session := range sessions {
		check(t, session.Close())
	}

	d.Freeze()
	defer d.Thaw()
	// Three get idle connections, and the rest must connect.
	calls := make(chan func() error, 6)
	calls <- func() error { return try(t, tx, "SELECT 1") }
	calls <- func() error { return try(t, db, d.sql("UPDATE users SET credit = $1"), 1) }
	calls <- func() error { return db.QueryRow("SELECT id FROM users").Scan(new(int)) }
	calls <- func() error { _, err := db.Prepare("SELECT 2"); return err }
	calls <- func() error { _, err := db.Begin(); return err }
	calls <- db.Ping
	start := time.Now()
	for _, err := range together(len(calls), func() error { return (<-calls)() }) {
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v, want a timeout", err)
		}
	}
	if took := time.Since(start); took > timeout+margin {
		t.Errorf("the calls took %v", took)
	}
	_ = tx.Rollback() // Its connection is gone.
	if got := outcomes(t, engine, policy.Outbound)[policy.OutcomeTimeout]; got != 6 {
		t.Errorf("%d calls timed out, want each of the 6 once", got)
	}
	d.Thaw()
	awaitRecovery(t, db)
}

// The wait for a connection is in database/sql, where no policy sees it. A bulkhead
// that is smaller than the pool leaves one free, through which the rest are refused.
func testFrozenBehindAPool(t *testing.T, d database) {
	const callers, places = 400, 4
	db, _ := d.protect(t, "bulkhead: {max: 4}")
	db.SetMaxOpenConns(places + 1)
	d.Freeze()
	defer d.Thaw()
	var refused atomic.Int64
	errs := together(callers, func() error {
		err := try(t, db, "SELECT id FROM users")
		if reasonOf(err) != policy.BulkheadFull {
			return err
		}
		if refused.Add(1) == callers-places {
			d.Thaw()
		}
		return nil
	})
	if err := errors.Join(errs...); err != nil || refused.Load() != callers-places {
		t.Errorf("%d of %d callers were refused; the rest got %v", refused.Load(), callers, err)
	}
}

func testKilled(t *testing.T, d database) {
	db, _ := d.protect(t, "")
	tx, err := db.Begin()
	check(t, err)
	execute(t, tx, "INSERT INTO orders VALUES (1, 1)")
	awaitRecovery(t, db)
	d.Kill()
	if err := tx.Commit(); classify.Error(err).Class != classify.Failure {
		t.Errorf("the commit got %v", err)
	}

	// No statement comes twice, so only the database as a whole can be cut off.
	statements := 0
	until(t, "a new statement is refused", func() bool {
		if statements++; statements > 500 {
			t.Fatal("each statement is still sent")
		}
		return reasonOf(try(t, db, fmt.Sprintf("-- name: Query%d :one\nSELECT 1", statements))) == policy.BreakerOpen
	})

	patient, engine := d.protect(t, "retry: {unsent: true, attempts: 3}")
	if err := try(t, patient, "INSERT INTO orders VALUES (2, 1)"); err == nil || retriesOf(engine) != 2 {
		t.Errorf("a write that never left had %d retries, and got %v", retriesOf(engine), err)
	}

	d.Start()
	awaitRecovery(t, db)
	until(t, "the orders are counted", func() bool {
		var orders int
		err := db.QueryRow("SELECT count(*) FROM orders").Scan(&orders)
		if orders != 0 {
			t.Fatalf("there are %d orders, though none was committed", orders)
		}
		return err == nil
	})
}
