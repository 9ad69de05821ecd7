package drill

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spillway/spillway/cmd/spillway/internal/load"
	"github.com/spillway/spillway/policy"
)

// soundRehearsal is ten seconds at 100/s that meet every expectation. From the
// second second to the fifth, half of the calls get a fallback and half a 429.
func soundRehearsal() *rehearsal {
	at := func(ms int) time.Time { return time.Unix(1e9, 0).Add(time.Duration(ms) * time.Millisecond) }
	pages := &stream{name: "pages", rate: 10}
	r := &rehearsal{
		Burst: "pages", Times: 10, Expect: Expect{
			BreakerOpens: time.Second, Recovers: time.Second, Stampede: 1.5,
			Load: map[string]ExpectLoad{"pages": {Success: 0.999, P99: time.Second, Fallback: true, RetryAfter: true, Admitted: 50}},
		},
		streams: []*stream{pages},
		calm:    at(0), faultStart: at(2000), faultEnd: at(5000), recovered: at(6000), end: at(10_000),
	}
	for i := range 1000 {
		sample, breaker := load.Sample{Sent: at(10 * i), Latency: time.Millisecond}, policy.StateClosed
		if i >= 200 && i < 500 {
			sample.Outcome, sample.RetryAfter, breaker = []load.Outcome{load.Fallback, load.Refused}[i%2], true, policy.StateOpen
		}
		pages.samples = append(pages.samples, sample)
		if i%20 == 10 {
			r.readings = append(r.readings, reading{at: sample.Sent, breaker: breaker, sent: int64(i)})
		}
	}
	return r
}

func TestEveryCheckCanFail(t *testing.T) {
	change := func(from, to, step int, f func(*load.Sample)) func(*rehearsal) {
		return func(r *rehearsal) {
			for i := from; i < to; i += step {
				f(&r.streams[0].samples[i])
			}
		}
	}
	for _, c := range []struct {
		fails string
		spoil func(*rehearsal)
	}{
		{"", func(*rehearsal) {}},
		{"is well before", func(r *rehearsal) { r.calm = time.Time{} }},
		{"are sent at 200/s", func(r *rehearsal) { r.Times = 20 }},
		{"breaker opens", func(r *rehearsal) { r.Expect.BreakerOpens = time.Millisecond }},
		{"breaker opens", func(r *rehearsal) { r.readings = slices.Delete(r.readings, 10, 25) }},
		{"admitted pages succeed", change(200, 201, 1, func(s *load.Sample) { s.Outcome = load.Failed })},
		{"admitted pages succeed", change(900, 901, 1, func(s *load.Sample) { s.Outcome = load.Failed })},
		{"of pages succeed", func(r *rehearsal) { r.Burst, r.Dead = "", "db" }},
		{"p99", change(200, 210, 2, func(s *load.Sample) { s.Latency = time.Minute })},
		{"show a fallback", change(200, 500, 2, func(s *load.Sample) { s.Outcome = load.Good })},
		{"Retry-After", change(201, 202, 1, func(s *load.Sample) { s.RetryAfter = false })},
		{"served at", change(300, 350, 1, func(s *load.Sample) { s.Outcome = load.Good })},
		{"served at", change(300, 350, 1, func(s *load.Sample) { s.Outcome = load.Refused })},
		{"recovers", func(r *rehearsal) { r.recovered = time.Time{} }},
		{"recovers", func(r *rehearsal) { r.recovered = r.end }},
		{"no stampede", func(r *rehearsal) { r.readings[len(r.readings)-1].sent += 60 }},
	} {
		r := soundRehearsal()
		c.spoil(r)
		failed := slices.DeleteFunc(r.checks(), func(c Check) bool { return c.Passed })
		if c.fails == "" && len(failed) > 0 || c.fails != "" && (len(failed) != 1 || !strings.Contains(failed[0].Want, c.fails)) {
			t.Errorf("want %q to fail, got %+v", c.fails, failed)
		}
	}
}

func TestOnlyAllIsAHundredPercent(t *testing.T) {
	if got := Ratio(0.99999).String() + Ratio(0.999).String() + Ratio(1).String(); got != "99.9%99.9%100%" {
		t.Error(got)
	}
}
