package breaker

import (
	"cmp"
	"time"
)

// An outage may cost a quarter more calls than it would with no breaker, plus
// those of 50 ms. A fifth goes on the gap between probes, and the rest on the
// way back.
const (
	gapShare    = 5
	returnShare = 25
	// firstGap is the gap when an outage is new, and no gap is under leastGap.
	firstGap = 30 * time.Millisecond
	leastGap = 20 * time.Millisecond
	// A busy endpoint can afford a probe every busyGap calls, and so comes back
	// sooner. That grows by one in oldShare of the calls lost.
	busyGap  = 200
	oldShare = 100
	// An endpoint that has had none of its target's last turns probes is due
	// after earlyShare of the gap.
	turns      = 4
	earlyShare = 0.85

	// A call waits for news of a recovery for some usual calls' time, within bounds.
	patienceCalls = 3
	leastPatience = 50 * time.Millisecond
	mostPatience  = time.Second
	// unknownUsual stands in for the latency of an endpoint that has never answered.
	unknownUsual = 100 * time.Millisecond
	// In a blip, a call that may be retried waits up to blipWait for the next
	// probe, since its retries might have outlasted the blip.
	blip     = 2 * time.Second
	blipWait = 100 * time.Millisecond
	// polls is how often a call asks again within its patience.
	polls = 16
)

// schedule times the probes of an outage with no written open time.
type schedule struct {
	// since is when the outage began, and lost the calls that it has cost.
	since time.Duration
	lost  int
	// probed is when the last probe left, and refused the calls refused since.
	probed  time.Duration
	refused int
	// hoping is when the oldest probe left that may yet succeed,
	// and cost is what had been lost by then.
	hoping   time.Duration
	cost     int
	hasHope  bool
	failTook time.Duration
	// spacing is the time between the calls that failed before the trip.
	spacing              time.Duration
	arrivedAt, refusedAt time.Duration
	// awaitedUntil is when the last call that is waiting will ask again.
	awaitedUntil time.Duration
}

func newSchedule(from *streak, r *Result) schedule {
	s := schedule{since: r.Now, lost: from.calls, failTook: r.Now - r.Began}
	if from.failures > 1 {
		s.since, s.spacing = from.since, (r.Now-from.first)/time.Duration(from.failures-1)
	}
	s.restart(r.Now)
	return s
}

func (s *schedule) restart(now time.Duration) {
	s.probed, s.arrivedAt, s.refused, s.hasHope = now, now, 0, false
}

func (s *schedule) gap(settings *Settings) time.Duration {
	return min(firstGap+(s.probed-s.since)/gapShare, settings.MaxOpenFor)
}

// due reports whether a call is to be the next probe. The gap is kept both in
// time and in calls, since the rate of calls can change.
func (s *schedule) due(c *Call, early bool) bool {
	var silence time.Duration
	if c.Waited == 0 {
		silence, s.arrivedAt = c.Now-s.arrivedAt, c.Now
	}
	share := 1.0
	if early {
		share = earlyShare
	}
	elapsed := c.Now - s.probed
	// A call is also due if the next would come too late. That lets the probes of
	// a breaker upstream through, so that gaps do not add up along a chain.
	if float64(elapsed+silence) >= share*float64(s.gap(c.Settings)) && elapsed > 0 {
		return true
	}
	before := s.lost - s.refused
	calls := min(before/gapShare+1, busyGap+before/oldShare)
	return float64(s.refused) >= share*float64(calls) && elapsed >= leastGap
}

// probe notes that one has left. The first of a round starts the next gap.
func (s *schedule) probe(c *Call, first bool) {
	if first {
		s.probed, s.refused = c.Now, 0
	}
	s.hasHope = s.hasHope && c.Now-s.hoping < max(patience(c), patienceCalls*c.Usual)
	s.hope(c.Now)
}

func (s *schedule) hope(now time.Duration) {
	if !s.hasHope {
		s.hoping, s.cost, s.hasHope = now, s.lost, true
	}
}

func (s *schedule) failed(r *Result, admitted time.Duration) {
	s.lost++
	s.failTook = r.Now - r.Began
	s.hasHope = s.hasHope && admitted != s.hoping
}

// withhold decides on a call that is not a probe.
func (s *schedule) withhold(c *Call) Decision {
	untilDue := max(s.probed+s.gap(c.Settings)-c.Now, time.Millisecond)
	patient := c.Retryable && c.Now-s.since < blip
	if s.hasHope && (patient || !s.affordsRefusal()) {
		if c.Now-s.hoping < patience(c) && s.mayWait(c) {
			return Decision{Wait, patience(c) / polls}
		}
		// Failures were quick, and answers are slow: the probe is being served.
		out := c.Now - s.hoping
		if out > leastPatience+patienceCalls*s.failTook && out < patienceCalls*c.Usual {
			return Decision{Action: Pass}
		}
	}
	if patient && c.Waited == 0 && untilDue <= min(blipWait, c.MayWait) {
		return Decision{Wait, untilDue}
	}
	// A loop that calls again at once would spend all its work on instant
	// refusals, so its calls take as long as failures did.
	pace := min(s.failTook, leastPatience, c.MayWait)
	if c.Waited == 0 && s.refused > 0 && c.Now-s.refusedAt < min(s.spacing, pace)/4 {
		return Decision{Wait, pace}
	}
	s.refuse(c.Now)
	return Decision{Refuse, untilDue}
}

// affordsRefusal reports whether the way back is still within its share.
func (s *schedule) affordsRefusal() bool { return s.lost-s.cost < s.cost/returnShare }

func (s *schedule) refuse(now time.Duration) {
	s.lost, s.refused, s.refusedAt = s.lost+1, s.refused+1, now
}

// mayWait reports whether a call can wait once more, and expects it back if so.
func (s *schedule) mayWait(c *Call) bool {
	poll := patience(c) / polls
	if c.Waited >= patience(c) || poll > c.MayWait {
		return false
	}
	s.awaitedUntil = max(s.awaitedUntil, c.Now+poll)
	return true
}

func patience(c *Call) time.Duration {
	return min(leastPatience+patienceCalls*cmp.Or(c.Usual, unknownUsual), mostPatience)
}
