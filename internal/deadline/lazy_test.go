package deadline_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway/spillway/internal/deadline"
)

var errLeft = errors.New("the caller left")

func isDone(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return true
	default:
		return false
	}
}

// Whatever is done to it, in whatever order, a Lazy reads as context.WithDeadline does.
func TestLazyIsWithDeadline(t *testing.T) {
	const draws, steps = 500, 6
	for seed := range uint64(draws) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			parent, leave := context.WithCancelCause(t.Context())
			defer leave(nil)
			at := time.Now().Add(time.Second)
			lazy := new(deadline.Until(parent, at))
			defer lazy.Cancel()
			eager, cancel := context.WithDeadline(parent, at)
			defer cancel()

			compare := func() {
				if !errors.Is(context.Cause(lazy), context.Cause(eager)) || !errors.Is(lazy.Err(), eager.Err()) {
					t.Fatalf("seed %d: ended with %v (%v), want %v (%v)",
						seed, lazy.Err(), context.Cause(lazy), eager.Err(), context.Cause(eager))
				}
			}
			for range steps {
				switch random.IntN(5) {
				case 0:
					synctest.Sleep(600 * time.Millisecond)
				case 1:
					if time.Now().Before(at) { // after it, the type's comment applies
						leave(errLeft)
					}
				case 2:
					lazy.Cancel()
					cancel()
				case 3:
					compare()
				case 4:
					if isDone(lazy) != isDone(eager) {
						t.Fatalf("seed %d: done is %v", seed, isDone(lazy))
					}
				}
			}
			compare()
		})
	}
}

func TestLazyEndsItsChildrenWithoutAGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, before := time.Now(), runtime.NumGoroutine()
		lazy := new(deadline.Until(t.Context(), start.Add(time.Second)))
		defer lazy.Cancel()
		child, cancel := context.WithCancel(lazy)
		defer cancel()
		if added := runtime.NumGoroutine() - before; added > 0 {
			t.Errorf("a child took %d goroutines", added)
		}
		<-child.Done()
		if !deadline.Expired(child) || time.Since(start) != time.Second {
			t.Errorf("the child ended after %v with %v", time.Since(start), child.Err())
		}
	})
}

func TestHiddenEndsButShowsNoDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		hidden := deadline.Hidden(t.Context(), start.Add(time.Minute))
		defer hidden.Cancel()
		<-hidden.Done()
		if _, shown := hidden.Deadline(); shown || !deadline.Expired(hidden) || time.Since(start) != time.Minute {
			t.Errorf("shown: %v; ended after %v with %v", shown, time.Since(start), hidden.Err())
		}
	})
}
