package breaker_test

import (
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/spillway/spillway/internal/breaker"
)

// bench drives one circuit by hand.
type bench struct {
	*testing.T
	settings *breaker.Settings
	circuit  breaker.Circuit
	now      time.Duration
	changes  []breaker.Change
}

func newBench(t *testing.T, write func(*breaker.Settings)) *bench {
	b := &bench{T: t, settings: automatic(), circuit: breaker.Circuit{Endpoint: new(breaker.Breaker), Target: new(breaker.Breaker)}}
	write(b.settings)
	return b
}

func (b *bench) allow() (breaker.Permit, breaker.Decision) {
	return b.circuit.Allow(&breaker.Call{Settings: b.settings, Now: b.now})
}

// end takes a letter: . succeeds, s is slow, x fails, u cannot connect, and - is ignored.
func (b *bench) end(permit breaker.Permit, letter byte) {
	r := breaker.Result{Settings: b.settings, Began: b.now, Now: b.now, Verdict: breaker.Success, Unreachable: letter == 'u'}
	switch letter {
	case 's':
		r.Took = time.Second
	case 'x', 'u':
		r.Verdict = breaker.Failure
	case '-':
		r.Verdict = breaker.Ignored
	}
	b.circuit.Record(permit, &r)
	for _, each := range []*breaker.Breaker{b.circuit.Target, b.circuit.Endpoint} {
		each.Drain(func(c breaker.Change) { b.changes = append(b.changes, c) })
	}
}

func (b *bench) call(letter byte) (passed bool) {
	permit, decision := b.allow()
	if decision.Action == breaker.Pass {
		b.end(permit, letter)
	}
	return decision.Action == breaker.Pass
}

// trip repeats a pattern until the breaker opens, and returns the calls that took, or 0.
func (b *bench) trip(pattern string) int {
	for calls := range 500 {
		if b.call(pattern[calls%len(pattern)]); b.circuit.State() == breaker.Open {
			return calls + 1
		}
	}
	return 0
}

func (b *bench) wantState(when string, want breaker.State) {
	b.Helper()
	if b.circuit.State() != want {
		b.Fatalf("%s: state %d, want %d", when, b.circuit.State(), want)
	}
}

func TestAWrittenConditionHoldsExactly(t *testing.T) {
	for _, test := range []struct {
		write          func(*breaker.Settings)
		pattern, cause string
		calls          int
	}{
		{func(s *breaker.Settings) { s.Consecutive = 3 }, "x", "consecutive_failures", 3},
		{func(s *breaker.Settings) { s.Consecutive = 3 }, "u", "consecutive_failures", 3},
		{func(s *breaker.Settings) { s.Consecutive = 3 }, "uxu", "consecutive_failures", 3},
		{func(s *breaker.Settings) { s.Consecutive = 3 }, "xx.", "", 0},
		{func(s *breaker.Settings) { s.Consecutive = 50 }, "u", "consecutive_failures", 50},
		{func(s *breaker.Settings) { s.Consecutive = 0 }, "u", "", 0},
		{func(s *breaker.Settings) { s.FailureRatio = 0.5 }, "x.", "failure_ratio", 20},
		{func(s *breaker.Settings) { s.FailureRatio = 0.5 }, "u.", "failure_ratio", 20},
		{func(s *breaker.Settings) { s.FailureRatio = 0.5 }, "..x", "", 0},
		{func(s *breaker.Settings) { s.FailureCount = 5 }, "...x", "failure_count", 20},
		{func(s *breaker.Settings) { s.SlowCall = time.Second }, ".s", "slow_ratio", 20},
		{func(s *breaker.Settings) { s.OpenFor = time.Second }, "x-", "consecutive_failures", 19},
	} {
		b := newBench(t, test.write)
		calls := b.trip(test.pattern)
		if calls != test.calls || calls > 0 && (len(b.changes) != 1 || b.changes[0].Cause != test.cause) {
			t.Errorf("%q under %+v: opened after %d calls, with %+v", test.pattern, *b.settings, calls, b.changes)
		}
	}
}

func TestAWrittenOpenTimeHoldsAndDoubles(t *testing.T) {
	for _, letter := range []byte("xu") {
		b := newBench(t, func(s *breaker.Settings) { s.OpenFor, s.MaxOpenFor = 10*time.Second, 30*time.Second })
		b.trip(string(letter))
		for _, bounds := range [][2]time.Duration{{10, 11}, {20, 22}, {27, 30}, {27, 30}} {
			open := b.changes[len(b.changes)-1].OpenFor
			b.now += open - 1
			early := b.call('.')
			b.now++
			if open < bounds[0]*time.Second || open > bounds[1]*time.Second || early || !b.call(letter) {
				t.Fatalf("open for %v, want %d to %d s; passed early: %v", open, bounds[0], bounds[1], early)
			}
		}
	}
}

func TestWrittenProbesMustAllPass(t *testing.T) {
	b := newBench(t, func(s *breaker.Settings) { s.Probes, s.RampUp = 3, 0 })
	b.trip("x")
	b.now += time.Second
	var permits []breaker.Permit
	for range 10 {
		if permit, decision := b.allow(); decision.Action == breaker.Pass {
			permits = append(permits, permit)
		}
	}
	if len(permits) != 3 {
		t.Fatalf("%d probes", len(permits))
	}
	b.end(permits[0], '.')
	b.end(permits[1], '.')
	b.wantState("after two", breaker.HalfOpen)
	b.end(permits[2], '.')
	b.wantState("after three", breaker.Closed)
}

func TestAWrittenRampTakesItsTime(t *testing.T) {
	b := newBench(t, func(s *breaker.Settings) { s.RampUp = 9 * time.Second })
	b.trip("x")
	b.now += time.Second
	for second := range 10 {
		passed := 0
		for range 1000 {
			if b.call('.') {
				passed++
			}
			b.now += ms
		}
		if want := 100 * (second + 1); passed < want-5 || passed > want+5 {
			t.Errorf("second %d: %d calls passed, want %d", second, passed, want)
		}
	}
	b.wantState("at last", breaker.Closed)
}

func TestAWrittenLongestOpenTimeBoundsTheGap(t *testing.T) {
	b := newBench(t, func(s *breaker.Settings) { s.MaxOpenFor = time.Second })
	b.trip("x")
	for last := b.now; b.now < 10*time.Minute; b.now += 100 * ms {
		if b.call('x') {
			last = b.now
		}
		if b.now-last > time.Second {
			t.Fatalf("no probe from %v to %v", last, b.now)
		}
	}
}

func TestAWrittenRatioThatStaysMetIsOneOutage(t *testing.T) {
	b := newBench(t, func(s *breaker.Settings) { s.FailureRatio = 0.3 })
	random, passed := rand.New(rand.NewPCG(1, 2)), 0
	for range 60_000 {
		if b.now += ms; b.call("x."[random.IntN(2)]) {
			passed++
		}
	}
	if len(b.changes) != 1 || passed > 6000 {
		t.Errorf("%d changes, and %d calls passed", len(b.changes), passed)
	}
}

func TestLateAndLostResultsChangeNothing(t *testing.T) {
	for _, openFor := range []time.Duration{breaker.Auto, time.Second} {
		b := newBench(t, func(s *breaker.Settings) { s.OpenFor, s.RampUp = openFor, 0 })
		early, _ := b.allow()
		b.trip("x")
		b.end(early, '.')
		b.wantState("after a success from before the trip", breaker.Open)

		b.now += 2 * time.Second
		lost, _ := b.allow()
		b.now += 2 * time.Second
		if !lost.Probe() || !b.call('-') || !b.call('.') {
			t.Fatal("a lost or an ignored probe kept its slot")
		}
		b.end(lost, 'x')
		b.wantState("after a failure from before the recovery", breaker.Closed)
	}
}

func TestRacingCallsLeaveChangesInOrder(t *testing.T) {
	var target breaker.Breaker
	var callers sync.WaitGroup
	shown, changes := breaker.Closed, 0
	for seed := range uint64(4) {
		callers.Go(func() {
			circuit, settings := breaker.Circuit{Endpoint: new(breaker.Breaker), Target: &target}, automatic()
			settings.Consecutive = 2
			random := rand.New(rand.NewPCG(seed, 3))
			for now := time.Duration(0); now < time.Minute; now += 10 * ms {
				permit, decision := circuit.Allow(&breaker.Call{Settings: settings, Now: now})
				if decision.Action == breaker.Pass {
					verdict := breaker.Verdict(random.IntN(3))
					circuit.Record(permit, &breaker.Result{Settings: settings, Began: now, Now: now, Verdict: verdict, Unreachable: true})
				}
				target.Drain(func(c breaker.Change) {
					if c.From != shown || c.To == shown {
						t.Errorf("%d to %d, while %d", c.From, c.To, shown)
					}
					shown, changes = c.To, changes+1
				})
			}
		})
	}
	callers.Wait()
	if changes == 0 {
		t.Error("it never opened")
	}
}
