package shed

import (
	"math"
	"time"
)

// slack is the least queueing, in seconds, that the limiter aims for.
const slack = 0.0035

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
	// base and spread are the mean and deviation of time in the handler with no
	// queue. Only a probe sets them, so queueing is never learned as normal.
	base, spread float64
	probed       bool
	// lastProbe is the mean that the next probe would confirm.
	lastProbe float64
	// leastWait is the shortest yield since the last probe began. That much goes
	// to other work in the process, and no refusal would save it.
	leastWait float64

	round round
	// lastMean is the mean latency of the round before.
	lastMean float64
	// drained is when draining ended, or must end.
	drained time.Duration
	// stragglers and fresh count the calls ending in this tick that came before
	// the alarm and after it.
	stragglers, fresh int
	// cleared counts all the stragglers that were served.
	cleared int
	// held is the limit to go back to after a probe.
	held float64
	// smooth follows the limit, and peak is its highest since the last probe.
	smooth, peak          float64
	probeBegan, nextProbe time.Duration

	// calm counts the calls since the limiter last asked if it is still needed.
	calm period
}

// A tally counts the calls offered since some time.
type tally struct {
	since            time.Duration
	offered, refused int
}

// A period is long enough to compare demand with capacity.
type period struct {
	tally
	ended int
	// busy sums the latencies of the calls that ended.
	busy float64
}

// A round measures one limit.
type round struct {
	tally
	ended, failed, aged int
	// These sum the time in handlers, its square, and the time spent yielding.
	own, squares, waited float64
}

func (r *round) latency() float64 { return (r.own + r.waited) / float64(max(r.ended, 1)) }

func (r *round) handler() (mean, deviation float64) {
	n := float64(max(r.ended, 1))
	mean = r.own / n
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
		drained:  now + 4*(a.backlog+a.delay),
		lastMean: a.delay.Seconds(),
		calm:     period{tally: tally{since: now}},
	}
}

func (l *limiter) bound() int { return int(math.Ceil(l.limit)) }

// ceiling is the bound for the priorities that fit within capacity.
func (l *limiter) ceiling() int {
	return 2*int(max(l.limit, l.held)) + fewCalls + int(l.capacity*burst.Seconds())
}

// target is the mean latency to hold. It allows for a queue just long enough to
// bridge the gaps between arrivals and the swings in service time.
func (l *limiter) target() float64 {
	return l.base + 1.5*l.leastWait + max(l.base/4+0.7*l.spread, slack, min(1.5/l.capacity, l.base))
}

// longLived is the age at which a call stops taking up room.
func (l *limiter) longLived() time.Duration {
	age := seconds(max(10*(l.base+l.spread), 4*l.lastMean, 0.2))
	if !l.probed {
		return max(age, 2*(l.alarm.backlog+l.alarm.delay))
	}
	return age
}

func (l *limiter) offer(admitted bool) {
	for _, t := range [...]*tally{&l.round.tally, &l.calm.tally} {
		t.offered++
		if !admitted {
			t.refused++
		}
	}
}

func (l *limiter) straggle(o Outcome) {
	l.stragglers++
	if o != Expired {
		l.cleared++
	}
}

// outpaced reports whether the backlog is clearing faster than the bottleneck
// that the alarm saw could clear it.
func (l *limiter) outpaced(now time.Duration) bool {
	expected := l.capacity * (now - l.round.since).Seconds()
	return !l.alarm.unproven && l.alarm.unread == 0 && float64(l.cleared) > 2*expected+fewCalls/2
}

func (l *limiter) sample(start, now, waited time.Duration, o Outcome) {
	latency := (now - start).Seconds()
	l.fresh++
	// A quick failure may never have reached the bottleneck.
	reached := o == Served || 2*latency >= l.base
	if reached {
		l.calm.ended++
		l.calm.busy += latency
	}
	switch {
	case l.phase == draining:
		l.round.ended++
	case start < l.drained || now < l.round.since:
		// It met the queue of an earlier limit.
	case reached:
		l.round.ended++
		if o >= Failed {
			l.round.failed++
		}
		own := latency - waited.Seconds()
		l.round.own += own
		l.round.squares += own * own
		l.round.waited += waited.Seconds()
		l.leastWait = min(l.leastWait, waited.Seconds())
	}
}

func (l *limiter) advance(now time.Duration, inFlight int) verdict {
	if l.demandFell(now) && (l.phase != draining || inFlight <= l.bound()) {
		return recovered
	}
	if l.phase == draining {
		if l.outpaced(now) {
			return recovered
		}
		l.drain(now, inFlight)
		return overloaded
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
	}
	l.lastMean = l.round.latency()
	if l.phase == probing {
		return l.endProbe(now)
	}
	l.hold(now)
	return overloaded
}

func (l *limiter) drain(now time.Duration, inFlight int) {
	empty := l.round.ended >= l.bound() && l.fresh > 4*l.stragglers && inFlight <= l.bound()
	l.stragglers, l.fresh = 0, 0
	if empty || now >= l.drained {
		l.drained, l.probeBegan = now, now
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
	l.calm = period{tally: tally{since: now}}
	// Few answers mean little capacity only if the gate stayed full.
	settled, inFlight := l.phase == holding && c.since > l.drained, c.busy/elapsed
	if rate := float64(c.ended) / elapsed; rate > l.capacity || settled && inFlight >= 0.75*l.limit {
		l.capacity = max((rate+l.capacity)/2, 0.9*rate, 1)
	}
	idle := settled && c.ended >= fewCalls/4 && inFlight < 0.6
	return idle || 50*c.refused <= c.offered || float64(c.offered) < 0.9*l.capacity*elapsed
}

// begin starts a round, which measures nothing until the limit has settled.
func (l *limiter) begin(now time.Duration, p phase, limit, settle float64) {
	l.phase, l.limit = p, max(limit, 1)
	l.round = round{tally: tally{since: now + seconds(settle)}}
	if p == probing {
		l.leastWait = 1
	}
}

// roundOver reports whether the round knows its mean latency to about a tenth.
func (l *limiter) roundOver(now time.Duration) bool {
	mean := l.round.latency()
	_, deviation := l.round.handler()
	elapsed := (now - l.round.since).Seconds()
	if l.round.ended < 4 || elapsed < max(0.05, mean) {
		return false
	}
	variation := max(deviation, l.spread) / max(mean, slack)
	return float64(l.round.ended) >= 100*variation*variation || elapsed >= max(1, 10*mean)
}

func (l *limiter) endProbe(now time.Duration) verdict {
	mean, deviation := l.round.handler()
	// By Little's law, what a gate that stays full lets through.
	rate := float64(l.bound()) / max(l.lastMean, worthRefusing.Seconds())
	noQuicker := mean > max(0.75*l.alarm.delay.Seconds(), 1.25*l.alarm.usual.Seconds())
	noBetter := l.alarm.failing > 0 && float64(l.round.failed) > l.alarm.failing/2*float64(l.round.ended)
	if !l.probed && l.alarm.unproven && (noQuicker || noBetter) {
		return mistaken
	}
	confirmed := math.Abs(mean-l.lastProbe) < 0.15*l.lastProbe
	l.lastProbe = mean
	if l.limit > 1 && !confirmed && rate >= 0.65*l.capacity {
		// There may still be a queue. If so, fewer calls will be quicker yet.
		if l.alarm.unproven {
			// Few calls were being served, so the alarm knew no capacity.
			l.capacity = max(l.capacity, float64(l.round.ended)/(now-l.round.since).Seconds())
		}
		l.begin(now, probing, math.Floor(0.6*l.limit), 1.5*l.lastMean)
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
	mean := l.lastMean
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
	own, _ := l.round.handler()
	if now >= l.nextProbe || limit < 0.75*l.peak-1 || own < 0.6*l.base {
		l.held, l.probeBegan, l.lastProbe = limit, now, l.base
		l.begin(now, probing, math.Floor(0.8*limit*(l.base+l.leastWait)/l.target()), 1.5*mean)
		return
	}
	l.begin(now, holding, limit, mean)
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
