package concurrency

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// clock counts from when a synctest bubble begins.
func clock() time.Duration { return time.Since(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)) }

func acquire(ctx context.Context, l *Limiter, p *Permit, r *Route, c Call) Verdict {
	if l.TryAcquire(p, r, clock()) {
		return Admitted
	}
	verdict, _ := l.Acquire(ctx, p, r, c, clock())
	return verdict
}

// flood sends 2000 calls a second, through the exported API, to a pool that
// serves 400. It returns the count of each verdict once they have all ended.
func flood(l *Limiter, r *Route, c Call, length time.Duration) (verdicts *[queued]atomic.Int64) {
	verdicts = new([queued]atomic.Int64)
	slots := make(chan struct{}, 8)
	var calls sync.WaitGroup
	for end := time.Now().Add(length); time.Now().Before(end); time.Sleep(ms / 2) {
		calls.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), 500*ms)
			defer cancel()
			var p Permit
			verdict, outcome := acquire(ctx, l, &p, r, c), Expired
			if verdict == Admitted || c.Shadow {
				select {
				case slots <- struct{}{}:
					time.Sleep(20 * ms)
					<-slots
					outcome = Served
				case <-ctx.Done():
				}
			}
			verdicts[verdict].Add(1)
			// Only the first of these counts.
			var ends sync.WaitGroup
			for range 2 {
				ends.Go(func() { p.Release(clock(), outcome) })
			}
			ends.Wait()
		})
	}
	calls.Wait()
	return verdicts
}

func TestAFloodLeavesNothingBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, r := NewServer(), new(Route)
		verdicts := flood(l, r, Call{Due: Never}, 2*sec)
		if admitted, refused := verdicts[Admitted].Load(), verdicts[Refused].Load(); admitted < 760 || admitted > 850 || refused < 3000 {
			t.Errorf("admitted %d and refused %d of 4000 calls, with room for 800", admitted, refused)
		}
		for range 3 {
			time.Sleep(2 * sec)
			l.Status(clock())
		}
		if g := r.gate.Load(); g.inFlight() != 0 || len(l.busy) != 0 || len(g.queue.tenants) != 0 {
			t.Errorf("%d calls are in flight, %d gates are busy and %d tenants are known", g.inFlight(), len(l.busy), len(g.queue.tenants))
		}
	})
}

func TestAShadowNeverWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		verdicts := flood(NewServer(), new(Route), Call{Due: Never, Shadow: true}, 3*sec)
		if abandoned, refused := verdicts[Abandoned].Load(), verdicts[Refused].Load(); abandoned > 0 || refused < 1000 {
			t.Errorf("%d calls waited in vain, and %d of 6000 would have been refused", abandoned, refused)
		}
	})
}

func TestCallsAreLetThroughWhenNothingEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, r := NewServer(), new(Route)
		var calls sync.WaitGroup
		for range 1000 {
			calls.Go(func() {
				if verdict := acquire(t.Context(), l, new(Permit), r, Call{Due: Never}); verdict != Admitted {
					t.Errorf("verdict = %v", verdict)
				}
			})
		}
		calls.Wait()
		if clock() > 100*ms {
			t.Errorf("the last was admitted after %v", clock())
		}
	})
}

func TestTightLoopsAreNotRefused(t *testing.T) {
	for name, handler := range map[string]func(){
		"empty":    func() {},
		"yielding": runtime.Gosched,
		"sleeping": func() { time.Sleep(ms) },
	} {
		l, r := NewServer(), new(Route)
		var refused atomic.Int64
		var callers sync.WaitGroup
		end := clock() + 300*ms
		for range 200 {
			callers.Go(func() {
				for clock() < end {
					var p Permit
					if acquire(t.Context(), l, &p, r, Call{Due: Never}) != Admitted {
						refused.Add(1)
					}
					handler()
					p.Release(clock(), Served)
				}
			})
		}
		callers.Wait()
		if refused.Load() > 0 {
			t.Errorf("refused %d calls to the %s handler", refused.Load(), name)
		}
	}
}

func TestABulkheadCapsEachKey(t *testing.T) {
	var b Bulkhead
	ann, bob := KeyOf([]byte("ann")), KeyOf([]byte("bob"))
	first, second, third := b.Enter(ann, 2), b.Enter(ann, 2), b.Enter(ann, 2)
	if !first || !second || third || !b.Enter(bob, 2) || b.InUse() != 2 {
		t.Fatalf("ann did not get two places and bob a third; InUse = %d", b.InUse())
	}
	for _, key := range []Key{ann, ann, bob} {
		b.Leave(key)
	}
	if n := len(b.shard(ann).inUse) + len(b.shard(bob).inUse); n != 0 {
		t.Errorf("%d keys are kept with no call in flight", n)
	}
}

func TestAHealthyCallAllocatesNothing(t *testing.T) {
	for _, l := range []*Limiter{NewServer(), {}} {
		r, now := new(Route), clock()
		if n := testing.AllocsPerRun(1000, func() {
			var p Permit
			if !l.TryAcquire(&p, r, now) {
				t.Fatal("a lone call found no room")
			}
			now += ms
			p.Release(now, Served)
		}); n != 0 {
			t.Errorf("a call allocates %v times", n)
		}
	}
}

func BenchmarkHealthyCall(b *testing.B) {
	l, r, now := NewServer(), new(Route), clock()
	for b.Loop() {
		var p Permit
		l.TryAcquire(&p, r, now)
		now += time.Microsecond
		p.Release(now, Served)
	}
}
