package drill

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/spillway/spillway/cmd/spillway/internal/load"
	"github.com/spillway/spillway/policy"
)

const (
	admittedFrom      = time.Second
	admittedTolerance = 0.1
	// burstShare is how much of a burst must be sent for it to count as one.
	burstShare = 0.9
)

// Check is one expectation, and how it fared.
type Check struct {
	Want   string `json:"want"`
	Got    string `json:"got"`
	Passed bool   `json:"passed"`
}

func (r *rehearsal) checks() []Check {
	if r.calm.IsZero() {
		return []Check{{"the service is well before the fault", r.trouble, false}}
	}
	checks := []Check{r.checkFelt()}
	if r.Expect.BreakerOpens > 0 {
		checks = append(checks, r.checkBreaker())
	}
	for _, name := range names(r.Expect.Load) {
		checks = append(checks, r.checkLoad(r.stream(name), r.Expect.Load[name])...)
	}
	if r.Expect.Recovers > 0 {
		checks = append(checks, r.checkRecovery())
	}
	if r.Expect.Stampede > 0 {
		checks = append(checks, r.checkStampede())
	}
	return checks
}

// checkFelt keeps a drill from passing because its fault missed the service.
func (r *rehearsal) checkFelt() Check {
	if r.Burst != "" {
		s := r.stream(r.Burst)
		want, got := s.rate*r.Times, perSecond(s.samples, r.faultStart, r.faultEnd)
		return Check{fmt.Sprintf("%s are sent at %.0f/s", s.name, want), fmt.Sprintf("%.0f/s", got), got >= burstShare*want}
	}
	const want = "the fault reaches the service"
	if rs := r.readings.between(r.calm, r.end); len(rs) > 0 && rs[len(rs)-1].hurt > rs[0].hurt {
		return Check{want, fmt.Sprintf("its status page shows it on rule %s", r.dependency.Rule), true}
	}
	for _, s := range r.streams {
		if slices.ContainsFunc(r.during(s), func(x load.Sample) bool {
			return x.Outcome != load.Good || r.Delay > 0 && x.Latency >= r.Delay
		}) {
			return Check{want, s.name + " show it", true}
		}
	}
	return Check{want, "nothing shows it; does the service follow that policy file, or use that proxy?", false}
}

func (r *rehearsal) checkBreaker() Check {
	want := fmt.Sprintf("the breaker opens within %v", r.Expect.BreakerOpens)
	took := r.breakerOpened()
	if took == 0 {
		return Check{want, "it never did", false}
	}
	return Check{want, "after " + tenths(took), took <= r.Expect.BreakerOpens}
}

// breakerOpened returns the time from the fault's start to the trip, or zero.
func (r *rehearsal) breakerOpened() time.Duration {
	for _, reading := range r.readings.between(r.faultStart, r.end) {
		if reading.breaker == policy.StateOpen && !r.faultStart.IsZero() {
			return reading.at.Sub(r.faultStart)
		}
	}
	return 0
}

func (r *rehearsal) checkLoad(s *stream, want ExpectLoad) (checks []Check) {
	during := r.during(s)
	if want.Success > 0 {
		got := min(success(r.judged(s, during)), success(r.judged(s, s.samples.Between(r.faultStart, r.end))))
		checks = append(checks, Check{
			fmt.Sprintf("%v of %s succeed", policy.Ratio(want.Success), r.judgedName(s)), got.String(), got >= want.Success,
		})
	}
	if want.P99 > 0 {
		got := r.judged(s, during).Latency(0.99)
		checks = append(checks, Check{
			fmt.Sprintf("p99 of %s is at most %v", r.judgedName(s), want.P99), load.Round(got).String(), got > 0 && got <= want.P99,
		})
	}
	if want.Fallback {
		got := len(during.With(load.Fallback))
		checks = append(checks, Check{s.name + " show a fallback", fmt.Sprintf("%d of %d", got, len(during)), got > 0})
	}
	if want.RetryAfter {
		refused := during.With(load.Refused)
		all := len(refused)
		told := len(slices.DeleteFunc(refused, func(x load.Sample) bool { return !x.RetryAfter }))
		checks = append(checks, Check{
			"refused " + s.name + " carry Retry-After", fmt.Sprintf("%d of %d", told, all), all > 0 && told == all,
		})
	}
	if want.Admitted > 0 {
		got := perSecond(during.With(load.Good, load.Fallback), r.faultStart.Add(admittedFrom), r.faultEnd)
		checks = append(checks, Check{
			fmt.Sprintf("%s are served at %.0f/s", s.name, want.Admitted), fmt.Sprintf("%.0f/s", got),
			math.Abs(got/float64(want.Admitted)-1) <= admittedTolerance,
		})
	}
	return checks
}

func (r *rehearsal) checkRecovery() Check {
	want := fmt.Sprintf("the service recovers within %v", r.Expect.Recovers)
	if r.recovered.IsZero() {
		return Check{want, r.trouble, false}
	}
	took := r.recovered.Sub(r.faultEnd)
	return Check{want, "after " + tenths(took), took <= r.Expect.Recovers}
}

func (r *rehearsal) checkStampede() Check {
	want := fmt.Sprintf("no stampede: %s gets at most %v of its usual calls", r.Dependency(), policy.Ratio(r.Expect.Stampede))
	usual, after := r.readings.between(r.calm, r.faultStart).rate(), r.readings.between(r.faultEnd, r.end)
	if usual <= 0 || len(after) < 2 {
		return Check{want, "the status page counts no calls under rule " + r.dependency.Rule, false}
	}
	got := after.peak() / usual
	return Check{want, fmt.Sprintf("%.0f%%", 100*got), got <= float64(r.Expect.Stampede)}
}

func (r *rehearsal) during(s *stream) load.Samples {
	return s.samples.Between(r.faultStart, r.faultEnd)
}

// judged returns the calls that ought to succeed. Refusing is the right answer
// to a burst, but only for the load that bursts.
func (r *rehearsal) judged(s *stream, calls load.Samples) load.Samples {
	if s.name == r.Burst {
		return calls.With(load.Good, load.Fallback, load.Failed)
	}
	return calls
}

func (r *rehearsal) judgedName(s *stream) string {
	if s.name == r.Burst {
		return "admitted " + s.name
	}
	return s.name
}

func success(calls load.Samples) Ratio {
	return Ratio(len(calls.With(load.Good, load.Fallback))) / Ratio(max(len(calls), 1))
}

func perSecond(calls load.Samples, from, to time.Time) float64 {
	return float64(len(calls.Between(from, to))) / to.Sub(from).Seconds()
}

func tenths(d time.Duration) string { return fmt.Sprintf("%.1fs", d.Seconds()) }
