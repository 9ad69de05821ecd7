package balance_test

import (
	"maps"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/spillway/spillway/internal/balance"
)

const (
	seeds = 8
	many  = math.MaxInt
)

func TestFaults(t *testing.T) {
	const short, long = 8 * time.Second, 2 * time.Minute
	for _, c := range []struct {
		name              string
		replicas, clients int
		rate              float64
		length            time.Duration
		fault             fault
		failed, ejections int
		p99               time.Duration
	}{
		{"one fails", 10, 1, 2000, short, failing(1, 1), 20, many, 30 * ms},
		{"one fails 30%", 10, 1, 2000, short, failing(1, 0.3), 60, many, 30 * ms},
		{"one hangs", 10, 1, 2000, short, hanging(1), 12, many, 30 * ms},
		{"one is 10x slower", 10, 1, 2000, short, slower(1, 10), 0, 0, 29 * ms},
		{"three are 3x slower", 10, 1, 2000, short, slower(3, 3), 0, 0, 29 * ms},
		{"all fail 20%", 10, 1, 2000, short, failing(10, 0.2), many, 0, 30 * ms},
		{"all fail 0.5%", 10, 1, 2000, short, failing(10, 0.005), many, 0, 30 * ms},
		{"all fail", 10, 1, 2000, short, failing(10, 1), many, 0, deadline},
		{"all hang", 10, 1, 2000, short, hanging(10), many, 0, deadline},
		{"three fail", 10, 1, 2000, short, failing(3, 1), 60, many, 30 * ms},
		{"one of two fails", 2, 1, 200, short, failing(1, 1), 12, many, 30 * ms},
		{"one of two hangs", 2, 1, 200, short, hanging(1), 12, many, 30 * ms},
		{"both of two fail 20%", 2, 1, 400, short, failing(2, 0.2), many, 0, 30 * ms},
		{"one of three fails", 3, 1, 600, short, failing(1, 1), 12, many, 40 * ms},
		{"one of three fails 30%", 3, 1, 600, short, failing(1, 0.3), 40, many, 40 * ms},
		{"one of three hangs", 3, 1, 600, short, hanging(1), 15, many, 40 * ms},
		{"one of three is 10x slower", 3, 1, 600, short, slower(1, 10), 0, 0, 40 * ms},
		{"two of three fail", 3, 1, 200, short, failing(2, 1), 130, many, 30 * ms},
		{"5 a second, one fails", 3, 1, 5, long, failing(1, 1), 16, many, deadline},
		{"5 a second, one hangs", 3, 1, 5, long, hanging(1), 16, many, deadline},
		{"5 a second, all fail 20%", 3, 1, 5, long, failing(3, 0.2), many, 0, deadline},
		{"1 a second, one fails", 3, 1, 1, long, failing(1, 1), 11, many, deadline},
		{"1 a second, one of two hangs", 2, 1, 1, long, hanging(1), 12, many, deadline},
		{"1 a second, all fail 20%", 3, 1, 1, long, failing(3, 0.2), many, 0, deadline},
		{"ten of a thousand fail", 1000, 1, 5000, short, failing(10, 1), 80, many, 30 * ms},
		{"a thousand fail 20%", 1000, 1, 5000, short, failing(1000, 0.2), many, 0, 30 * ms},
		{"50 clients, one fails", 10, 50, 2000, short, failing(1, 1), 350, many, 40 * ms},
		{"50 clients, one hangs", 10, 50, 2000, short, hanging(1), 300, many, deadline},
		{"50 clients, three are 3x slower", 10, 50, 2000, short, slower(3, 3), 0, 0, 150 * ms},
	} {
		t.Run(c.name, func(t *testing.T) {
			for seed := range uint64(seeds) {
				w := newWorld(seed, c.rate, c.clients, c.replicas)
				w.run(c.length / 4)
				c.fault(w)
				got := w.run(c.length)
				if got.failed > c.failed || got.ejections > c.ejections || got.p99() > c.p99 {
					t.Errorf("seed %d: %v", seed, got)
				} else if seed == 0 {
					t.Log(got)
				}
			}
		})
	}
}

func TestAReplicaGetsItsShareBackGradually(t *testing.T) {
	for name, fault := range map[string]fault{"failing": failing(1, 1), "hung": hanging(1)} {
		w := newWorld(1, 1000, 1, 10)
		w.run(2 * time.Second)
		fault(w)
		w.run(8 * time.Second)
		mend(w)
		var shares []float64
		for range 24 {
			w.run(time.Second)
			if share := w.share(w.servers[0]); share > 0.003 {
				shares = append(shares, share)
			}
		}
		if len(shares) < 12 || shares[0] > 0.04 || shares[len(shares)-1] < 0.08 {
			t.Errorf("%s: its share went %.3f", name, shares)
		}
	}
}

func TestASlowReplicaIsNotStarvedOnceItIsFast(t *testing.T) {
	for _, rate := range []float64{5, 600} {
		w := newWorld(1, rate, 1, 3)
		slower(1, 10)(w)
		w.run(time.Minute)
		if share := w.share(w.servers[0]); share > 0.08 {
			t.Errorf("at %v a second, it had %.2f of the calls while slow", rate, share)
		}
		mend(w)
		w.run(30 * time.Second)
		w.run(30 * time.Second)
		if share := w.share(w.servers[0]); share < 0.25 {
			t.Errorf("at %v a second, it has %.2f of the calls", rate, share)
		}
	}
}

func TestANewReplicaWarmsUp(t *testing.T) {
	w := newWorld(1, 600, 1, 4)
	group := w.clients[0][0]
	group.Update(members(w.servers[:3]), origin)
	w.run(5 * time.Second)
	group.Update(members(w.servers), origin.Add(w.now))
	w.run(time.Second)
	early := w.share(w.servers[3])
	w.run(9 * time.Second)
	w.run(2 * time.Second)
	if late := w.share(w.servers[3]); early > 0.1 || early == 0 || late < 0.2 {
		t.Errorf("its share went from %.2f to %.2f", early, late)
	}
}

// Each case is run beside round robin, which is what a program would do without us.
func TestNoWorseThanRoundRobin(t *testing.T) {
	mixed := func(w *world) {
		for _, s := range w.servers {
			s.work = func() time.Duration {
				if w.random.IntN(10) == 0 {
					return 82 * ms
				}
				return 2 * ms
			}
		}
	}
	for _, c := range []struct {
		name              string
		replicas, clients int
		rate              float64
		fault             fault
	}{
		{"both are needed, and one fails 15%", 2, 1, 640, failing(1, 0.15)},
		{"all are needed, and four fail 30%", 10, 1, 3400, failing(4, 0.3)},
		{"all are needed, and five are 2x slower", 10, 1, 2600, slower(5, 2)},
		{"seven fail, and three cannot cope", 10, 1, 2000, failing(7, 1)},
		{"cheap and dear calls", 10, 1, 3000, mixed},
		{"50 clients, cheap and dear calls", 10, 50, 2800, mixed},
		{"50 clients, busy", 10, 50, 3400, mend},
	} {
		t.Run(c.name, func(t *testing.T) {
			run := func(blind bool) figures {
				w := newWorld(1, c.rate, c.clients, c.replicas)
				w.blind = blind
				w.run(2 * time.Second)
				c.fault(w)
				return w.run(20 * time.Second)
			}
			got, blind := run(false), run(true)
			t.Logf("%v; round robin: %d failed, p99 %v", got, blind.failed, blind.p99().Round(ms))
			if got.failed > blind.failed*5/4 {
				t.Errorf("%d calls failed, and %d with round robin", got.failed, blind.failed)
			}
		})
	}
}

func TestManyClientsDoNotHerd(t *testing.T) {
	w := newWorld(1, 2800, 50, 10)
	for _, fault := range []fault{mend, slower(1, 10), mend, failing(1, 1), mend} {
		fault(w)
		most := 0.0
		for range 40 {
			w.run(250 * ms)
			for _, s := range w.servers {
				most = max(most, w.share(s))
			}
		}
		if most > 0.17 {
			t.Errorf("one replica of ten had %.2f of the calls for a quarter of a second", most)
		}
	}
}

// When the client itself pauses, every replica that owes an answer has been silent.
func TestABurstAfterAPauseDoesNotHerd(t *testing.T) {
	const burst = 160
	for seed := range uint64(50) {
		w := newWorld(seed, 2000, 1, 10)
		w.run(time.Second)
		calls := map[balance.Conn]int{}
		for range burst {
			ticket, _ := balance.Pick(w.clients[0], nil, false, origin.Add(w.now+80*ms))
			calls[ticket.Conn()]++
		}
		if most := slices.Max(slices.Collect(maps.Values(calls))); most > burst/6 {
			t.Errorf("seed %d: one replica of ten had %d calls of %d", seed, most, burst)
		}
	}
}

func TestOnlyOneReplicasFailuresAreExcused(t *testing.T) {
	for _, replicas := range []int{2, 3, 10} {
		w := newWorld(1, 200, 1, replicas)
		failing(1, 1)(w)
		if got := w.run(10 * time.Second); got.unexcused > 0 {
			t.Errorf("one of %d fails: %v", replicas, got)
		}
		for _, ratio := range []float64{0.05, 1} {
			w = newWorld(1, 200, 1, replicas)
			failing(replicas, ratio)(w)
			if got := w.run(10 * time.Second); got.unexcused < got.failed*2/3 {
				t.Errorf("all %d fail %v of their calls: %v", replicas, ratio, got)
			}
		}
	}
}

func TestFailover(t *testing.T) {
	for _, size := range []int{1, 3} {
		for name, fault := range map[string]fault{"fails": failing(size, 1), "fails 60%": failing(size, 0.6), "hangs": hanging(size)} {
			w := newWorld(1, 100, 1, size, 1, 1)
			first, second, third := w.servers[:size], w.servers[size], w.servers[size+1]
			if w.run(2 * time.Second); w.share(first...) != 1 {
				t.Fatal("calls left a place that was well")
			}
			fault(w)
			got := w.run(10 * time.Second)
			t.Logf("a place of %d %s: %v", size, name, got)
			if got.failed > 70 || got.unexcused > 12 || w.share(second) < 0.85 || third.calls > 0 {
				t.Errorf("a place of %d %s: %v, and the second had %.2f", size, name, got, w.share(second))
			}
			mend(w)
			var shares []float64
			for range 30 {
				if w.run(time.Second); w.share(first...) > 0.03 {
					shares = append(shares, w.share(first...))
				}
			}
			if len(shares) == 0 || shares[0] > 0.7 || shares[len(shares)-1] != 1 {
				t.Errorf("a place of %d %s: calls came back as %.2f", size, name, shares)
			}
		}
	}
}

func TestOneBadReplicaIsNoReasonToFailOver(t *testing.T) {
	for _, fault := range []fault{failing(1, 1), hanging(1)} {
		w := newWorld(1, 200, 1, 2, 1)
		w.run(time.Second)
		fault(w)
		if w.run(10 * time.Second); w.servers[2].calls > 0 {
			t.Errorf("%d calls went to the second place", w.servers[2].calls)
		}
	}
}

func TestFailuresCountWhenEveryPlaceFails(t *testing.T) {
	w := newWorld(1, 100, 1, 1, 1)
	failing(2, 1)(w)
	if got := w.run(5 * time.Second); got.failed-got.unexcused > 10 {
		t.Error(got)
	}
	w.servers[1].failing = 0
	w.run(20 * time.Second)
	if got := w.run(5 * time.Second); got.failed > 1 {
		t.Errorf("with the second place mended: %v", got)
	}
}

func TestATrailVisitsEachReplicaOnce(t *testing.T) {
	w := newWorld(1, 100, 1, 5, 1)
	failing(1, 1)(w)
	w.run(time.Second)
	var trail balance.Trail
	seen := map[balance.Conn]int{}
	for i := range w.servers {
		ticket, _ := balance.Pick(w.clients[0], &trail, false, origin.Add(w.now))
		seen[ticket.Conn()] = i
		if leads := trail.Leads(&ticket); leads != (i < len(w.servers)-1) {
			t.Errorf("after %d attempts, Leads is %v", i+1, leads)
		}
	}
	if len(seen) != 6 || seen[w.servers[5]] != 3 || seen[w.servers[0]] != 5 {
		t.Errorf("%d replicas were tried, the second place at %d and the ejected replica at %d", len(seen), seen[w.servers[5]], seen[w.servers[0]])
	}
	if _, ok := balance.Pick(w.clients[0], &trail, false, origin.Add(w.now)); !ok {
		t.Error("a call that has tried every replica gets none")
	}
}

func TestAReplicaIsReleasedAfterItsLastCall(t *testing.T) {
	w := newWorld(1, 1, 1, 2)
	ticket, _ := balance.Pick(w.clients[0], nil, false, origin)
	ticket.Answered(origin.Add(ms))
	busy := ticket.Conn().(*server)
	w.clients[0][0].Update(nil, origin)
	if busy.released != 0 || w.servers[0].released+w.servers[1].released != 1 {
		t.Error("only the idle replica was to be released")
	}
	if ticket.End(balance.Success, origin.Add(time.Second)); busy.released != 1 {
		t.Errorf("it was released %d times", busy.released)
	}
	if _, ok := balance.Pick(w.clients[0], nil, false, origin); ok {
		t.Error("an empty group gave a replica")
	}
}

func TestOpenStreamsDoNotTurnCallsAway(t *testing.T) {
	w := newWorld(1, 200, 1, 2)
	w.clients[0][0].Update(members(w.servers[:1]), origin)
	for range 100 {
		balance.Pick(w.clients[0], nil, true, origin)
	}
	w.clients[0][0].Update(members(w.servers), origin)
	if w.run(5 * time.Second); w.share(w.servers[0]) < 0.4 {
		t.Errorf("the replica with the streams had %.2f of the calls", w.share(w.servers[0]))
	}
	if ticket, _ := balance.Pick(w.clients[0], nil, true, origin.Add(w.now)); ticket.Conn() != w.servers[1] {
		t.Error("a new stream went to the replica that has them all")
	}
}

func TestAPickDoesNotAllocate(t *testing.T) {
	places := newWorld(1, 1, 1, 100).clients[0]
	if n := testing.AllocsPerRun(100, func() {
		ticket, _ := balance.Pick(places, nil, false, origin)
		ticket.End(balance.Success, origin)
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkPick(b *testing.B) {
	for name, outcome := range map[string]balance.Outcome{"alone": balance.Unknown, "and learn": balance.Success} {
		b.Run(name, func(b *testing.B) {
			w := newWorld(1, 2000, 1, 100)
			w.run(time.Second)
			now := origin.Add(w.now)
			done := now.Add(10 * ms)
			for b.Loop() {
				ticket, _ := balance.Pick(w.clients[0], nil, false, now)
				ticket.End(outcome, done)
			}
		})
	}
}
