package concurrency

import (
	"testing"
	"time"
)

func TestPushbackDropsLowFirstAndLetsUp(t *testing.T) {
	const low, critical = 0, 3
	var pushback Pushback
	var now time.Duration
	// Each millisecond has one critical call and nine low ones.
	second := func(lowServed int) (dropped [Priorities]int) {
		for range 1000 {
			now += time.Millisecond
			room := lowServed
			for i := range 10 {
				priority := low
				if i == 0 {
					priority = critical
				}
				if !pushback.Allow(priority, now) {
					dropped[priority]++
					continue
				}
				if priority == low {
					room--
				}
				pushback.Record(priority, now, priority == low && room < 0)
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
