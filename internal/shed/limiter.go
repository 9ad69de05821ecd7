package shed

import (
	"math"
	"time"
)

// slack is the least queueing, in seconds, that the limiter aims for.
const slack = 0.003

type phase int

const (
	// draining waits for the backlog that raised the alarm to clear.
	draining phase = iota
	// probing keeps the bottleneck partly idle, to see latency with no queue.
	probing
	// holding steers the limit to keep latency a little above that.
	holding
)

type verdict int

const (
	overloaded verdict = iota
	// recovered means that demand has fallen below capacity.
	recovered
	// mistaken means that fewer calls were no quicker, so there was no queue.
	mistaken
)

// A limiter looks for the fewest calls in flight that keep the bottleneck busy.
// It works in rounds, each with one limit. Latencies are in seconds.
type limiter struct {
	alarm alarm
	phase phase
	limit float64
	// capacity is the calls that end each second while demand exceeds it.
	capacity float64
	// base and spread are the mean and deviation of latency with no queue. Only
	// a probe sets them, so queueing is never learned as normal.
	base, spread float64
	probed       bool

	round round
	// drained is when draining ended, or must end.
	drained time.Duration
	// stragglers and fresh count the calls ending in this tick that came before
	// the alarm and after it.
	stragglers, fresh int
	// held is the limit to go back to after a probe.
	held float64
	// smooth follows the limit, and peak is its highest since the last probe.
	smooth, peak          float64
	probeBegan, nextProbe time.Duration

	// calm counts the calls since the limiter last asked if it is still needed.
	calm tally
}

// A tally counts the calls offered since some time.
type tally struct {
	since            time.Duration
	offered, refused int
}

// A round measures one limit.
type round struct {
	tally
	ended, aged  int
	sum, squares float64
}

func (r *round) latency() (mean, deviation float64) {
	n := float64(max(r.ended, 1))
	mean = r.sum / n
	return mean, math.Sqrt(max(r.squares/n-mean*mean, 0))
}

func newLimiter(now time.Duration, a alarm) limiter {
	limit := max(math.Floor(0.75*a.capacity*a.usual.Seconds()), 2)
	return limiter{
		alarm:    a,
		limit:    limit,
		held:     limit,
		capacity: max(a.capacity, 1),
		base:     max(a.usual, worthRefusing).Seconds(),
		round:    round{tally: tally{since: now}},
		drained:  now + 2*(a.backlog+a.delay),
	}
}

func (l *limiter) bound() int { return int(math.Ceil(l.limit)) }

// ceiling is the bound for the priorities that fit within capacity.
func (l *limiter) ceiling() int {
	if l.phase == draining {
		return l.bound() + fewCalls + int(l.capacity*burst.Seconds())
	}
	return 4*int(max(l.limit, l.held)) + fewCalls
}

// target is the mean latency to hold. It allows for a queue just long enough to
// bridge the gaps between arrivals and the swings in service time.
func (l *limiter) target() float64 {
	return l.base + max(l.base/4+0.7*l.spread, slack, min(1.5/l.capacity, l.base))
}

// longLived is the age at which a call stops taking up room.
func (l *limiter) longLived() time.Duration {
	age := seconds(max(10*l.target(), 0.2))
	if !l.probed {
		return max(age, 2*(l.alarm.backlog+l.alarm.delay))
	}
	return age
}

func (l *limiter) offer(admitted bool) {
	for _, t := range [...]*tally{&l.round.tally, &l.calm} {
		t.offered++
		if !admitted {
			t.refused++
		}
	}
}

func (l *limiter) sample(start, now time.Duration, served bool) {
	latency := (now - start).Seconds()
	l.fresh++
	switch {
	case l.phase == draining:
		l.round.ended++
	case start < l.drained || now < l.round.since:
		// It met the queue of an earlier limit.
	case served || latency >= l.base:
		// A quick failure may never have reached the bottleneck.
		l.round.ended++
		l.round.sum += latency
		l.round.squares += latency * latency
	}
}

func (l *limiter) advance(now time.Duration) verdict {
	if l.phase == draining {
		l.drain(now)
		return overloaded
	}
	if l.demandFell(now) {
		return recovered
	}
	if now < l.round.since {
		l.round.offered, l.round.refused = 0, 0
	}
	switch {
	case l.round.aged > max(l.round.ended, 2*l.bound()):
		// Most calls outlive the measure of them: the service has changed, and
		// the detector has to judge it afresh.
		return recovered
	case !l.roundOver(now):
		return overloaded
	case l.phase == probing:
		return l.endProbe(now)
	}
	l.hold(now)
	return overloaded
}

func (l *limiter) drain(now time.Duration) {
	cleared := l.round.ended >= l.bound() && l.fresh > 4*l.stragglers
	l.stragglers, l.fresh = 0, 0
	if cleared || now >= l.drained {
		l.drained, l.probeBegan, l.calm = now, now, tally{since: now}
		l.begin(now, probing, l.limit, l.base)
	}
}

// demandFell compares demand with capacity, and does not wait for refusals to
// stop: a limit this tight would go on refusing the bursts of a lighter load.
func (l *limiter) demandFell(now time.Duration) bool {
	c := l.calm
	elapsed := (now - c.since).Seconds()
	if elapsed < max(0.5, 2*l.base, min(fewCalls/l.capacity, 4)) {
		return false
	}
	l.calm = tally{since: now}
	return 50*c.refused <= c.offered || float64(c.offered) < 0.9*l.capacity*elapsed
}

// begin starts a round, which measures nothing until the limit has settled.
func (l *limiter) begin(now time.Duration, p phase, limit, settle float64) {
	l.phase, l.limit = p, max(limit, 1)
	l.round = round{tally: tally{since: now + seconds(settle)}}
}

// roundOver reports whether the round knows its mean latency to about a tenth.
func (l *limiter) roundOver(now time.Duration) bool {
	mean, deviation := l.round.latency()
	elapsed := (now - l.round.since).Seconds()
	if l.round.ended < 4 || elapsed < max(0.05, mean) {
		return false
	}
	variation := max(deviation, l.spread) / max(mean, slack)
	return float64(l.round.ended) >= 100*variation*variation || elapsed >= max(1, 10*mean)
}

func (l *limiter) endProbe(now time.Duration) verdict {
	mean, deviation := l.round.latency()
	rate := float64(l.round.ended) / (now - l.round.since).Seconds()
	if !l.probed && mean > 0.75*l.alarm.delay.Seconds() && mean > 1.5*l.alarm.usual.Seconds() {
		return mistaken
	}
	if l.limit > 1 && rate >= 0.9*l.capacity && (!l.probed || mean < 0.9*l.base) {
		// The bottleneck is still busy, so there may still be a queue.
		l.capacity = max(l.capacity, rate)
		l.begin(now, probing, math.Floor(0.6*l.limit), 1.5*mean)
		return overloaded
	}
	doubt := 0.1*l.base + 2*max(deviation, l.spread)/math.Sqrt(float64(l.round.ended))
	if l.probed && math.Abs(mean-l.base) <= doubt {
		l.base += (mean - l.base) / 2
		l.spread += (deviation - l.spread) / 2
	} else {
		l.base, l.spread, l.probed = max(mean, worthRefusing.Seconds()), deviation, true
		l.held = max(l.capacity*l.target(), l.limit+1)
	}
	l.smooth, l.peak = l.held, l.held
	// Probes idle a quarter of the bottleneck, so this spacing costs under 1%.
	l.nextProbe = now + max(3*time.Second, 30*(now-l.probeBegan))
	l.begin(now, holding, l.held, l.target())
	return overloaded
}

func (l *limiter) hold(now time.Duration) {
	mean, _ := l.round.latency()
	rate := float64(l.round.ended) / (now - l.round.since).Seconds()
	if rate > l.capacity || float64(l.round.offered) > l.capacity*(now-l.round.since).Seconds() {
		l.capacity += (rate - l.capacity) / 4
	}

	step := math.Sqrt(l.target() / max(mean, slack/2))
	switch {
	case step > 1 && l.round.refused == 0:
		step = 1
	case mean < l.base+(l.target()-l.base)/8:
		// Calls were refused and none queued: the limit may be far too low.
		step = 1.5
	}
	limit := max(l.limit*min(max(step, 0.7), 1.5), 2)
	l.smooth += (limit - l.smooth) / 8
	l.peak = max(l.peak, l.smooth)

	// A limit that keeps falling may be chasing a latency that no longer exists.
	if now >= l.nextProbe || limit < 0.75*l.peak-1 {
		l.held, l.probeBegan = limit, now
		l.begin(now, probing, math.Floor(0.8*limit*l.base/l.target()), 1.5*mean)
		return
	}
	l.begin(now, holding, limit, mean)
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
