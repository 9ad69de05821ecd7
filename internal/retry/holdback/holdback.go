// Package holdback remembers a provider's rate limit. Once a provider keeps saying
// "wait", later calls that the same limit covers are held back: until the time that
// it named, and to the rate that it has shown it will serve. Times are durations
// since an origin of the caller's choosing.
package holdback

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/spillway/spillway/internal/deadline"
)

// maxLimits bounds a Table. When it is full, limits that hold nothing back make room.
const maxLimits = 4096

// Table holds the limits that providers have lately enforced. Its zero value is ready.
type Table struct {
	mu        sync.Mutex
	limits    map[uint64]*Limit
	nextSweep time.Duration
}

// Call is what tells one call's limit from another's.
type Call struct {
	// Key is what KeyOf gives.
	Key uint64
	// Path and Query may name a tenant, or only an item.
	Path, Query string
}

// Limit is one provider's limit on one client.
type Limit struct {
	// turn is full while the first in line waits for its slot. The rest wait for it, in order.
	turn chan struct{}

	mu      sync.Mutex
	cover   cover
	pace    pace
	waiting int
}

// Find returns the limit that covers a call, or nil.
func (t *Table) Find(call Call, now time.Duration) *Limit {
	t.mu.Lock()
	l := t.limits[call.Key]
	t.mu.Unlock()
	if l == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lapsed(now) || !l.cover.includes(call) {
		return nil
	}
	return l
}

// Refused records that a provider told a call to wait. It returns the time until
// which that may matter.
func (t *Table) Refused(call Call, wait, now time.Duration) (until time.Duration) {
	l := t.limit(call.Key, now)
	if l == nil {
		return now
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lapsed(now) {
		l.cover, l.pace = nil, pace{}
	}
	if l.cover.add(call) { // Its successes until now were not all counted.
		l.pace.round = round{}
	}
	l.pace.refused(min(wait, longestWait), now)
	return l.pace.until
}

func (t *Table) limit(key uint64, now time.Duration) *Limit {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l := t.limits[key]; l != nil {
		return l
	}
	if now >= t.nextSweep {
		t.nextSweep = now + leastSpan
		full := len(t.limits) >= maxLimits
		maps.DeleteFunc(t.limits, func(_ uint64, l *Limit) bool {
			l.mu.Lock()
			defer l.mu.Unlock()
			return l.lapsed(now) || full && l.waiting == 0 && !l.pace.holds(now)
		})
	}
	if len(t.limits) >= maxLimits {
		return nil
	}
	if t.limits == nil {
		t.limits = map[uint64]*Limit{}
	}
	t.limits[key] = &Limit{turn: make(chan struct{}, 1)}
	return t.limits[key]
}

func (l *Limit) lapsed(now time.Duration) bool { return now >= l.pace.until && l.waiting == 0 }

// Served records that the provider served a call that was sent at the given time.
func (l *Limit) Served(sent, now time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pace.served(sent, now)
}

// Decision is what becomes of a call.
type Decision struct {
	// Wait is about how long until its turn, or zero if it may go now. InLine says that
	// it has the patience for that, and Limit.Wait must follow.
	Wait   time.Duration
	InLine bool
	// Until is the time until which the limit may matter.
	Until time.Duration
}

// Admit decides on a call that can wait for as long as patience, if it mayQueue at all.
func (l *Limit) Admit(now, patience time.Duration, mayQueue bool) Decision {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := &l.pace
	wait := p.wait(l.waiting, now)
	switch {
	case wait <= 0:
		p.take(l.waiting, now)
		return Decision{Until: p.until}
	case p.probe(now):
		return Decision{Until: p.until}
	}
	p.pressed(now)
	inLine := mayQueue && wait <= patience
	if inLine {
		l.waiting++
	}
	return Decision{Wait: wait, InLine: inLine, Until: p.until}
}

// recheck is the longest that the first in line sleeps before it looks again, since
// a probe may have ended the hold.
const recheck = 100 * time.Millisecond

// Wait returns zero once it is the turn of a call that is in line. If ctx ends or its
// patience runs out first, it returns the time to come back.
func (l *Limit) Wait(ctx context.Context, clock *deadline.Clock, patience time.Duration) (comeBack time.Duration) {
	// A slot may come a little later than was foreseen.
	ctx, cancel := context.WithTimeout(ctx, patience+deadline.Least/4)
	defer cancel()
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
		for wait := l.leave(clock.Now()); wait > 0; wait = l.leave(clock.Now()) {
			if !deadline.Sleep(ctx, min(wait, recheck)) {
				return l.giveUp(clock.Now())
			}
		}
		return 0
	case <-ctx.Done():
		return l.giveUp(clock.Now())
	}
}

// leave gives the first in line its slot, or returns how long it has yet to wait.
func (l *Limit) leave(now time.Duration) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	wait := l.pace.wait(0, now)
	if wait <= 0 {
		l.waiting--
		l.pace.take(l.waiting, now)
		l.pace.pressed(now)
	}
	return wait
}

func (l *Limit) giveUp(now time.Duration) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting--
	return max(l.pace.wait(l.waiting, now), deadline.Least)
}
