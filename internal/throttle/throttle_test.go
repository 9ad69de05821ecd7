package throttle_test

import (
	"testing"
	"time"

	"github.com/spillway/spillway/internal/throttle"
)

func TestLowGoesFirstAndItLetsUp(t *testing.T) {
	const low, critical = 0, 3
	var th throttle.Throttle
	var now time.Duration
	// Each millisecond has one critical call and nine low ones.
	second := func(lowServed int) (dropped [throttle.Priorities]int) {
		for range 1000 {
			now += time.Millisecond
			room := lowServed
			for i := range 10 {
				priority := low
				if i == 0 {
					priority = critical
				}
				if !th.Allow(priority, now) {
					dropped[priority]++
					continue
				}
				if priority == low {
					room--
				}
				th.Record(priority, now, priority == low && room < 0)
			}
		}
		return dropped
	}
	for range 5 {
		second(1)
	}
	if dropped := second(1); dropped[critical] != 0 || dropped[low] < 4500 || dropped[low] > 8000 {
		t.Errorf("at five times the peer's room, dropped %v of 9,000 low and 1,000 critical", dropped)
	}
	for range 3 {
		second(9)
	}
	if dropped := second(9); dropped[low] != 0 {
		t.Errorf("three seconds after recovery, dropped %v", dropped)
	}
}
