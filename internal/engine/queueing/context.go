package queueing

import (
	"fmt"

	"github.com/spillway/spillway/backend"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/fallback"
	"github.com/spillway/spillway/internal/wire/headers"
)

// dropContext is the entry of a queue's drop that stands for the values of a context.
const dropContext = "context"

// Queued returns the write as its transport would store it. It refuses one whose
// context has a value that the code below us reads, such as a user's token: that
// is not stored, so the replay would run as somebody else.
func (w *Write[Q, A]) Queued(q *config.Queue) (backend.QueuedCall, error) {
	recorder := &fallback.ContextRecorder{Context: w.Call.Ctx}
	call, err := w.Queuer.Queued(recorder, w.Request)
	if err != nil || headers.Listed(q.Drop, dropContext) {
		return call, err
	}
	// A rejection that a test has forced stands for one after calls were made.
	if !w.Call.Program && !w.Call.Bare && !w.Plan.Target.ReadBelow.Known() && w.Plan.Rule.Forced == nil {
		return call, fmt.Errorf("no call has got through yet, so code below Spillway may read a user from its context; "+
			"if none does, list `%s` under the queue's drop", dropContext)
	}
	recorder.Start()
	w.Plan.Target.ReadBelow.LookUp(recorder)
	if _, key := recorder.Recorded(); key != nil {
		return call, fmt.Errorf("code below Spillway reads %v from its context, which may name a user, and a replay would lack it; "+
			"move that code above Spillway, or list `%s` under the queue's drop", key, dropContext)
	}
	return call, nil
}
