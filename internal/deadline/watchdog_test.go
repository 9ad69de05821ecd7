package deadline_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway/spillway/internal/deadline"
)

func TestWatchdog(t *testing.T) {
	const limit, patience = time.Second, time.Hour
	for name, c := range map[string]struct {
		halfway func(*deadline.Watchdog)
		after   time.Duration
		want    error
	}{
		"left alone":          {func(*deadline.Watchdog) {}, limit, context.DeadlineExceeded},
		"restarted":           {(*deadline.Watchdog).Restart, limit + limit/2, context.DeadlineExceeded},
		"stopped":             {(*deadline.Watchdog).Stop, patience, nil},
		"cancelled":           {(*deadline.Watchdog).Cancel, limit / 2, context.Canceled},
		"stopped, restarted":  {func(w *deadline.Watchdog) { w.Stop(); w.Restart() }, limit + limit/2, context.DeadlineExceeded},
		"disarmed, restarted": {func(w *deadline.Watchdog) { w.Disarm(); w.Restart() }, patience, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start, giveUp := time.Now(), time.After(patience)
				watchdog := deadline.Watch(t.Context(), limit)
				defer watchdog.Cancel()
				time.Sleep(limit / 2)
				c.halfway(watchdog)
				select {
				case <-watchdog.Done():
				case <-giveUp:
				}
				if time.Since(start) != c.after || !errors.Is(watchdog.Err(), c.want) {
					t.Errorf("%v after %v, want %v after %v", watchdog.Err(), time.Since(start), c.want, c.after)
				}
				if _, shown := watchdog.Deadline(); shown {
					t.Error("a local timer shows as a deadline")
				}
			})
		})
	}
}
