package model_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/spillway/spillway/policy"
)

// spool is a backend.OrderedSpool in memory, with a worker that replays one call at a time.
type spool struct {
	mu    sync.Mutex
	calls []policy.QueuedCall
	used  bool
	// added wakes the worker.
	added chan struct{}
}

func newSpool() *spool { return &spool{added: make(chan struct{}, 1)} }

func (s *spool) Enqueue(_ context.Context, call policy.QueuedCall, _ int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls, s.used = append(s.calls, call), true
	select {
	case s.added <- struct{}{}:
	default:
	}
	return nil
}

func (s *spool) Holds(_ context.Context, _, _, order string) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.calls, func(c policy.QueuedCall) bool { return c.Order == order }), nil
}

func (*spool) Check(context.Context, string, string) error { return nil }

func (s *spool) oldest() (policy.QueuedCall, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.calls) == 0 {
		return policy.QueuedCall{}, false
	}
	return s.calls[0], true
}

func (s *spool) empty() bool {
	_, ok := s.oldest()
	return !ok
}

func (s *spool) dropOldest() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = s.calls[1:]
}

// work replays calls from a node until it is stopped. It dials when the first one comes.
func (s *spool) work(dial func() policy.Replayer, from *node) (stop func()) {
	const (
		firstWait   = 30 * ms
		longestWait = 20 * time.Second
	)
	ctx, cancel := context.WithCancel(context.Background())
	replayer := sync.OnceValue(dial)
	var worker sync.WaitGroup
	worker.Go(func() {
		for wait := firstWait; ctx.Err() == nil; {
			call, ok := s.oldest()
			if !ok {
				select {
				case <-s.added:
				case <-ctx.Done():
				}
				continue
			}
			if !sleep(ctx, wait) {
				return
			}
			from.made.Add(1)
			attempt, done := context.WithTimeout(ctx, patience)
			err := replayer()(attempt, call)
			done()
			wait = min(2*wait, longestWait)
			if err == nil || errors.Is(err, policy.ErrUndeliverable) {
				s.dropOldest()
				wait = firstWait
			}
		}
	})
	return func() {
		cancel()
		worker.Wait()
	}
}
