package stats

import (
	"sync/atomic"
	"time"
)

const (
	// maxAnswers is where the count stops, so that a busy endpoint only reads it.
	maxAnswers = 1000
	// tailMemory is the number of answers over which a slow one is forgotten.
	tailMemory = 256
)

// Tail follows the slowest of the healthy calls. Its zero value is ready.
type Tail struct{ answers, recent, slowest atomic.Int64 }

// Learn counts a healthy call.
func (t *Tail) Learn(took time.Duration) {
	if t.answers.Load() < maxAnswers {
		t.answers.Add(1)
	}
	for slowest := t.slowest.Load(); int64(took) > slowest && !t.slowest.CompareAndSwap(slowest, int64(took)); {
		slowest = t.slowest.Load()
	}
	recent := t.Recent()
	if fade := (recent - took) / tailMemory; took > recent {
		t.recent.CompareAndSwap(int64(recent), int64(took))
	} else if fade > leastStep {
		t.recent.CompareAndSwap(int64(recent), int64(recent-fade))
	}
}

// Answers returns the number of healthy calls, up to a thousand.
func (t *Tail) Answers() int { return int(t.answers.Load()) }

// Recent returns about the slowest of the last few hundred.
func (t *Tail) Recent() time.Duration { return time.Duration(t.recent.Load()) }

// Slowest returns the slowest of all.
func (t *Tail) Slowest() time.Duration { return time.Duration(t.slowest.Load()) }
