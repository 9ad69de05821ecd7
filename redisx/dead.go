package redisx

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spillway/spillway/policy"
)

// ErrNoDeadLetter reports that a queue has no dead letter with a given ID.
var ErrNoDeadLetter = errors.New("no such dead letter")

// entryID is a whole stream ID. Redis would read a partial one as a range.
var entryID = regexp.MustCompile(`^\d{1,19}-\d{1,19}$`)

// DeadLetter is a queued call that was given up. It keeps its place in the
// queue's limit until it is replayed or discarded.
type DeadLetter struct {
	ID string
	// Died is when it was given up, and Reason why.
	Died   time.Time
	Reason string
	// Attempts counts its replays.
	Attempts int
	// Call is nil if this build cannot read the record.
	Call *policy.QueuedCall
}

// DeadLetters lists a queue's dead letters, oldest first. It leaves out those
// that die after it has begun, so a loop that replays each of them ends.
func (s *Spool) DeadLetters(ctx context.Context, service, queue string) iter.Seq2[DeadLetter, error] {
	const page = 64
	q := s.streams(service, queue)
	return func(yield func(DeadLetter, error) bool) {
		newest, err := s.entries(ctx, "xrevrange", q.dead, "+", "-", "count", 1)
		for from := "-"; err == nil && len(newest) > 0; {
			var entries []entry
			entries, err = s.entries(ctx, "xrange", q.dead, from, newest[0].id, "count", page)
			for _, e := range entries {
				if !yield(q.deadLetter(e), nil) {
					return
				}
				from = "(" + e.id
			}
			if len(entries) < page {
				break
			}
		}
		if err != nil {
			yield(DeadLetter{}, q.wrap(err))
		}
	}
}

func (q streams) deadLetter(e entry) DeadLetter {
	stamp, _, _ := strings.Cut(e.id, "-")
	millis, _ := strconv.ParseInt(stamp, 10, 64) // Redis wrote it.
	letter := DeadLetter{ID: e.id, Died: time.UnixMilli(millis).UTC(), Attempts: e.record.attempts()}
	letter.Reason, _ = e.record.get(noteReason)
	if call, err := e.record.decode(q.service, q.queue); err == nil {
		letter.Call = &call
	}
	return letter
}

// Replay puts a dead letter back in its queue, even a full one, with the same
// idempotency key and its whole lifetime ahead.
func (s *Spool) Replay(ctx context.Context, service, queue, id string) error {
	q := s.streams(service, queue)
	return q.onDeadLetter(id, func() (bool, error) {
		found, err := s.entries(ctx, "xrange", q.dead, id, id)
		if len(found) == 0 {
			return false, err
		}
		r := found[0].record.without(noteReason).with(noteReplayed, formatTime(time.Now()))
		return s.move(ctx, q.dead, id, q.calls, r)
	})
}

// Discard deletes a dead letter for good.
func (s *Spool) Discard(ctx context.Context, service, queue, id string) error {
	q := s.streams(service, queue)
	return q.onDeadLetter(id, func() (bool, error) { return s.remove(ctx, q.dead, id) })
}

func (q streams) onDeadLetter(id string, act func() (found bool, err error)) error {
	if entryID.MatchString(id) {
		if found, err := act(); found || err != nil {
			return q.wrap(err)
		}
	}
	return q.wrap(fmt.Errorf("%w: %q", ErrNoDeadLetter, id))
}

func (s *Spool) entries(ctx context.Context, args ...any) ([]entry, error) {
	reply, err := s.do(ctx, args...)
	if err != nil {
		return nil, err
	}
	return parseEntries(reply)
}
