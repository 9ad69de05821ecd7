package shed

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// clock counts from when a synctest bubble begins.
func clock() time.Duration { return time.Since(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)) }

// flood sends 2000 calls a second, through the exported API, to a pool that
// serves 400. It returns once they have all ended.
func flood(s *Shedder, class *Class, length time.Duration) (refused int64) {
	slots := make(chan struct{}, 8)
	var count atomic.Int64
	var calls sync.WaitGroup
	for end := time.Now().Add(length); time.Now().Before(end); time.Sleep(ms / 2) {
		calls.Go(func() {
			var ticket Ticket
			if !s.Admit(&ticket, class, 2, clock()) {
				count.Add(1)
			} else {
				slots <- struct{}{}
				time.Sleep(20 * ms)
				<-slots
			}
			s.Done(&ticket, clock(), Served)
		})
	}
	calls.Wait()
	return count.Load()
}

func TestDetachedCallsGiveUpTheirRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, class := New(), new(Class)
		flood(s, class, 2*sec)
		_, limit := s.State(clock())
		if limit < 8 || limit > 16 {
			t.Fatalf("limit = %d, want a little over the pool's 8", limit)
		}
		admit := func(ticket *Ticket) bool { return s.Admit(ticket, class, 2, clock()) }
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
				ends.Go(func() { s.Detach(&tickets[i]) })
				ends.Go(func() { s.Detach(&tickets[i]) })
				if i%2 == 0 {
					ends.Go(func() { s.Done(&tickets[i], clock(), Served) })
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
		end := clock() + 700*ms
		for range 200 {
			callers.Go(func() {
				for now := clock(); now < end; now = clock() {
					var ticket Ticket
					if !s.Admit(&ticket, class, 2, now) {
						refused.Add(1)
					}
					handler()
					s.Done(&ticket, clock(), Served)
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
	now := clock()
	if n := testing.AllocsPerRun(1000, func() {
		s.Admit(ticket, class, 2, now)
		now += ms
		s.Done(ticket, now, Served)
	}); n != 0 {
		t.Errorf("a call allocates %v times", n)
	}
}

func BenchmarkHealthyCall(b *testing.B) {
	s, class, ticket := New(), new(Class), new(Ticket)
	now := clock()
	for b.Loop() {
		s.Admit(ticket, class, 2, now)
		now += time.Microsecond
		s.Done(ticket, now, Served)
	}
}
