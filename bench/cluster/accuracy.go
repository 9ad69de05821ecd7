//go:build unix

package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	fleetSize  = 10
	sharedRate = 5000
	offered    = 20000
	// warmUp spends the first burst.
	warmUp = 1500 * time.Millisecond
)

// load offers calls on a schedule, each on a goroutine of its own, whether or
// not earlier ones have been answered.
type load struct {
	admitted, longest atomic.Int64
	stop              func()
}

func offer(instances []instance, pick func(call int) int) *load {
	ctx, cancel := context.WithCancel(context.Background())
	var calls sync.WaitGroup
	l := &load{stop: func() { cancel(); calls.Wait() }}
	calls.Go(func() {
		for start, sent := time.Now(), 0; ctx.Err() == nil; time.Sleep(time.Millisecond) {
			for due := int(time.Since(start).Seconds() * offered); sent < due; sent++ {
				in := instances[pick(sent)]
				calls.Go(func() { l.call(in) })
			}
		}
	})
	return l
}

func (l *load) call(in instance) {
	start := time.Now()
	if in.allow("all") {
		l.admitted.Add(1)
	}
	took := int64(time.Since(start))
	for old := l.longest.Load(); took > old && !l.longest.CompareAndSwap(old, took); {
		old = l.longest.Load()
	}
}

// rate returns the calls admitted a second over the coming time.
func (l *load) rate(over time.Duration) float64 {
	start, before := time.Now(), l.admitted.Load()
	time.Sleep(over)
	return float64(l.admitted.Load()-before) / time.Since(start).Seconds()
}

func evenly(call int) int { return call % fleetSize }

func mostlyToOne(call int) int {
	if call%10 != 0 {
		return 0
	}
	return 1 + call/10%(fleetSize-1)
}

func share(s *server) {
	const measured = 5 * time.Second
	fmt.Printf("%d instances share %d/s, offered %d/s for %v\n", fleetSize, sharedRate, offered, measured)
	for _, spread := range []struct {
		name string
		pick func(int) int
	}{{"evenly", evenly}, {"90% to one", mostlyToOne}} {
		for _, c := range contenders {
			instances, stop := c.fleet(s, fleetSize, limit{sharedRate, time.Second})
			l := offer(instances, spread.pick)
			time.Sleep(warmUp)
			before := s.scripts()
			rate := l.rate(measured)
			fmt.Printf("  %-11s %-16s admitted %5.0f/s (%+.1f%%), %5.0f commands/s\n",
				spread.name, c.name, rate, 100*(rate/sharedRate-1), float64(s.scripts()-before)/measured.Seconds())
			l.stop()
			stop()
		}
	}
}

func outage(s *server) {
	const measured = 4 * time.Second
	fmt.Printf("the same evenly, with Redis away for %v\n", measured)
	signal := func(sig syscall.Signal) func() { return func() { check(s.cmd.Process.Signal(sig)) } }
	for _, fault := range []struct {
		name       string
		begin, end func()
	}{{"frozen", signal(syscall.SIGSTOP), signal(syscall.SIGCONT)}, {"killed", s.kill, s.start}} {
		for _, c := range contenders {
			instances, stop := c.fleet(s, fleetSize, limit{sharedRate, time.Second})
			l := offer(instances, evenly)
			time.Sleep(warmUp)
			fault.begin()
			rate := l.rate(measured)
			fault.end()
			returned := time.Now()
			for time.Since(returned) < 30*time.Second && slices.ContainsFunc(instances, func(in instance) bool { return !in.onRedis() }) {
				time.Sleep(5 * time.Millisecond)
			}
			back := time.Since(returned)
			l.stop()
			stop()
			fmt.Printf("  %-11s %-16s admitted %5.0f/s (%+.1f%%), longest wait %v, back after %v\n", fault.name, c.name,
				rate, 100*(rate/sharedRate-1), time.Duration(l.longest.Load()).Round(time.Millisecond), back.Round(time.Millisecond))
		}
	}
}

func exact(s *server) {
	const races, callsEach = 50, 20
	fmt.Printf("10 a minute, %d instances racing with %d calls each, %d times\n", fleetSize, callsEach, races)
	for _, c := range contenders {
		instances, stop := c.fleet(s, fleetSize, limit{10, time.Minute})
		var results []int64
		for race := range races {
			var admitted atomic.Int64
			var calls sync.WaitGroup
			begin := make(chan struct{})
			for call := range fleetSize * callsEach {
				calls.Go(func() {
					if <-begin; instances[evenly(call)].allow(fmt.Sprint(race)) {
						admitted.Add(1)
					}
				})
			}
			close(begin)
			calls.Wait()
			results = append(results, admitted.Load())
		}
		stop()
		fmt.Printf("  %-16s admitted %d to %d\n", c.name, slices.Min(results), slices.Max(results))
	}
}
