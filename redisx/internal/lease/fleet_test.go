package lease_test

import (
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway/spillway/redisx/internal/lease"
)

const (
	step     = 10 * time.Millisecond
	duration = 4 * time.Second
	steps    = int(duration / step)
)

// fleet is instances that share one bucket, a millisecond from the ledger.
type fleet struct {
	instances, rate int
	// offered gives an instance's calls a second at a time.
	offered func(instance int, at time.Duration) float64
}

type outcome struct {
	// admitted is the calls granted in each step, and byInstance in all.
	admitted, byInstance []atomic.Int64
	requests             int
}

func (f fleet) simulate(t *testing.T) outcome {
	o := outcome{admitted: make([]atomic.Int64, 2*steps), byInstance: make([]atomic.Int64, f.instances)}
	synctest.Test(t, func(t *testing.T) {
		l, start := newLedger(f.instances, time.Millisecond), time.Now()
		var instances sync.WaitGroup
		for i := range f.instances {
			instances.Go(func() {
				table, random := lease.NewTable(l), rand.New(rand.NewPCG(1, uint64(i)))
				// Calls arrive at random, whether or not earlier ones have ended.
				for at := time.Duration(0); ; {
					rate := f.offered(i, at)
					if rate == 0 {
						at = at.Truncate(step) + step
					} else {
						at += time.Duration(random.ExpFloat64() / rate * float64(time.Second))
					}
					if at >= duration {
						return
					}
					if rate > 0 {
						time.Sleep(at - time.Since(start))
						n := int64(admitted(t, table, quota(f.rate, time.Second), 1))
						o.admitted[time.Since(start)/step].Add(n)
						o.byInstance[i].Add(n)
					}
				}
			})
		}
		instances.Wait()
		o.requests = l.count()
		time.Sleep(time.Second)
	})
	return o
}

// overshoot is the most by which any stretch of time exceeded an exact bucket.
func (o outcome) overshoot(rate int) float64 {
	excess, worst := 0.0, 0.0
	for i := range o.admitted {
		excess = max(excess, 0) + float64(o.admitted[i].Load()) - float64(rate)*step.Seconds()
		worst = max(worst, excess)
	}
	return max(worst-float64(rate), 0)
}

// steady is the calls admitted a second, once the first burst is spent.
func (o outcome) steady() float64 {
	var total int64
	for i := int(time.Second / step); i < steps; i++ {
		total += o.admitted[i].Load()
	}
	return float64(total) / (duration - time.Second).Seconds()
}

func evenly(perInstance float64) func(int, time.Duration) float64 {
	return func(int, time.Duration) float64 { return perInstance }
}

func TestFleetHoldsTheRateAndSparesTheLedger(t *testing.T) {
	for name, c := range map[string]struct {
		fleet
		want float64
	}{
		"10 evenly": {fleet{10, 5000, evenly(2000)}, 5000},
		"10 with 90% to one": {fleet{10, 5000, func(i int, _ time.Duration) float64 {
			return []float64{18000, 2000.0 / 9}[min(i, 1)]
		}}, 5000},
		"10 under the limit":    {fleet{10, 5000, evenly(450)}, 4500},
		"1000 at 5000 a second": {fleet{1000, 5000, evenly(20)}, 5000},
		"1000 that lease":       {fleet{1000, 20000, evenly(80)}, 20000},
	} {
		t.Run(name, func(t *testing.T) {
			o := c.simulate(t)
			load := float64(o.requests) / duration.Seconds()
			t.Logf("admitted %.0f/s, overshoot %.0f, %.0f requests/s", o.steady(), o.overshoot(c.rate), load)
			if math.Abs(o.steady()/c.want-1) > 0.05 {
				t.Errorf("admitted %.0f a second, want %.0f", o.steady(), c.want)
			}
			if got := o.overshoot(c.rate); got > float64(c.rate)/2 {
				t.Errorf("overshot by %.0f calls, and the bound is %d", got, c.rate/2)
			}
			if most := 30 * float64(c.instances); load > most {
				t.Errorf("%.0f requests a second, want at most %.0f", load, most)
			}
		})
	}
}

// The worst case for leasing: every instance is busy enough to borrow, goes
// quiet while the bucket refills, and then all are flooded at once.
func TestOvershootOfAThousandInstancesIsBounded(t *testing.T) {
	const rate = 40000
	o := fleet{1000, rate, func(i int, at time.Duration) float64 {
		switch ms := at.Milliseconds(); {
		case ms < 20:
			return 300
		case ms >= 220 && ms < 320:
			return 900
		}
		return 0
	}}.simulate(t)
	got := o.overshoot(rate)
	t.Logf("overshoot %.0f of a bound of %d", got, rate/2)
	if got == 0 || got > rate/2 {
		t.Errorf("overshot by %.0f calls, want some, and at most %d", got, rate/2)
	}
}

func TestBusyInstanceStarvesNoQuietOne(t *testing.T) {
	o := fleet{2, 1000, func(i int, _ time.Duration) float64 { return []float64{10000, 100}[i] }}.simulate(t)
	// An exact bucket would grant it a tenth of its 400 calls, after the burst.
	if got := o.byInstance[1].Load(); got < 50 {
		t.Errorf("the quiet instance got %d calls through", got)
	}
}
