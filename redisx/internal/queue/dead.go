package queue

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"regexp"
	"time"

	"github.com/spillway/spillway/policy"
)

// ErrNoDeadLetter reports that a queue has no dead letter with a given ID.
var ErrNoDeadLetter = errors.New("no such dead letter")

// entryID is a whole stream ID. Redis would read a partial one as a range.
var entryID = regexp.MustCompile(`^\d{1,19}-\d{1,19}$`)

// DeadLetter is redisx.DeadLetter.
type DeadLetter struct {
	ID       string
	Died     time.Time
	Reason   string
	Attempts int
	Call     *policy.QueuedCall
}

// DeadLetters lists the dead letters that there are when it begins, oldest first.
func (q *Queue) DeadLetters(ctx context.Context) iter.Seq2[DeadLetter, error] {
	return func(yield func(DeadLetter, error) bool) {
		newest, err := q.entries(ctx, "xrevrange", q.base+"dead", "+", "-", "count", 1)
		for from := "-"; err == nil && len(newest) > 0; {
			var entries []entry
			entries, err = q.entries(ctx, "xrange", q.base+"dead", from, newest[0].id, "count", pageSize)
			for _, e := range entries {
				if !yield(q.deadLetter(e), nil) {
					return
				}
				from = "(" + e.id
			}
			if len(entries) < pageSize {
				break
			}
		}
		if err != nil {
			yield(DeadLetter{}, q.wrap(err))
		}
	}
}

func (q *Queue) deadLetter(e entry) DeadLetter {
	millis, _ := splitID(e.id)
	letter := DeadLetter{ID: e.id, Died: time.UnixMilli(millis).UTC(), Attempts: e.record.attempts()}
	letter.Reason, _ = e.record.get(noteReason)
	if call, err := e.record.decode(q.service, q.name); err == nil {
		letter.Call = &call
	}
	return letter
}

// Replay puts a dead letter back, behind the calls that wait for its resource.
func (q *Queue) Replay(ctx context.Context, id string) error {
	return q.onDeadLetter(id, func() (any, error) {
		found, err := q.entries(ctx, "xrange", q.base+"dead", id, id)
		if len(found) == 0 {
			return nil, err
		}
		r := found[0].record.without(noteReason).with(noteReplayed, formatTime(time.Now()))
		call, _ := r.decode(q.service, q.name) // A newer worker may be able to read it.
		return q.run(ctx, reviveScript, r.appendTo([]any{id, dependencyOf(&call), lineOf(call.Order)})...)
	})
}

// Discard deletes a dead letter.
func (q *Queue) Discard(ctx context.Context, id string) error {
	return q.onDeadLetter(id, func() (any, error) { return q.do(ctx, "xdel", q.base+"dead", id) })
}

// onDeadLetter runs a command whose reply is 1 if the letter was there.
func (q *Queue) onDeadLetter(id string, act func() (any, error)) error {
	if entryID.MatchString(id) {
		found, err := act()
		if found == int64(1) || err != nil {
			return q.wrap(err)
		}
	}
	return q.wrap(fmt.Errorf("%w: %q", ErrNoDeadLetter, id))
}
