package sqlmw

import (
	"math/rand/v2"
	"strings"
	"testing"
)

func TestStatementsAreNamed(t *testing.T) {
	for query, want := range map[string]string{
		"-- name: GetUser :one\nSELECT * FROM users WHERE id = $1":   "GetUser",
		"/* traced */ /* name: ListUsers :many */ SELECT 1":          "ListUsers",
		"# name: AddUser :exec\nINSERT INTO users VALUES (?)":        "AddUser",
		"-- name: Ada Lovelace\nSELECT 1 FROM users":                 "select.users",
		"SELECT 1 FROM users -- name: Late :one":                     "select.users",
		"select a, b\n\tfrom Users u join orders o on true":          "select.users",
		`SELECT * FROM "tenant-7"."users" WHERE "users"."id" = $1`:   "select.users",
		"SELECT * FROM `shop`.`users`":                               "select.users",
		"SELECT extract(day FROM born) FROM users":                   "select.users",
		"SELECT a IS DISTINCT FROM b FROM users":                     "select.users",
		"SELECT (SELECT max(id) FROM orders), name FROM users":       "select.users",
		"SELECT EXISTS (SELECT 1 FROM users)":                        "select.users",
		"SELECT count(*) FROM (SELECT 1 FROM users) u":               "select.users",
		"(SELECT 1 FROM users) UNION (SELECT 1 FROM orders)":         "select.users",
		"SELECT doc #> '{a}', 'it''s', $1, $$x$$ FROM users":         "select.users",
		"WITH old AS (SELECT id FROM orders) DELETE FROM ONLY users": "delete.users",
		"INSERT IGNORE INTO users (a) SELECT a FROM guests":          "insert.users",
		"UPDATE LOW_PRIORITY users SET a = 1":                        "update.users",
		"CALL close_month(7)":                                        "call.close_month",
		"SELECT * FROM events_2031_07":                               "select.events_N_N",
		"SELECT * FROM cart_9f3ac1":                                  "select.cart_N",
		"SELECT * FROM oauth2_tokens":                                "select.oauth2_tokens",
		"SELECT * FROM " + strings.Repeat("a", 65):                   "select",
		`SELECT * FROM "my table"`:                                   "select",
		"SELECT 1; SELECT 1 FROM users":                              "select",
		"CREATE TABLE users (id int)":                                "create",
		"hunter2":                                                    "other",
		"":                                                           "other",
	} {
		if got, _ := describe("db", query); got != "db."+want {
			t.Errorf("%q is named %s, want db.%s", query, got, want)
		}
	}
}

// Each dialect's ways to write a value or a comment, with %s for what is inside,
// and the pieces that may be there.
var hidingPlaces = map[string][]string{
	"'%s'":         {"''", `"`, "--", "/*", "*/", "$$", "\n", "(", ")", `\\`},
	"E'%s'":        {`\'`, `\\`, "''", `"`},
	`"%s"`:         {`\"`, `""`, "'"},
	"$$%s$$":       {"'", `"`, "$1", "--", "\n"},
	"$tag$%s$tag$": {"'", "$$"},
	"q'[%s]'":      {"'"},
	"'''%s'''":     {"' ", `"`},
	"/*%s*/":       {"'", `"`, "/* a */", "\n"},
	"-- %s\n":      {"'", `"`, "*/"},
	"# %s\n":       {"'", `"`},
}

func TestNoValueOrCommentBecomesAName(t *testing.T) {
	for place, pieces := range hidingPlaces {
		random := rand.New(rand.NewPCG(1, 2))
		pieces = append(pieces, " from secret ", " select ", " into secret ", " name: secret ")
		for range 2000 {
			var inside string
			for range 1 + random.IntN(6) {
				inside += pieces[random.IntN(len(pieces))]
			}
			hidden := strings.Replace(place, "%s", inside, 1)
			query := "SELECT " + hidden + ", f(" + hidden + ") FROM users"
			if name, _ := describe("db", query); name != "db.select" && name != "db.select.users" {
				t.Fatalf("%q is named %s", query, name)
			}
		}
	}
}
