package limit_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/spillway/spillway/internal/limit"
)

type spend struct {
	at   time.Duration
	cost int
}

// models say from the whole history what a limit must admit, and what it may.
// They differ only where a sliding window rounds, or floats do.
var models = map[limit.Algorithm]func(s *limit.Spec, history []spend, next spend) (must, may bool){
	limit.Bucket: func(s *limit.Spec, history []spend, next spend) (bool, bool) {
		tokens, last := float64(s.Burst), time.Duration(0)
		for _, h := range append(history, next) {
			tokens = min(tokens+(h.at-last).Seconds()*s.PerSecond, float64(s.Burst)) - float64(h.cost)
			last = h.at
		}
		return tokens > 1e-6, tokens > -1e-6
	},
	limit.SlidingWindow: func(s *limit.Spec, history []spend, next spend) (bool, bool) {
		return since(history, next.at-1010*time.Millisecond)+next.cost <= s.Burst, since(history, next.at-time.Second+1)+next.cost <= s.Burst
	},
	limit.FixedWindow: func(s *limit.Spec, history []spend, next spend) (bool, bool) {
		fits := since(history, next.at.Truncate(time.Second))+next.cost <= s.Burst
		return fits, fits
	},
}

func since(history []spend, from time.Duration) (total int) {
	for _, h := range history {
		if h.at >= from {
			total += h.cost
		}
	}
	return total
}

func TestLimitersFollowTheirModels(t *testing.T) {
	for algorithm, model := range models {
		for seed := range uint64(30) {
			random := rand.New(rand.NewPCG(seed, 1))
			count := 1 + random.IntN(50)
			spec := &limit.Spec{Algorithm: algorithm, PerSecond: float64(count), Burst: count}
			var limiter limit.Limiter
			var history []spend
			var next spend
			for range 500 {
				next = spend{next.at + time.Duration(random.ExpFloat64()*float64(time.Second)/float64(count)), 1 + random.IntN(3)}
				verdict := limiter.Take(limit.Claim{Spec: spec, Now: next.at, Cost: next.cost})
				if must, may := model(spec, history, next); verdict.OK && !may || !verdict.OK && must {
					t.Fatalf("algorithm %d, seed %d, %+v: admitted = %v", algorithm, seed, next, verdict.OK)
				}
				if verdict.OK && random.IntN(5) == 0 {
					limiter.Refund(next.cost, next.at)
				} else if verdict.OK {
					history = append(history, next)
				}
			}
		}
	}
}

func TestTimeThatRunsBackwardsIsNotCreditedTwice(t *testing.T) {
	var limiter limit.Limiter
	spec, admitted := &limit.Spec{PerSecond: 1, Burst: 5}, 0
	for i := range time.Duration(100) {
		if limiter.Take(limit.Claim{Spec: spec, Now: (10 - i%2*5) * time.Second, Cost: 1}).OK {
			admitted++
		}
	}
	if admitted != 5 {
		t.Errorf("admitted %d, want 5", admitted)
	}
}

func TestChurnFreesNoThrottledKeyAndRefusesNoNewOne(t *testing.T) {
	table, random := new(limit.Table), rand.New(rand.NewPCG(5, 6))
	claim := limit.Claim{Spec: &limit.Spec{PerSecond: 1.0 / 3600, Burst: 1}, Cost: 1}
	admits := func(key uint64) bool {
		claim.Now += time.Microsecond
		verdict, _ := table.Take(key, claim)
		return verdict.OK
	}
	for key := range uint64(1000) {
		admits(key + 1)
		admits(key + 1)
	}
	for range 600_000 {
		if !admits(random.Uint64()) {
			t.Fatal("a new key was refused")
		}
	}
	for key := range uint64(1000) {
		if admits(key + 1) {
			t.Fatalf("key %d was given a fresh allowance", key+1)
		}
	}
}
