package queue

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/spillway/spillway/redisx/internal/script"
)

const (
	// maxLines is how many lines an instance remembers. Beyond that, any resource
	// may have one.
	maxLines = 256
	// holdsShare divides the timeout for a question that every ordered write waits
	// for, and that needs no disk.
	holdsShare = 4
	// awayGrace is how long an outage is believed after the next Check would have ended.
	awayGrace = time.Second
)

// Holds reports whether a call of this order waits, or is being replayed. While
// Redis is away it answers at once from what it last saw, with an error for a
// resource that had a line then.
func (q *Queue) Holds(ctx context.Context, order string) (bool, error) {
	line := lineOf(order)
	err := q.seen.outage()
	if err == nil {
		var held bool
		held, err = q.ask(ctx, line)
		if err == nil {
			return held, nil
		}
	}
	if q.seen.mayHold(line) {
		return false, q.wrap(err)
	}
	return false, nil
}

func (q *Queue) ask(ctx context.Context, line string) (bool, error) {
	asked := time.Now()
	if deadline, ok := ctx.Deadline(); ok {
		// The write itself needs time too.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, deadline.Sub(asked)/2)
		defer cancel()
	}
	reply, err := script.Run(ctx, q.client, q.settings.Timeout/holdsShare, holdsScript.Command(1, q.base+"lines", line))
	if err != nil {
		q.failed(ctx, err)
		return false, err
	}
	held := reply == int64(1)
	q.seen.note(line, held, asked)
	return held, nil
}

// Check returns why the queue cannot take calls. It also learns which resources
// have a line, for Holds to go by if Redis is lost.
func (q *Queue) Check(ctx context.Context) error {
	asked := time.Now()
	reply, err := q.run(ctx, surveyScript, maxLines+1)
	if err != nil {
		q.failed(ctx, err)
		return q.wrap(err)
	}
	q.seen.surveyed(asked, item[int64](reply, 0), item[[]any](reply, 3))
	if item[int64](reply, 1) == 1 {
		err = q.adopt(ctx)
	}
	needs := item[string](reply, 2)
	if needs != "" && !q.settings.Volatile {
		err = volatile(needs)
	}
	return q.wrap(err)
}

// failed notes an outage, unless it was the caller that gave up.
func (q *Queue) failed(ctx context.Context, err error) {
	if ctx.Err() == nil {
		q.seen.away(err, time.Now().Add(q.settings.Timeout+awayGrace))
	}
}

// lastSeen is what this instance knows of a queue without asking.
type lastSeen struct {
	mu sync.Mutex
	// lines has when each was last known to hold a call, and overflowed when there
	// were last too many to remember.
	lines      map[string]time.Time
	overflowed time.Time

	err       error
	awayUntil time.Time

	// Redis's clock showed redisMillis no earlier than surveyedAt.
	surveyedAt  time.Time
	redisMillis int64
}

// note records whether a line held a call at some time.
func (s *lastSeen) note(line string, held bool, at time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case line == noLine:
	case held:
		s.add(line, at)
	case s.lines[line].Before(at):
		delete(s.lines, line)
	}
}

func (s *lastSeen) add(line string, at time.Time) {
	if s.lines == nil {
		s.lines = map[string]time.Time{}
	}
	last, known := s.lines[line]
	if !known && len(s.lines) >= maxLines {
		s.overflowed = later(s.overflowed, at)
	} else {
		s.lines[line] = later(last, at)
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// surveyed replaces all that was known before the survey was asked for.
func (s *lastSeen) surveyed(asked time.Time, redisMillis int64, lines []any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err, s.surveyedAt, s.redisMillis = nil, asked, redisMillis
	maps.DeleteFunc(s.lines, func(_ string, at time.Time) bool { return at.Before(asked) })
	if s.overflowed.Before(asked) {
		s.overflowed = time.Time{}
	}
	for i := range lines {
		s.add(item[string](lines, i), asked)
	}
}

func (s *lastSeen) mayHold(line string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, held := s.lines[line]
	return held || !s.overflowed.IsZero()
}

func (s *lastSeen) away(err error, until time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err, s.awayUntil = err, until
}

func (s *lastSeen) outage() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Now().After(s.awayUntil) {
		return nil
	}
	return s.err
}

// onRedisClock returns the latest that Redis's clock can show at t, or 0 if that
// is not known.
func (s *lastSeen) onRedisClock(t time.Time) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.surveyedAt.IsZero() {
		return 0
	}
	return s.redisMillis + t.Sub(s.surveyedAt).Milliseconds() + 1
}
