//go:build unix

package compat

import (
	"database/sql"
	"errors"
	"slices"
	"testing"

	"github.com/jmoiron/sqlx"
	gormmysql "gorm.io/driver/mysql"
	gormpostgres "gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/policy/policytest"
)

type user struct {
	ID   int
	Name string
}

// wantCalls checks that the engine has seen calls by these names, among others.
func wantCalls(t *testing.T, engine *policy.Engine, names ...string) {
	t.Helper()
	for _, name := range names {
		if seen := callNames(engine); !slices.Contains(seen, name) {
			t.Errorf("%s is not among %q", name, seen)
		}
	}
}

func callNames(engine *policy.Engine) (names []string) {
	for _, route := range engine.Status().Routes {
		names = append(names, route.Method)
	}
	slices.Sort(names)
	return names
}

// These are the calls that sqlc's code makes, with and without emit_prepared_queries.
func testSqlc(t *testing.T, d database) {
	getUser := d.sql("-- name: GetUser :one\nSELECT id, name FROM users\nWHERE id = $1 LIMIT 1\n")
	addUser := d.sql("-- name: AddUser :execrows\nINSERT INTO users (id, name) VALUES ($1, $2)\n")
	db, engine := d.protect(t, "bulkhead: {max: 1}")
	prepared, err := db.PrepareContext(t.Context(), addUser)
	check(t, err)
	defer prepared.Close()

	tx, err := db.BeginTx(t.Context(), nil)
	check(t, err)
	_, err = tx.StmtContext(t.Context(), prepared).ExecContext(t.Context(), 2, "Bob")
	check(t, err)
	check(t, tx.Commit())
	var got user
	check(t, db.QueryRowContext(t.Context(), getUser, 2).Scan(&got.ID, &got.Name))
	if missing := db.QueryRowContext(t.Context(), getUser, 3).Scan(&got.ID, &got.Name); got != (user{2, "Bob"}) || !errors.Is(missing, sql.ErrNoRows) {
		t.Errorf("got %v, and for nobody %v", got, missing)
	}
	wantCalls(t, engine, "db.GetUser", "db.AddUser")
}

func testSqlx(t *testing.T, d database) {
	pool, engine := d.protect(t, "bulkhead: {max: 1}")
	db := sqlx.NewDb(pool, d.either("pgx", "mysql"))
	want := []user{{1, "Ada"}, {2, "Bob"}, {3, "Cy"}}

	tx, err := db.BeginTxx(t.Context(), nil)
	check(t, err)
	_, err = tx.NamedExec("INSERT INTO users (id, name) VALUES (:id, :name)", want[1:])
	check(t, err)
	check(t, tx.Commit())
	var got []user
	check(t, db.Select(&got, "SELECT id, name FROM users ORDER BY id"))
	if missing := db.Get(new(user), db.Rebind("SELECT id, name FROM users WHERE id = ?"), 4); !slices.Equal(got, want) || !errors.Is(missing, sql.ErrNoRows) {
		t.Errorf("got %v, and for nobody %v", got, missing)
	}
	wantCalls(t, engine, "db.transaction", "db.insert.users", "db.select.users")

	policytest.RejectOutbound(t, engine, "db.*", policy.BreakerOpen)
	wantRefused(t, db.Select(&got, "SELECT id, name FROM users"), policy.BreakerOpen)
}

func testGORM(t *testing.T, d database) {
	type parcel struct {
		ID    int
		Label string `gorm:"size:8;unique"`
	}
	for _, prepared := range []bool{false, true} {
		pool, engine := d.protect(t, "")
		dialect := gormmysql.New(gormmysql.Config{Conn: pool})
		if d.postgres {
			dialect = gormpostgres.New(gormpostgres.Config{Conn: pool})
		}
		db, err := gorm.Open(dialect, &gorm.Config{Logger: logger.Discard, TranslateError: true, PrepareStmt: prepared})
		check(t, err)
		check(t, db.Migrator().DropTable(&parcel{}))
		for range 2 { // The second reads the columns' types.
			check(t, db.AutoMigrate(&parcel{}))
		}

		kept := parcel{Label: "kept"}
		check(t, db.Transaction(func(tx *gorm.DB) error {
			check(t, tx.Create(&kept).Error)
			// GORM knows this by the driver's error type, and rolls back to a savepoint.
			err := tx.Transaction(func(tx *gorm.DB) error { return tx.Create(&parcel{Label: "kept"}).Error })
			if !errors.Is(err, gorm.ErrDuplicatedKey) {
				t.Errorf("a second label got %v", err)
			}
			return tx.Model(&kept).Update("label", "sent").Error
		}))
		var got []parcel
		check(t, db.Find(&got).Error)
		if want := []parcel{{1, "sent"}}; !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
		wantCalls(t, engine, "db.insert.parcels", "db.update.parcels", "db.select.parcels")

		policytest.RejectOutbound(t, engine, "db.*", policy.BreakerOpen)
		wantRefused(t, db.Find(&got).Error, policy.BreakerOpen)
	}
}
