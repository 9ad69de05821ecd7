//go:build unix

package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// rounds is how often the contenders take turns. The median is reported.
const rounds = 3

type speed struct{ perSecond, perCommand, admitted float64 }

// caller makes one caller's calls, and counts them and those admitted.
type caller func(in instance, index int, start time.Time) (calls, admitted int)

func (c contender) speed(s *server, l limit, callers int, call caller) speed {
	instances, stop := c.fleet(s, 1, l)
	defer stop()
	var calls, admitted atomic.Int64
	var running sync.WaitGroup
	before, start := s.scripts(), time.Now()
	for i := range callers {
		running.Go(func() {
			n, ok := call(instances[0], i, start)
			calls.Add(int64(n))
			admitted.Add(int64(ok))
		})
	}
	running.Wait()
	total, took := float64(calls.Load()), time.Since(start)
	return speed{total / took.Seconds(), total / float64(s.scripts()-before), float64(admitted.Load()) / total}
}

// compare prints each contender's speed, and its ratio to that of the last.
func compare(s *server, field []contender, l limit, callers int, call caller) {
	results := make([][]speed, len(field))
	for range rounds {
		for i, c := range field {
			results[i] = append(results[i], c.speed(s, l, callers, call))
		}
	}
	for _, r := range results {
		slices.SortFunc(r, func(a, b speed) int { return cmp.Compare(a.perSecond, b.perSecond) })
	}
	for i, r := range results {
		median := r[rounds/2]
		fmt.Printf("  %2d callers  %-11s %9.0f decisions/s (%.0f to %.0f), %6.2fx, %.0f a command, %.0f%% admitted\n",
			callers, field[i].name, median.perSecond, r[0].perSecond, r[rounds-1].perSecond,
			median.perSecond/results[len(field)-1][rounds/2].perSecond, median.perCommand, 100*median.admitted)
	}
}

func hot(s *server, callerCounts []int) {
	for _, rate := range []int{100_000_000, sharedRate} {
		fmt.Printf("one hot key, limited to %d/s, for 1s\n", rate)
		for _, callers := range callerCounts {
			compare(s, []contender{bucket, do, peer}, limit{rate, time.Second}, callers, func(in instance, _ int, start time.Time) (calls, admitted int) {
				for ; calls%16 != 0 || time.Since(start) < time.Second; calls++ {
					if in.allow("hot") {
						admitted++
					}
				}
				return calls, admitted
			})
		}
	}
}

func cold(s *server, callerCounts []int) {
	keys := make([]string, 100_000)
	for i := range keys {
		keys[i] = "user-" + strconv.Itoa(i)
	}
	fmt.Printf("%d cold keys, one call each\n", len(keys))
	for _, callers := range callerCounts {
		compare(s, []contender{bucket, peer}, limit{10, time.Minute}, callers, func(in instance, index int, _ time.Time) (calls, admitted int) {
			for i := index; i < len(keys); i += callers {
				calls++
				if in.allow(keys[i]) {
					admitted++
				}
			}
			return calls, admitted
		})
	}
}
