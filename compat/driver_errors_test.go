//go:build unix

package compat

import (
	"context"
	"database/sql"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/lib/pq"
	"github.com/redis/go-redis/v9"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/internal/testserver"
	"github.com/spillway/spillway/policy"
)

// meaning is what becomes of an error that an idempotent function keeps returning.
type meaning struct {
	status         int
	retried, trips bool
}

func wantMeaning(t *testing.T, name string, err error, want meaning) {
	t.Helper()
	if err == nil {
		t.Fatalf("%s: no error", name)
	}
	engine := newEngine(t, `outbound: {defaults: {idempotent: true, retry: {backoff: 1ms}, breaker: {consecutive_failures: 3, open_for: 1m}}}`)
	var got meaning
	for range 6 {
		_, last := policy.Do(t.Context(), engine, "f", func(context.Context) (int, error) { return 0, fmt.Errorf("loading: %w", err) })
		got.trips = reasonOf(last) == policy.BreakerOpen
	}
	response := httptest.NewRecorder()
	httpmw.Error(response, err)
	got.status, got.retried = response.Code, retriesOf(engine) > 0
	if got != want {
		t.Errorf("%s: %v (%[2]T) means %+v, want %+v", name, err, got, want)
	}
}

var serverAway = meaning{status: http.StatusServiceUnavailable, retried: true, trips: true}

func testDriverErrors(t *testing.T, d database) {
	checkSQLErrors(t, d, openDB(t, d.connector))
	if d.postgres {
		connector, err := pq.NewConnector(d.DSN)
		check(t, err)
		t.Run("pq", func(t *testing.T) { checkSQLErrors(t, d, openDB(t, connector)) })
	}
}

func checkSQLErrors(t *testing.T, d database, db *sql.DB) {
	for statement, status := range map[string]int{
		"INSERT INTO users VALUES (1, 'Ada', 0)":                            http.StatusConflict,
		"INSERT INTO orders VALUES (1, 99)":                                 http.StatusConflict,
		"INSERT INTO users VALUES (2, NULL, 0)":                             http.StatusBadRequest,
		"INSERT INTO users (id) VALUES (2)":                                 http.StatusBadRequest,
		"INSERT INTO users VALUES (2, 'Bob', -1)":                           http.StatusBadRequest,
		"INSERT INTO users VALUES (2, 'Bartholomew', 0)":                    http.StatusBadRequest,
		"INSERT INTO users VALUES ('two', 'Bob', 0)":                        http.StatusBadRequest,
		d.either("DO $$BEGIN RAISE 'no'; END$$", "SIGNAL SQLSTATE '45000'"): http.StatusBadRequest,
		"SELEKT":               http.StatusInternalServerError,
		"SELECT 1 FROM absent": http.StatusInternalServerError,
	} {
		wantMeaning(t, statement, try(t, db, statement), meaning{status: status})
	}
	wantMeaning(t, "no rows", db.QueryRow("SELECT id FROM orders").Scan(new(int)), meaning{status: http.StatusNotFound})
	wantMeaning(t, "a bad Scan", db.QueryRow("SELECT name FROM users").Scan(new(int)), meaning{status: http.StatusInternalServerError})

	holder, err := db.Begin()
	check(t, err)
	execute(t, holder, "UPDATE users SET credit = 1")
	wantMeaning(t, "a lock", try(t, db, "SELECT id FROM users FOR UPDATE NOWAIT"), meaning{status: http.StatusConflict})
	check(t, holder.Rollback())
	wantMeaning(t, "a finished transaction", holder.Commit(), meaning{status: http.StatusInternalServerError})

	wantMeaning(t, "a deadlock", deadlock(t, db), meaning{status: http.StatusConflict, retried: true})
	slow := d.either("SET LOCAL statement_timeout = 10; SELECT pg_sleep(60)", "SET STATEMENT max_statement_time = 0.01 FOR SELECT SLEEP(60) FROM users")
	wantMeaning(t, "the server's timeout", try(t, db, slow), meaning{status: http.StatusGatewayTimeout, trips: true})
	wantMeaning(t, "a dropped connection", try(t, db, d.hangUp()), serverAway)
}

// deadlock has two transactions insert the same two keys in opposite orders.
func deadlock(t *testing.T, db *sql.DB) error {
	var txs [2]*sql.Tx
	for i := range txs {
		tx, err := db.Begin()
		check(t, err)
		txs[i] = tx
		execute(t, tx, fmt.Sprintf("INSERT INTO orders VALUES (%d, 1)", i))
	}
	results := make(chan error)
	for i, tx := range txs {
		go func() {
			err := try(t, tx, fmt.Sprintf("INSERT INTO orders VALUES (%d, 1)", 1-i))
			_ = tx.Rollback()
			results <- err
		}()
	}
	first, second := <-results, <-results
	if first != nil {
		return first
	}
	return second
}

func TestRedisErrors(t *testing.T) {
	server, ctx := testserver.StartRedis(t), t.Context()
	connect := func(options redis.Options) *redis.Client {
		options.Addr, options.MaxRetries = server.Addr, -1
		client := redis.NewClient(&options)
		t.Cleanup(func() { _ = client.Close() })
		return client
	}
	client := connect(redis.Options{})
	check(t, client.Set(ctx, "word", "text", 0).Err())
	wantMeaning(t, "a miss", client.Get(ctx, "absent").Err(), meaning{status: http.StatusNotFound})
	wantMeaning(t, "the wrong type", client.LPush(ctx, "word", 1).Err(), meaning{status: http.StatusConflict})
	wantMeaning(t, "not a number", client.Incr(ctx, "word").Err(), meaning{status: http.StatusInternalServerError})
	wantMeaning(t, "no script", client.EvalSha(ctx, "00", nil).Err(), meaning{status: http.StatusInternalServerError})

	raced := client.Watch(ctx, func(tx *redis.Tx) error {
		check(t, client.Set(ctx, "word", "other", 0).Err())
		_, err := tx.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.Del(ctx, "word").Err() })
		return err
	}, "word")
	wantMeaning(t, "a lost race", raced, meaning{status: http.StatusConflict, retried: true})

	narrow := connect(redis.Options{PoolSize: 1, PoolTimeout: time.Millisecond})
	waited := narrow.Watch(ctx, func(*redis.Tx) error { return narrow.Ping(ctx).Err() }, "word")
	wantMeaning(t, "a full pool", waited, meaning{status: http.StatusServiceUnavailable, trips: true})
	check(t, narrow.Close())
	wantMeaning(t, "a closed client", narrow.Ping(ctx).Err(), meaning{status: http.StatusInternalServerError})

	loading := client.Eval(ctx, `return redis.error_reply("LOADING Redis is loading the dataset in memory")`, nil).Err()
	wantMeaning(t, "loading", loading, serverAway)
	check(t, client.ConfigSet(ctx, "maxmemory", "1").Err())
	wantMeaning(t, "out of memory", client.Set(ctx, "more", 1, 0).Err(), meaning{status: http.StatusServiceUnavailable})
	check(t, client.ConfigSet(ctx, "requirepass", "word").Err())
	wantMeaning(t, "no password", connect(redis.Options{}).Ping(ctx).Err(), meaning{status: http.StatusBadGateway, trips: true})
}
