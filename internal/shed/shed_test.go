package shed

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// flood sends 2000 calls a second, through the exported API, to a pool that
// serves 400. It returns once they have all ended.
func flood(s *Shedder, class *Class, length time.Duration) (refused int64) {
	slots := make(chan struct{}, 8)
	var count atomic.Int64
	var calls sync.WaitGroup
	for end := time.Now().Add(length); time.Now().Before(end); time.Sleep(ms / 2) {
		calls.Go(func() {
			var ticket Ticket
			if !s.Admit(context.Background(), &ticket, class, 2, time.Now()) {
				count.Add(1)
			} else {
				slots <- struct{}{}
				time.Sleep(20 * ms)
				<-slots
			}
			ticket.Done(time.Now(), true)
		})
	}
	calls.Wait()
	return count.Load()
}

func TestDetachedCallsGiveUpTheirRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, class := New(), new(Class)
		flood(s, class, 2*sec)
		_, limit := s.State(time.Now())
		if limit < 8 || limit > 16 {
			t.Fatalf("limit = %d, want a little over the pool's 8", limit)
		}
		admit := func(ticket *Ticket) bool { return s.Admit(t.Context(), ticket, class, 2, time.Now()) }
		tickets := make([]Ticket, limit)
		for range 3 {
			for i := range tickets {
				if !admit(&tickets[i]) {
					t.Fatalf("call %d was refused under a limit of %d", i+1, limit)
				}
			}
			if admit(new(Ticket)) {
				t.Fatal("a call was admitted beyond the limit")
			}
			var ends sync.WaitGroup
			for i := range tickets {
				ends.Go(tickets[i].Detach)
				ends.Go(tickets[i].Detach)
				if i%2 == 0 {
					ends.Go(func() { tickets[i].Done(time.Now(), true) })
				}
			}
			ends.Wait()
		}
		if n := s.meter.read().inFlight; n != 0 {
			t.Errorf("%d calls are in flight at the end", n)
		}
	})
}

func TestAClosedShedderAdmitsEverything(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, class := New(), new(Class)
		if flood(s, class, sec) == 0 {
			t.Fatal("the flood was not shed")
		}
		s.Close()
		if refused := flood(s, class, sec); refused > 0 {
			t.Errorf("refused %d calls after Close", refused)
		}
	})
}

func TestTightLoopsAreNotShed(t *testing.T) {
	for name, handler := range map[string]func(){
		"empty":    func() {},
		"yielding": runtime.Gosched,
		"sleeping": func() { time.Sleep(ms) },
	} {
		s, class := New(), new(Class)
		var refused atomic.Int64
		var callers sync.WaitGroup
		end := time.Now().Add(700 * ms)
		for range 200 {
			callers.Go(func() {
				for now := time.Now(); now.Before(end); now = time.Now() {
					var ticket Ticket
					if !s.Admit(t.Context(), &ticket, class, 2, now) {
						refused.Add(1)
					}
					handler()
					ticket.Done(time.Now(), true)
				}
			})
		}
		if callers.Wait(); refused.Load() > 0 {
			t.Errorf("refused %d calls to the %s handler", refused.Load(), name)
		}
	}
}

func TestAHealthyCallAllocatesNothing(t *testing.T) {
	s, class, ticket := New(), new(Class), new(Ticket)
	now := time.Now()
	if n := testing.AllocsPerRun(1000, func() {
		s.Admit(t.Context(), ticket, class, 2, now)
		now = now.Add(ms)
		ticket.Done(now, true)
	}); n != 0 {
		t.Errorf("a call allocates %v times", n)
	}
}

func BenchmarkHealthyCall(b *testing.B) {
	s, class, ticket := New(), new(Class), new(Ticket)
	ctx, now := b.Context(), time.Now()
	for b.Loop() {
		s.Admit(ctx, ticket, class, 2, now)
		now = now.Add(time.Microsecond)
		ticket.Done(now, true)
	}
}
