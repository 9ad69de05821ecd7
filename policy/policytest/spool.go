package policytest

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/spillway/spillway/policy"
)

// Spool keeps queued calls in memory, and replays none. Give one to policy.WithSpool
// to see what `fallback: {queue: …}` stored. Its zero value is ready.
type Spool struct {
	mu    sync.Mutex
	calls []policy.QueuedCall
}

// Enqueue implements policy.Spool.
func (s *Spool) Enqueue(_ context.Context, call policy.QueuedCall, limit int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	held := 0
	for _, other := range s.calls {
		if other.Queue == call.Queue {
			held++
		}
	}
	if held >= limit {
		return fmt.Errorf("policytest: queue %q is full", call.Queue)
	}
	s.calls = append(s.calls, call)
	return nil
}

// Calls returns what has been queued, oldest first.
func (s *Spool) Calls() []policy.QueuedCall {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.calls)
}
