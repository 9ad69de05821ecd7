package sqlmw_test

import (
	"database/sql"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const quick = 5 * time.Millisecond

// crowd is callers with no deadline, who come at 100 a second.
type crowd struct {
	sync.WaitGroup
	driver          *slowDriver
	db              *sql.DB
	waiting, failed atomic.Int64
}

// newCrowd has had half a minute of a quick database, which runs so many statements at once.
func newCrowd(t *testing.T, keys string, pool, workers int) *crowd {
	c := &crowd{driver: &slowDriver{workers: make(chan struct{}, workers)}}
	c.db = protect(t, "outbound: {rules: [{func: db.*, "+keys+"}]}", c.driver)
	c.db.SetMaxOpenConns(pool)
	t.Cleanup(c.Wait)
	c.wantServed(t, quick, 30*time.Second)
	return c
}

// offer returns the most callers that waited at once, and how many failed.
func (c *crowd) offer(latency, length time.Duration) (most, failures int64) {
	const gap = 10 * time.Millisecond
	c.driver.latency.Store(int64(latency))
	c.failed.Store(0)
	for range length / gap {
		time.Sleep(gap)
		most = max(most, c.waiting.Add(1))
		c.Go(func() {
			defer c.waiting.Add(-1)
			if _, err := c.db.Exec("UPDATE users SET seen = 1"); err != nil {
				c.failed.Add(1)
			}
		})
	}
	return most, c.failed.Load()
}

func (c *crowd) wantServed(t *testing.T, latency, length time.Duration) {
	t.Helper()
	if _, failures := c.offer(latency, length); failures != 0 {
		t.Errorf("%d calls failed at a latency of %v", failures, latency)
	}
}

// The database slows to 8 statements a second for five minutes. With no policy,
// 27,000 callers end up waiting.
func TestASlowDatabasePilesUpNoCallers(t *testing.T) {
	for _, test := range []struct {
		name, keys string
		pool       int
		most       int64
	}{
		{"no settings", "", 0, 500},
		{"a pool", "", 8, 500},
		{"a large pool", "", 50, 500},
		{"a pool and a bulkhead", "bulkhead: {max: 8}", 10, 10},
		{"a pool and a timeout", "timeout: 300ms", 8, 200},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newCrowd(t, test.keys, test.pool, 8)
				most, _ := c.offer(time.Second, 5*time.Minute)
				t.Logf("at most %d callers waited", most)
				if most > test.most {
					t.Errorf("want at most %d", test.most)
				}
				c.offer(quick, time.Minute)
				c.wantServed(t, quick, 10*time.Second)
			})
		})
	}
}

func TestASlowDatabaseThatKeepsUpIsSoonLeftAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, "", 200, 200)
		c.offer(time.Second, 15*time.Second)
		c.wantServed(t, time.Second, time.Minute)
	})
}

func TestWorkersThatWaitForASlowDatabaseAreSoonLeftAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const workers, pause, slowAt, settledAt, end = 20, 100 * time.Millisecond, 20 * time.Second, 80 * time.Second, 2 * time.Minute
		d := &slowDriver{workers: make(chan struct{}, workers)}
		d.latency.Store(int64(10 * quick))
		time.AfterFunc(slowAt, func() { d.latency.Store(int64(time.Second)) })
		db := protect(t, "{}", d)
		db.SetMaxOpenConns(8)
		var all sync.WaitGroup
		var late atomic.Int64
		start := time.Now()
		for range workers {
			all.Go(func() {
				for time.Since(start) < end {
					if _, err := db.Exec("UPDATE users SET seen = 1"); err != nil {
						if time.Since(start) > settledAt {
							late.Add(1)
						}
						time.Sleep(pause)
					}
				}
			})
		}
		all.Wait()
		if late.Load() != 0 {
			t.Errorf("%d calls were refused, though no more than %d can wait", late.Load(), workers)
		}
	})
}
