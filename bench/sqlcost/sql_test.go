//go:build unix

// Package sqlcost times queries through sqlmw beside the bare driver, on real
// servers over loopback:
//
//	go -C bench test ./sqlcost -bench . -benchtime 5s
package sqlcost

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/spillway/spillway/internal/testserver"
	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/sqlmw"
)

const allRows = 100_000

func BenchmarkPostgres(b *testing.B) {
	config, err := pgx.ParseConfig(testserver.StartPostgres(b, "autovacuum=off").DSN)
	check(b, err)
	compare(b, stdlib.GetConnector(*config), "$1", "SELECT n, 'Ada Lovelace' FROM generate_series(1, 100000) n")
}

func BenchmarkMariaDB(b *testing.B) {
	config, err := mysql.ParseDSN(testserver.StartMariaDB(b).DSN)
	check(b, err)
	connector, err := mysql.NewConnector(config)
	check(b, err)
	compare(b, connector, "?", "SELECT seq, 'Ada Lovelace' FROM seq_1_to_100000")
}

func compare(b *testing.B, connector driver.Connector, parameter, users string) {
	engine, err := policy.New(policy.Config{})
	check(b, err)
	defer engine.Close()
	// Both sides use one connection, so that one server process answers both.
	shared, err := connector.Connect(b.Context())
	check(b, err)
	one := oneConnection{connector, shared}
	bare, protected := sql.OpenDB(one), sql.OpenDB(sqlmw.Connector(engine, "db", one))
	defer bare.Close()
	for _, statement := range []string{"CREATE TABLE users (id int PRIMARY KEY, name text)", "INSERT INTO users " + users} {
		_, err := bare.Exec(statement)
		check(b, err)
	}

	for _, c := range []struct {
		name, query string
		rows, turn  int
	}{
		{"1 row", "SELECT id, name FROM users WHERE id = " + parameter, 1, 20},
		{"100,000 rows", "SELECT id, name FROM users WHERE id <= " + parameter, allRows, 1},
	} {
		b.Run(c.name, func(b *testing.B) {
			// A request's context can be cancelled, so the driver watches it either way.
			read := func(db *sql.DB) { readRows(b.Context(), b, db, c.query, c.rows) }
			timeTurn := func(db *sql.DB) float64 {
				start := time.Now()
				for range c.turn {
					read(db)
				}
				return float64(time.Since(start)) / float64(c.turn)
			}
			var bareTimes, ratios []float64
			for b.Loop() {
				// Each side goes first once.
				bare1, ours1, ours2, bare2 := timeTurn(bare), timeTurn(protected), timeTurn(protected), timeTurn(bare)
				bareTimes, ratios = append(bareTimes, (bare1+bare2)/2), append(ratios, (ours1+ours2)/(bare1+bare2))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(bareTimes)/float64(time.Microsecond), "bare-µs")
			b.ReportMetric(100*(median(ratios)-1), "added-%")
			b.ReportMetric(allocations(func() { read(protected) })-allocations(func() { read(bare) }), "added-allocs")
		})
	}
}

type oneConnection struct {
	driver.Connector
	conn driver.Conn
}

func (c oneConnection) Connect(context.Context) (driver.Conn, error) { return c.conn, nil }

func readRows(ctx context.Context, b *testing.B, db *sql.DB, query string, want int) {
	rows, err := db.QueryContext(ctx, query, want)
	check(b, err)
	defer rows.Close()
	var got, id int
	var name string
	for ; rows.Next(); got++ {
		check(b, rows.Scan(&id, &name))
	}
	if check(b, rows.Err()); got != want {
		b.Fatalf("read %d rows, want %d", got, want)
	}
}

func allocations(f func()) float64 {
	var counts []float64
	for range 9 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		f()
		runtime.ReadMemStats(&after)
		counts = append(counts, float64(after.Mallocs-before.Mallocs))
	}
	return median(counts)
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}

func check(b *testing.B, err error) {
	if err != nil {
		b.Fatal(err)
	}
}
