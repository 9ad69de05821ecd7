package breaker

import (
	"context"
	"time"
)

// Change is one change of state that is worth telling. With no written open
// time, an outage is told as one trip and one recovery, whatever lay between.
type Change struct {
	// Context is that of the call that caused it.
	Context  context.Context
	From, To State

	// The rest describe a trip. Cause names the condition that was met, and
	// OpenFor is the time until the first probe, at most.
	Cause string
	Counts
	Consecutive int
	OpenFor     time.Duration
}

type changeLog struct {
	// shown is the state that the last Change led to.
	shown    State
	waiting  []Change
	draining bool
}

func (b *Breaker) report(c Change) {
	log := &b.log
	if c.To == log.shown {
		return
	}
	if log.shown == Open && c.To != HalfOpen {
		b.report(Change{Context: c.Context, To: HalfOpen})
	}
	c.From, log.shown = log.shown, c.To
	log.waiting = append(log.waiting, c)
	b.changed.Store(true)
}

// Changed reports whether Drain has something to report.
func (b *Breaker) Changed() bool { return b.changed.Load() }

// Drain reports each change once and in order, holding no lock. If report
// causes further changes, they are reported after it returns.
func (b *Breaker) Drain(report func(Change)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	log := &b.log
	if log.draining {
		return
	}
	log.draining = true
	defer func() { log.draining = false }()
	for len(log.waiting) > 0 {
		change := log.waiting[0]
		log.waiting = log.waiting[1:]
		func() {
			b.mu.Unlock()
			defer b.mu.Lock()
			report(change)
		}()
	}
	log.waiting = nil
	b.changed.Store(false)
}
