package redisx

import (
	"context"
	"iter"
	"time"

	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/redisx/internal/queue"
)

// ErrNoDeadLetter reports that a queue has no dead letter with a given ID.
var ErrNoDeadLetter = queue.ErrNoDeadLetter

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
	return func(yield func(DeadLetter, error) bool) {
		for letter, err := range s.open(service, queue).DeadLetters(ctx) {
			if !yield(DeadLetter(letter), err) {
				return
			}
		}
	}
}

// Replay puts a dead letter back in its queue, even a full one, with the same
// idempotency key and its whole lifetime ahead. It counts as a new write, and so
// lands after all that have been made to its resource since it died.
func (s *Spool) Replay(ctx context.Context, service, queue, id string) error {
	return s.open(service, queue).Replay(ctx, id)
}

// Discard deletes a dead letter for good.
func (s *Spool) Discard(ctx context.Context, service, queue, id string) error {
	return s.open(service, queue).Discard(ctx, id)
}
