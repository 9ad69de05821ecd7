package calibrate

import (
	"context"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

// model judges a rate as a target would, in no time.
type model func(rate float64, length time.Duration) Verdict

func (m model) search(ctx context.Context) (Result, error) {
	s := &search{
		Start: 10, Max: 20_000, Step: time.Second, Progress: func(string, float64) {},
		measure: func(_ context.Context, rate float64, length time.Duration) Step {
			return Step{Rate: rate, Verdict: m(rate, length), P99: 21 * time.Millisecond}
		},
	}
	return s.run(ctx)
}

// capacity is a target that absorbs slack seconds of work beyond its rate.
func capacity(perSecond, slack float64) model {
	return func(rate float64, length time.Duration) Verdict {
		if (rate-perSecond)*length.Seconds() > slack*perSecond {
			return Suffered
		}
		return Healthy
	}
}

func TestSearchLandsNearTheCapacityInTime(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		perSecond, slack := 50+4950*random.Float64()*random.Float64(), random.Float64()
		var took time.Duration
		var ceiling float64
		result, err := model(func(rate float64, length time.Duration) Verdict {
			if ceiling > 0 && rate > ceiling {
				t.Fatalf("offered %.0f/s after suffering at %.0f/s", rate, ceiling)
			}
			took += length
			verdict := capacity(perSecond, slack)(rate, length)
			if verdict == Suffered {
				ceiling = rate
			}
			return verdict
		}).search(t.Context())
		if ratio := result.Knee / perSecond; err != nil || ratio < 0.9 || ratio > 1.1 || took > 2*time.Minute {
			t.Fatalf("capacity %.0f/s, slack %.2fs: knee %.0f/s after %v, %v", perSecond, slack, result.Knee, took, err)
		}
	}
}

func TestSearchOutlivesAHiccup(t *testing.T) {
	for _, hiccup := range []Verdict{Suffered, Lagged} {
		steps := 0
		result, _ := model(func(rate float64, length time.Duration) Verdict {
			if steps++; steps == 5 {
				return hiccup
			}
			return capacity(1000, 0)(rate, length)
		}).search(t.Context())
		if result.Knee < 950 || result.Knee > 1000 {
			t.Errorf("%s: %s", hiccup, result.Summary())
		}
	}
}

func TestSearchEndsWithoutAKnee(t *testing.T) {
	// turns is a target whose capacity changes once it has been overloaded.
	turns := func(after float64) model {
		perSecond := 1000.0
		return func(rate float64, _ time.Duration) Verdict {
			if rate <= perSecond {
				return Healthy
			}
			perSecond = after
			return Suffered
		}
	}
	for _, c := range []struct {
		target model
		want   Ending
		says   string
	}{
		{capacity(1e6, 0), NoKnee, "still well at 20000/s"},
		{turns(0), NotRecovered, "did not recover"},
		{turns(20), Unsteady, "below a rate that it had taken well"},
		{func(rate float64, _ time.Duration) Verdict {
			if rate > 100 {
				return Lagged
			}
			return Healthy
		}, GeneratorBound, "this command was the bottleneck at 114/s"},
	} {
		result, err := c.target.search(t.Context())
		if err != nil || result.Ending != c.want || result.Advice != nil || !strings.Contains(result.Summary(), c.says) {
			t.Errorf("want %s, got %s: %s, %v", c.want, result.Ending, result.Summary(), err)
		}
	}
}

func TestSearchRefusesATargetThatSuffersAtOnce(t *testing.T) {
	if _, err := capacity(5, 0).search(t.Context()); err == nil || !strings.Contains(err.Error(), "start lower") {
		t.Errorf("got %v", err)
	}
}

func TestAdvice(t *testing.T) {
	want := Advice{Limit: 650, P99: 21 * time.Millisecond, Timeout: 70 * time.Millisecond, Bulkhead: 35}
	if got := newAdvice(1000, 21*time.Millisecond); *got != want {
		t.Errorf("got %+v", got)
	}
}
