package concurrency

import (
	"math"
	"time"

	"github.com/spillway/spillway/internal/stats"
)

const (
	// An open gate's limit is headroom times the peak in flight, which is taken once
	// a period and fades over peakMemory.
	headroom   = 1.4
	period     = time.Second
	peakMemory = 30 * time.Second
	// quietFor is the time with no standing queue after which a gate opens.
	quietFor = time.Second

	// A surge is surgeFactor times the usual rate, over surgeMemory or five calls. A new
	// route counts as having been idle for idleBefore.
	surgeFactor = 1.3
	surgeMemory = 100 * time.Millisecond
	idleBefore  = 200 * time.Millisecond
	// steadyRises is how often latency must rise with no surge to look like a queue.
	// Work that has become slower levels off before that.
	steadyRises = 3

	// A probe aims at probeLoad of capacity. Under idleLoad there is no queue, and
	// under surelyIdle there is none however rough the measure.
	probeLoad  = 0.75
	idleLoad   = 0.87
	surelyIdle = 0.6
	// A probe is quicker at quickerFactor times the latency before it.
	quickerFactor = 0.85
	// A probe that is no quicker goes lower, until it has taken briefProbe.
	briefProbe = 2 * doubtFor
	// Probes are at least probeEvery apart, and probeSpacing times their length.
	// After those that are in vain, the spacing grows to maxVain.
	probeEvery   = 3 * time.Second
	probeSpacing = 30
	maxVain      = 15
	// Other clients may take clientsLag times as long again to drain their calls.
	clientsLag = 2
	// outgrown is how far a limit may grow with no queue before the knee is forgotten.
	outgrown = 2.2
	// fastGrowth is how much a limit grows in the time of a call, while that is safe.
	fastGrowth = 2

	// Queueing is 0 at the base latency, and 1 at the target. A limit shows a queue
	// from someQueueing, and none under noQueueing.
	noQueueing, someQueueing = 0.15, 0.4
	// A round scales a held limit by leastStep to mostStep. With no queue, it goes
	// to at least pastKnee times the knee.
	leastStep, mostStep, pastKnee = 0.7, 1.5, 1.15
	// A limit or a latency that falls to staleFactor of what it was calls for a probe.
	staleFactor = 0.6
)

type phase uint8

const (
	// open keeps the limit above the recent peak, and raises it while calls wait.
	open phase = iota
	// probing lowers it until fewer calls are no quicker. That latency is the base.
	// Nothing else sets it, so a long overload is never learned as normal.
	probing
	// confirming raises it again. If latency rises again, there is a knee.
	confirming
	// holding steers it to keep latency a little above the base.
	holding
)

// control is the state of a gate's search for its limit. Latencies are in seconds.
type control struct {
	phase phase
	limit float64
	// atKnee is set from the first holding until the gate opens.
	atKnee bool
	// stoodAt is when the queue last stood.
	stoodAt time.Duration

	// high is the fading peak of calls in flight.
	high, lastPeak float64
	periodEnd      time.Duration
	// surge and usualCalls are fading counts of arrivals, the latter over usualTime.
	surge, usualCalls, usualTime float64
	surgedAt                     time.Duration

	round round
	ages  ages
	// base and spread are the mean and deviation of latency with no queue, last is
	// the mean of the last round, and capacity is the most calls a second.
	base, spread, last, capacity float64
	// unit is the usual latency of the route that they are measured for.
	unit float64
	// knee is the last limit that showed a queue, and top the highest since a probe.
	knee, top float64
	// crowded is the calls in flight whose latency began the search.
	crowded float64
	// fell is set once a probe's lower limit has been quicker, and helpless if it could
	// not bring latency back to what it was while another gate held calls back.
	fell, helpless bool
	// rough marks a base that rests on too few calls. mayRise marks a probe that may
	// find a higher one, which on the calling side may be other callers' queue.
	rough, mayRise bool
	// vain is how many times its length to wait after a probe that finds no queue.
	vain time.Duration
	// excess is the fading greatest of its routes'.
	excess                       float64
	probedAt, nextProbe, drained time.Duration
}

func (g *gate) followDemand(arrived float64, elapsed, now time.Duration) {
	memory := max(surgeMemory, seconds(5*g.owner.usual.mean))
	g.surge = (g.surge + arrived) * stats.Decay(elapsed, memory)
	if expected := g.usualRate() * memory.Seconds(); g.surge > surgeFactor*expected+2.5*math.Sqrt(expected) {
		g.surgedAt = now
	}
	if !g.refusing {
		keep := stats.Decay(elapsed, usualMemory)
		g.usualCalls = (g.usualCalls + arrived) * keep
		g.usualTime = g.usualTime*keep + (1-keep)*usualMemory.Seconds()
	}
}

func (g *gate) usualRate() float64 { return g.usualCalls / g.usualTime }

// surged reports whether there has been a surge at about some time, or since.
func (g *gate) surged(since time.Duration) bool { return g.surgedAt > max(since-surgeMemory, 0) }

// advance does what depends on time alone.
func (g *gate) advance(now time.Duration) {
	if g.queue.len == 0 {
		g.queue.emptyAt = now
	}
	stands := now-g.queue.emptyAt >= doubtFor
	if g.phase == open {
		g.followPeak(now)
		if w := g.queue.oldest; w != nil && now-w.since >= doubtFor && (w.route.run.score < promptScore || now-w.since >= 2*doubtFor) {
			g.letThrough()
		}
		return
	}
	g.ages.advance(g.inFlight(), g.longLived(now), now)
	if stands || g.refusing || g.occupied() > int(g.bound.Load()) {
		g.stoodAt = now
	}
	if g.queue.len == 0 && now-g.stoodAt > max(quietFor, seconds(4*g.base)) {
		g.high, g.lastPeak, g.periodEnd, g.nextProbe = g.limit, 0, now+period, now
		g.peak.Store(0)
		g.reopen(now)
		return
	}
	if g.phase == confirming && now-g.round.opened > max(quietFor, seconds(20*g.base)) && g.round.opened > 0 {
		g.reopen(now)
	}
	g.endRound(now)
}

// followPeak keeps headroom over a peak that has had time to show in latency.
func (g *gate) followPeak(now time.Duration) {
	if now < g.periodEnd {
		return
	}
	g.high *= stats.Decay(now-g.periodEnd+period, peakMemory)
	if g.owner.rises == 0 {
		g.high = max(g.high, g.lastPeak)
	}
	g.lastPeak, g.periodEnd = float64(g.peak.Swap(int64(g.inFlight()))), now+period
	g.setLimit(max(headroom*g.high, min(headroom*g.lastPeak, g.limit), g.limiter.floor()))
}

func (g *gate) letThrough() { g.setLimit(max(g.limit, headroom*float64(g.inFlight()+g.queue.len))) }

// reopen ends the search: the overload is over, or there was none.
func (g *gate) reopen(now time.Duration) {
	g.phase, g.ages, g.atKnee, g.helpless = open, ages{}, false, false
	g.refusing, g.streak, g.refused, g.offered = false, 0, 0, 0
	g.owner.restart(g.owner.usual.slowAfter(), now)
	g.setLimit(max(headroom*g.limit, g.limiter.floor()))
	if g.queue.len > 0 {
		g.letThrough()
	}
}

// measure takes in a call that has ended, and is of some account.
func (g *gate) measure(p *Permit, took float64, now time.Duration, o Outcome) {
	r := p.route
	// Long polls are in flight and never end, and cache hits the other way round.
	ahead := float64(min(int64(p.level), g.ended.Load()-p.before))
	found := r.observe(p, took, ahead, now, o)
	if o == Served && found != unclear && !g.stall.on && (g.phase == open || r.usual.calls == 0) {
		r.learn(took, now)
	}
	switch {
	case g.phase == probing || g.phase == holding:
		r.run = run{}
		if g.atKnee {
			r.heldCalls++
			r.excess += (took - r.usual.mean - r.excess) / float64(min(r.heldCalls, 4*sparedCalls))
			if r.heldCalls >= recentCalls {
				g.excess = max(g.excess*(1-1.0/sparedCalls), r.excess-r.usual.spread()/2)
			}
		}
	case found == risen && g.phase == open:
		g.suspect(r, now)
	case found == risen:
		g.confirm(r, now)
	case found == prompt && g.queue.len > 0 && g.growth()*float64(p.level) >= g.limit:
		g.setLimit(g.limit + min(g.size(r), 1))
	}
}

// growth is how far prompt calls raise the limit in the time of one, as in TCP's
// slow start. It is quicker while the limit is far below any that has shown a queue.
func (g *gate) growth() float64 {
	if g.phase == confirming && fastGrowth*g.limit < g.crowded {
		return fastGrowth
	}
	return 1 / probeLoad
}

// suspect decides what a rise in latency means. It may be a queue or slower work,
// and a probe holds calls up, so that takes a second sign: a surge of calls, or
// further rises.
func (g *gate) suspect(r *Route, now time.Duration) {
	slow := r.run
	took, ahead := slow.took/slow.calls, slow.ahead/slow.calls
	if max(float64(g.inFlight()), ahead) < crowd || now < g.nextProbe {
		r.run = run{}
		if r.rises == 0 {
			r.rises, r.since = 1, now
		}
		return
	}
	r.rises++
	if slow.lost == slow.calls || took > verySlow*r.usual.typical() {
		r.rises++
	}
	r.restart(max(riseFactor*took, r.bar), now)
	// A probe of slow calls is a long wait, too long for a latency that may only be settling.
	settling := r.settling() && r.recent < r.live.slowAfter() && seconds(took) > doubtFor
	if g.stall.on || r.rises < steadyRises && (settling || !g.surged(now-seconds(2*took))) {
		return
	}
	g.beginSearch(r, took, ahead/took, now)
	g.crowded = ahead
	g.drained = now + seconds(1.3*float64(g.inFlight())/g.capacity)
	limit := ahead * probeLoad * min(r.usual.typical()/took, probeLoad)
	if 2*slow.lost > slow.calls {
		// Deadlines hide how long the queue is, and how few calls it serves.
		g.capacity, limit = 1, min(max(limit, ahead/10), ahead/4)
	}
	g.beginRound(probing, math.Floor(limit), now)
}

// beginSearch starts from a latency and a throughput that may be a queue's.
func (g *gate) beginSearch(r *Route, latency, rate float64, now time.Duration) {
	r.live, r.rises = r.usual, 0
	g.owner, g.base, g.spread, g.last, g.capacity = r, r.usual.mean, r.usual.spread(), latency, rate
	g.unit = g.base
	g.fell, g.mayRise, g.probedAt, g.stoodAt = false, true, now, now
}

func (g *gate) beginRound(p phase, limit float64, now time.Duration) {
	g.phase = p
	g.setLimit(limit)
	g.round = round{number: g.round.number + 1, full: g.queue.len > 0, most: math.Inf(1)}
	if !g.atKnee {
		// Calls may be waiting for nothing.
		g.round.most = max(2*roundCalls, 2*g.limit)
	}
}

// target is the mean latency to hold. It allows for a queue just long enough to
// bridge the swings in service time.
func (g *gate) target() float64 {
	return g.base + max(g.base/5+g.spread/2, noise, min(1/g.capacity, g.base))
}

// longLived is the age at which a call stops taking up room. Long polls and slow
// uploads give no other sign.
func (g *gate) longLived(now time.Duration) time.Duration {
	age := seconds(max(6*(g.base+g.spread), 2*g.last, 0.1))
	if now < g.drained {
		return max(age, g.drained-g.probedAt)
	}
	return age
}

func (g *gate) endRound(now time.Duration) {
	if g.phase != probing && g.phase != holding {
		return
	}
	mean, deviation, over := g.round.result(g.base, g.spread, g.longLived(now), now)
	switch {
	case !over:
	case g.phase == holding:
		g.hold(mean, now)
	case !g.atKnee && mean > slowFactor*g.base && g.round.opened < g.othersDrained():
		g.beginRound(probing, g.limit, now)
	default:
		g.judgeProbe(mean, deviation, now)
	}
}

// othersDrained is when a probe stops meeting the calls that others had in flight:
// the routes that joined the gate, or in a surge a dependency's other clients.
func (g *gate) othersDrained() time.Duration {
	switch {
	case g.routes > 1:
		return g.drained
	case !g.limiter.serving() && g.surged(g.probedAt):
		return g.drained + clientsLag*(g.drained-g.probedAt)
	}
	return 0
}

// rate is the calls a second that a full gate lets through, by Little's law.
func (g *gate) rate(latency float64) float64 { return float64(g.bound.Load()) / latency }

func (g *gate) judgeProbe(mean, deviation float64, now time.Duration) {
	quicker := mean < quickerFactor*g.last && 2*g.round.lost <= g.round.ended
	doubt := precision*g.base + 2*mean*g.round.uncertainty(mean, max(deviation, g.spread)) + noise/4
	g.last, g.fell = mean, g.fell || quicker
	switch {
	case g.limit >= 2 && quicker && g.mayQueue(mean, deviation):
		if !g.atKnee {
			g.capacity = g.rate(mean)
		}
		g.beginRound(probing, math.Floor(g.limit*min(max(probeLoad*g.base/mean, 0.25), 0.5)), now)
	case !g.helpless && mean > g.base+doubt && g.limiter.serving() && g.limiter.leader(g, now) != nil:
		g.helpless = true
		g.beginRound(probing, g.limit, now)
	case !g.atKnee && !g.fell && g.limit >= 2 && g.limiter.serving() && now-g.probedAt < briefProbe:
		// Other routes may fill what this limit has freed, and a lower one costs little yet.
		g.beginRound(probing, math.Floor(g.limit/2), now)
	case !g.atKnee && (!g.fell || 2*g.round.lost > g.round.ended):
		// The work has become slower. A doubt that keeps returning waits ever longer.
		g.nextProbe, g.surgedAt = now+g.vain*(now-g.probedAt), now
		g.vain = min(2*g.vain+1, maxVain)
		if g.round.lost == 0 {
			g.rebase(mean, deviation, now)
		}
		g.reopen(now)
	default:
		g.endProbe(mean, deviation, doubt, now)
	}
}

// mayQueue reports whether a probe's calls may still have queued, so that fewer
// would be quicker yet.
func (g *gate) mayQueue(mean, deviation float64) bool {
	idle := max(idleLoad-3*g.round.uncertainty(mean, deviation), surelyIdle)
	switch {
	case g.atKnee:
	case g.owner.usual.calls < knownCalls: // The base may have been learned behind a queue.
		idle = surelyIdle
	case mean < (1+precision)*g.base:
		return false
	}
	return g.rate(mean) > idle*g.capacity
}

func (g *gate) rebase(mean, deviation float64, now time.Duration) {
	g.base, g.spread = mean, deviation
	if g.routes == 1 && g.owner.gate.Load() == g {
		g.owner.adopt(mean, deviation, now)
		g.unit = mean
	}
}

func (g *gate) endProbe(mean, deviation, doubt float64, now time.Duration) {
	if !g.fell && g.mayRise && mean > max(g.target(), g.base+doubt) {
		// What was taken for a queue is there with none, so the knee must be shown again.
		g.atKnee = false
	}
	switch {
	case !g.atKnee || mean < g.base-doubt || g.mayRise && mean > g.base+doubt:
		g.rebase(mean, deviation, now)
	case mean < g.base || g.mayRise:
		g.base, g.spread = (mean+g.base)/2, (deviation+g.spread)/2
	}
	g.helpless, g.rough = false, !g.atKnee && g.spread > g.base/2
	// Past the knee, latency is in proportion to the limit.
	limit := max(g.limit+1, min(g.capacity*g.base, g.limit*outgrown))
	if g.atKnee {
		g.beginHold(limit*g.target()/g.base, now)
	} else {
		g.beginConfirming(limit, now)
	}
}

func (g *gate) beginConfirming(limit float64, now time.Duration) {
	g.atKnee, g.refusing, g.streak = false, false, 0
	g.beginRound(confirming, limit, now)
	g.owner.restart(g.owner.usual.slowAfter(), now)
}

// confirm takes a route whose latency has risen with the limit.
func (g *gate) confirm(r *Route, now time.Duration) {
	latency := max(g.base+r.run.took/r.run.calls-r.usual.typical(), slowFactor*g.base)
	reached := min(r.run.level/r.run.calls, g.limit)
	g.atKnee, g.vain, g.excess, g.capacity = true, 0, 0, reached/latency
	g.beginHold(min(g.capacity*g.target(), reached), now)
}

func (g *gate) beginHold(limit float64, now time.Duration) {
	g.nextProbe = now + max(probeEvery, probeSpacing*min(now-g.probedAt, seconds(5*g.base)))
	g.knee = max(limit, 2)
	g.top = g.knee
	g.beginRound(holding, g.knee, now)
}

func (g *gate) hold(mean float64, now time.Duration) {
	target := g.target()
	queueing := (mean - g.base) / (target - g.base)
	step := min(max(math.Sqrt(target/mean), leastStep), mostStep)
	g.last = mean
	switch {
	case queueing >= someQueueing:
		g.knee = g.limit
	case g.round.full && g.limit > outgrown*g.knee:
		g.beginConfirming(g.limit, now)
		return
	case queueing < noQueueing:
		step = max(step, min(pastKnee*g.limit/g.knee, mostStep))
	}
	if !g.round.slack {
		g.capacity += (g.rate(mean) - g.capacity) / 4
	}
	if !g.round.full {
		step = min(step, 1)
	}
	limit := max(g.limit*step, 2)
	g.top = max(g.top, min(limit, g.knee))

	// A limit that keeps falling may be chasing a latency that no longer exists.
	squeezed := limit < staleFactor*g.top-1 || limit == 2 && queueing > 2 || g.rough && queueing > 1
	if squeezed || now >= g.nextProbe && g.round.full || mean < staleFactor*g.base {
		g.probedAt, g.fell, g.mayRise = now, false, squeezed || g.limiter.serving()
		g.beginRound(probing, math.Floor(probeLoad*min(g.capacity*g.base, g.limit)), now)
		return
	}
	g.beginRound(holding, limit, now)
}
