package breaker

import (
	"context"
	"time"
)

// Change is one change of state.
type Change struct {
	// Context is that of the call that caused it.
	Context  context.Context
	From, To State

	// The rest describe a trip. Cause names the condition that was met.
	Cause string
	Counts
	Consecutive int
	OpenFor     time.Duration
}

func (b *Breaker) enter(c Change) {
	c.From = b.State()
	b.consecutive = 0
	b.advance(c.To)
	b.changes = append(b.changes, c)
	b.changed.Store(true)
}

func (b *Breaker) advance(to State) { b.phase.Store((b.phase.Load()/4+1)*4 + uint64(to)) }

// Changed reports whether Drain has something to report.
func (b *Breaker) Changed() bool { return b.changed.Load() }

// Drain reports each change once and in order, holding no lock. If report
// causes further changes, they are reported after it returns.
func (b *Breaker) Drain(report func(Change)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.draining {
		return
	}
	b.draining = true
	defer func() { b.draining = false }()
	for len(b.changes) > 0 {
		change := b.changes[0]
		b.changes = b.changes[1:]
		func() {
			b.mu.Unlock()
			defer b.mu.Lock()
			report(change)
		}()
	}
	b.changes = nil
	b.changed.Store(false)
}
