package queueing

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/backend"
	"github.com/spillway/spillway/internal/engine/route"
	"github.com/spillway/spillway/observe"
)

// checkEvery is how often each queue is checked, and how long a start waits for that.
const checkEvery = 250 * time.Millisecond

// Watcher checks the queues of the policy in force.
type Watcher struct {
	Spool  backend.OrderedSpool
	Policy func() *route.Policy
	Log    *slog.Logger

	status atomic.Pointer[[]observe.QueueStatus]
}

// Start has run call the watcher's loop. It waits briefly for the first check, so
// that the first writes find out what is queued.
func (w *Watcher) Start(run func(func(context.Context))) {
	checked := make(chan struct{})
	run(func(ctx context.Context) {
		w.check(ctx)
		close(checked)
		for {
			select {
			case <-time.After(checkEvery):
				w.check(ctx)
			case <-ctx.Done():
				return
			}
		}
	})
	select {
	case <-checked:
	case <-time.After(checkEvery):
	}
}

// Status returns what the last check found. w may be nil.
func (w *Watcher) Status() []observe.QueueStatus {
	if w == nil || w.status.Load() == nil {
		return nil
	}
	return slices.Clone(*w.status.Load())
}

func (w *Watcher) check(ctx context.Context) {
	policy := w.Policy()
	names := policy.QueueNames()
	found := make([]observe.QueueStatus, len(names))
	var checks sync.WaitGroup
	for i, name := range names {
		found[i].Name = name
		checks.Go(func() {
			if err := w.Spool.Check(ctx, policy.Service, name); err != nil {
				found[i].Error = err.Error()
			}
		})
	}
	checks.Wait()
	if ctx.Err() != nil {
		return
	}
	before := w.Status()
	for _, now := range found {
		failed := slices.ContainsFunc(before, func(q observe.QueueStatus) bool { return q.Name == now.Name && q.Error != "" })
		switch {
		case now.Error != "" && !failed:
			w.Log.Warn("spillway: a queue takes no calls", "queue", now.Name, "error", now.Error)
		case now.Error == "" && failed:
			w.Log.Info("spillway: a queue takes calls again", "queue", now.Name)
		}
	}
	w.status.Store(&found)
}
