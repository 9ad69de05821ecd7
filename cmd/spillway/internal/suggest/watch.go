// Package suggest writes a policy from the traffic that a service's instances
// report.
package suggest

import (
	"cmp"
	"time"

	"github.com/spillway/spillway/cmd/spillway/internal/fleet"
	"github.com/spillway/spillway/policy"
)

// Watch gathers readings of one service. Its zero value is ready.
type Watch struct {
	// readAt is when each instance was last read, by its own clock.
	readAt map[string]time.Time
	series map[seriesKey]*series
}

type seriesKey struct {
	instance string
	// route has no rule's name, which a reload may change.
	route policy.Route
}

// series is one route on one instance.
type series struct {
	evidence
	// rule is the name that the route last had.
	rule string
	last totals
}

type totals struct{ calls, sent, failed uint64 }

// evidence is what was seen of some routes. The peaks are those of one instance.
type evidence struct {
	totals
	// tail is the highest p99.9 of any reading.
	tail         time.Duration
	peakRate     float64
	peakInFlight int
	// inFlight adds up the calls in flight at each reading, and explained those
	// that the rate and the tail account for.
	inFlight, explained float64
}

// Add takes in an instance's page. Its first one only sets the counts to start from.
func (w *Watch) Add(reading fleet.Reading) {
	if w.series == nil {
		w.readAt, w.series = map[string]time.Time{}, map[seriesKey]*series{}
	}
	before, known := w.readAt[reading.ID()]
	elapsed := reading.Page.At.Sub(before)
	w.readAt[reading.ID()] = reading.Page.At
	for _, group := range reading.Page.Groups {
		for _, route := range group.Methods {
			key := seriesKey{reading.ID(), route.Route}
			key.route.Rule = ""
			s := cmp.Or(w.series[key], new(series))
			w.series[key] = s
			now := totalsOf(&route)
			if known {
				s.add(&route, now, elapsed)
			}
			s.rule, s.last = route.Rule, now
		}
	}
}

// Instances counts those that have been read.
func (w *Watch) Instances() int { return len(w.readAt) }

func totalsOf(route *policy.RouteStatus) (t totals) {
	for _, n := range route.Calls {
		t.calls += n
	}
	t.sent = t.calls - route.Calls[policy.OutcomeRejected]
	t.failed = route.Calls[policy.OutcomeFailure] + route.Calls[policy.OutcomeTimeout]
	return t
}

func (s *series) add(route *policy.RouteStatus, now totals, elapsed time.Duration) {
	if now.calls < s.last.calls || now.sent < s.last.sent || now.failed < s.last.failed {
		s.last = totals{} // The engine dropped the route as idle, and it has started again.
	}
	calls, sent := now.calls-s.last.calls, now.sent-s.last.sent
	s.calls += calls
	s.sent += sent
	s.failed += now.failed - s.last.failed
	if sent > 0 {
		s.tail = max(s.tail, route.P99, route.P999)
	}
	rate := float64(calls) / max(elapsed, time.Second).Seconds()
	s.peakRate = max(s.peakRate, rate)
	s.peakInFlight = max(s.peakInFlight, route.InFlight)
	s.inFlight += float64(route.InFlight)
	s.explained += rate * s.tail.Seconds()
}

// join adds another route of the same rule. The peaks are left to the caller,
// since they add up only within one instance.
func (e *evidence) join(other *evidence) {
	e.calls += other.calls
	e.sent += other.sent
	e.failed += other.failed
	e.tail = max(e.tail, other.tail)
	e.inFlight += other.inFlight
	e.explained += other.explained
}

// outlivesItsAnswer reports that more calls stay in flight than their latency
// explains, as streams and downloads do.
func (e *evidence) outlivesItsAnswer() bool {
	const margin, chance = 2, 5
	return e.inFlight > margin*e.explained+chance
}
