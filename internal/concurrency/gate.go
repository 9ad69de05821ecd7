package concurrency

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/internal/stats"
)

const (
	// doubtFor is the wait after which calls are let through, if nothing yet shows
	// a queue behind the gate.
	doubtFor = 80 * time.Millisecond
	// patience is the longest wait, unless calls take over a tenth of it.
	patience = 5 * time.Second
	// maxWaiting bounds the queue.
	maxWaiting = 1 << 15
	// lostInARow is how many times running the oldest call must wait in vain to
	// show that the queue has stood for longer than callers wait.
	lostInARow = 4
	// A growing queue serves its newest once it has deepQueue of work and deepCalls.
	deepQueue = 90 * time.Millisecond
	deepCalls = 24
	// With no surge to explain it, it must be steadyDepth times as deep.
	steadyDepth = 4
	// While refusals are prompt, a lane may queue plenty times what can be served.
	plenty = 2
	// A tick refuses as many waiting calls as have arrived, and extraRefusals.
	extraRefusals = 24

	// Refusals stop being prompt when demand is under capacity by easedSigmas of
	// chance, over easedFor or more, or when under easedShare of calls are refused.
	easedSigmas = 2
	easedFor    = 500 * time.Millisecond
	easedShare  = 0.01
	shareMemory = time.Second
)

// A gate holds the calls in flight to a limit, and queues the rest.
type gate struct {
	// A healthy call touches only these.
	started, ended atomic.Int64
	bound, peak    atomic.Int64
	// shut sends calls to the lock.
	shut    atomic.Bool
	limiter *Limiter

	// The rest is under the Limiter's lock. owner is the route whose latency the
	// gate goes by, of the routes that use it.
	owner  *Route
	routes int

	control
	queue queue
	stall stall
	trial trial

	tickedAt time.Duration
	timing   bool
	// unstarted counts the calls that arrived and are not in started.
	unstarted, counted int64

	// refusing is set while refusals are prompt.
	refusing bool
	streak   int
	// refusals is how many more waiting calls this tick may refuse.
	refusals int
	// refused and offered fade together. window counts calls since windowAt.
	refused, offered float64
	window           float64
	windowAt         time.Duration
}

func (l *Limiter) newGate(r *Route, now time.Duration) *gate {
	g := &gate{limiter: l, owner: r, routes: 1, tickedAt: now}
	g.usualTime, g.periodEnd = idleBefore.Seconds(), now+period
	g.setLimit(l.floor())
	return g
}

func (g *gate) inFlight() int { return int(g.started.Load() - g.ended.Load()) }

// occupied leaves out the long-lived calls.
func (g *gate) occupied() int { return g.inFlight() - g.ages.aged.left }

func (g *gate) hasRoom() bool { return g.occupied() < int(g.bound.Load()) }

func (g *gate) setLimit(limit float64) {
	g.limit = max(limit, 1)
	g.bound.Store(int64(math.Round(g.limit)))
}

// publish tells calls whether they need the lock.
func (g *gate) publish() {
	shut := g.queue.len > 0 || g.phase != open || g.stall.on
	switch l := g.limiter; {
	case g.shut.Swap(shut) == shut:
	case !shut:
		delete(l.busy, g)
		g.queue = queue{}
	case l.busy == nil:
		l.busy = map[*gate]struct{}{g: {}}
	default:
		l.busy[g] = struct{}{}
	}
}

func (g *gate) enter(p *Permit, r *Route, c Call, now time.Duration, notify func()) (Verdict, *waiter) {
	c.Priority = min(max(c.Priority, 0), Priorities-1)
	// Calls that take no lock can fill the room, so it is read once: a waiter needs a lane.
	free := g.queue.len == 0 && g.hasRoom()
	var ln *lane
	if g.shut.Load() || !free {
		ln = g.queue.arrive(r, c)
	}
	verdict := queued
	g.trial.pooled = c.Pooled
	switch {
	case !g.trial.running && g.stall.refuses(g.inFlight(), c.Pooled, now):
		verdict = Refused
	case g.stall.on, free:
		verdict = Admitted
	case c.Shadow && g.phase != open && r.recent > max(patience.Seconds()/10, 2*r.usual.slowAfter()):
		verdict = Refused
	case c.Shadow, g.queue.len >= maxWaiting && !g.atKnee:
		verdict = Admitted
	case c.Hurried, g.queue.len >= maxWaiting, g.surplus(ln, now):
		verdict = Refused
	}
	switch {
	case verdict == queued:
		w := &waiter{Call: c, route: r, since: now, verdict: queued, notify: notify}
		if notify == nil {
			w.decided = make(chan struct{})
		}
		g.push(w, ln, now)
		g.dispatch(now)
		return queued, w
	case verdict == Admitted || c.Shadow:
		g.admit(p, r, ln, now)
	default:
		g.unstarted++
		g.countRefusal(ln)
	}
	return verdict, nil
}

// surplus counts a call that would wait, and reports whether its lane has just
// queued plenty to choose from. A refusal costs far less CPU with no wait before it.
func (g *gate) surplus(ln *lane, now time.Duration) bool {
	if !g.refusing || ln == nil || g.queue.withinShare(ln) {
		return false
	}
	wait := g.shortWait()
	if now-ln.freshAt > wait {
		ln.fresh, ln.freshAt = 0, now
	}
	ln.fresh++
	return ln.fresh > plenty*(g.capacity*wait.Seconds()*g.unit/ln.cost+1)
}

func (g *gate) push(w *waiter, ln *lane, now time.Duration) {
	if g.queue.len == 0 {
		g.queue.emptyAt = now
	}
	g.queue.push(w, ln)
	w.gate, g.round.full = g, true
	g.unstarted++
	g.queue.trend.arrived(g.queue.len+g.inFlight(), now)
	g.publish()
	g.keepTime(now)
}

// keepTime ticks while calls wait, since none may arrive or end.
func (g *gate) keepTime(now time.Duration) {
	if g.timing || g.queue.len == 0 {
		return
	}
	g.timing = true
	g.limiter.schedule(now, func(now time.Duration) {
		g.timing = false
		g.tick(now)
		g.keepTime(now)
	})
}

func (g *gate) admit(p *Permit, r *Route, ln *lane, now time.Duration) {
	g.started.Add(1)
	*p = Permit{gate: g, route: r, lane: ln, start: now, before: g.ended.Load(), level: int32(g.occupied()), held: 1}
	g.peak.Store(max(g.peak.Load(), int64(g.inFlight())))
	if ln != nil {
		g.queue.serve(ln)
	}
	if g.phase != open {
		p.round = g.round.enrol(now)
	}
}

// dispatch gives what room there is to the calls that are next.
func (g *gate) dispatch(now time.Duration) {
	defer g.publish()
	if g.queue.len == 0 {
		g.round.slack = g.round.slack || g.hasRoom()
		return
	}
	g.queue.order(g.refusing || g.deep(now) && g.queue.trend.growing(g.queue.len+g.inFlight(), now))
	for g.queue.len > 0 && g.hasRoom() {
		if w := g.queue.next(); !g.hopeless(w, now) {
			g.grant(w, now)
		} else if !g.refuse(w, now) {
			return
		}
	}
}

// refuse drops a waiting call, unless this tick has had its share of refusals.
// Thousands at once would take the CPU from the calls that are being served.
func (g *gate) refuse(w *waiter, now time.Duration) bool {
	g.refusals--
	if g.refusals < 0 {
		return false
	}
	g.drop(w, Refused, now)
	return true
}

// deep reports whether the queue is longer than chance makes it under capacity.
func (g *gate) deep(now time.Duration) bool {
	enough := max(g.capacity*deepQueue.Seconds(), g.limit/2, deepCalls)
	if !g.surged(now - probeEvery) {
		enough *= steadyDepth
	}
	return g.phase == open || g.queue.trend.lost >= lostInARow || float64(g.queue.len) > enough
}

func (g *gate) grant(w *waiter, now time.Duration) {
	if w == g.queue.oldest {
		g.streak = 0
	}
	g.unstarted--
	g.queue.trend.served++
	g.admit(&w.permit, w.route, w.lane, now)
	g.queue.remove(w)
	w.decide(Admitted)
}

func (g *gate) drop(w *waiter, v Verdict, now time.Duration) {
	if w == g.queue.oldest && g.atKnee && now-w.since > doubtFor {
		g.streak++
	}
	if g.streak >= lostInARow && !g.refusing {
		g.refusing, g.window, g.windowAt = true, 0, now
	}
	g.countRefusal(w.lane)
	g.queue.trend.lost++
	g.queue.remove(w)
	w.decide(v)
}

func (g *gate) countRefusal(ln *lane) {
	g.refused++
	if ln != nil {
		ln.tenant.refused++
	}
}

func (g *gate) abandon(w *waiter, now time.Duration) {
	g.drop(w, Abandoned, now)
	if g.phase == open {
		// These callers cannot wait for as long as a doubt may last.
		g.letThrough()
	}
	g.dispatch(now)
}

func (g *gate) patience() time.Duration { return max(patience, seconds(10*g.owner.usual.mean)) }

// hopeless reports whether a call should be refused rather than wait any longer.
func (g *gate) hopeless(w *waiter, now time.Duration) bool {
	if !g.atKnee {
		return false
	}
	waited := now - w.since
	return w.Due-now < seconds(min(g.base, w.route.recent)) || waited > g.patience() && g.swamped() ||
		g.refusing && waited > g.shortWait() && !g.queue.withinShare(w.lane)
}

// swamped reports whether the queue is more than a burst that will soon be cleared.
func (g *gate) swamped() bool {
	return float64(g.queue.len) > min(g.capacity*g.patience().Seconds(), steadyDepth*deepCalls)
}

// shortWait is just long enough to keep the bottleneck busy between arrivals,
// which needs less the more of them are refused.
func (g *gate) shortWait() time.Duration {
	return seconds(max(g.base*max(1-1.7*g.refusedShare(), 0.1), 1/g.capacity, noise))
}

func (g *gate) refusedShare() float64 { return min(g.refused/max(g.offered, 1), 1) }

// pressed reports whether a call must be let through for want of a known knee.
func (g *gate) pressed(w *waiter, now time.Duration) bool {
	if g.phase == open {
		slack := w.Due - w.since - seconds(w.route.usual.mean)
		return now+tick-w.since > slack/4
	}
	return !g.atKnee && now-max(w.since, g.drained) > g.patience()
}

func (g *gate) finish(p *Permit, now time.Duration, o Outcome) {
	r, took := p.route, max(now-p.start, 0).Seconds()
	r.samples.Add(1)
	if !g.limiter.serving() {
		g.stall.finish(g, took, now, o)
	}
	// A quick failure may never have reached the bottleneck, and a caller that
	// gives up early says nothing of it.
	if o == Expired {
		g.queue.trend.lost++
	}
	if o != Served && took < r.usual.mean {
		o = Ignored
	}
	if o != Ignored && r.gate.Load() == g {
		r.weigh(now - p.start - p.yielded)
		g.measure(p, took, now, o)
	}
	if p.lane != nil {
		g.queue.charge(p.lane, took-p.lane.cost)
	}
	if g.phase != open {
		g.ages.finish(p.start)
		if p.round == g.round.number {
			g.round.finish(p.start, took, g.size(r), g.base, o)
			g.endRound(now)
		}
	}
	g.dispatch(now)
}

func (g *gate) tick(now time.Duration) {
	elapsed := now - g.tickedAt
	if elapsed < tick/2 {
		return
	}
	g.tickedAt = now
	total := g.started.Load() + g.unstarted
	arrived := float64(total - g.counted)
	g.counted, g.refusals = total, int(arrived)+extraRefusals
	g.followDemand(arrived, elapsed, now)
	if !g.limiter.serving() {
		g.stall.tick(g, arrived, elapsed, now)
		g.trial.tick(g, arrived, now)
	}
	g.advance(now)
	if g.phase == open && g.queue.len == 0 && !g.stall.on {
		g.publish()
		return
	}
	g.ease(arrived, elapsed, now)
	g.queue.fade(now)
	for w := g.queue.oldest; w != nil; {
		next := w.inGate.next
		switch {
		case g.stall.on:
			g.drop(w, Refused, now)
		case g.hopeless(w, now):
			g.refuse(w, now)
		case g.pressed(w, now):
			g.grant(w, now)
		}
		w = next
	}
	g.dispatch(now)
}

// ease ends prompt refusals when the overload is over. It does not wait for them
// to stop, since so short a queue would go on refusing a lighter load's bursts.
func (g *gate) ease(arrived float64, elapsed, now time.Duration) {
	keep := stats.Decay(elapsed, max(shareMemory, seconds(100/max(g.capacity, 1))))
	g.refused, g.offered = g.refused*keep, (g.offered+arrived)*keep
	g.window += arrived
	length := now - g.windowAt
	room := g.capacity * length.Seconds()
	switch spare := room - g.window; {
	case length < easedFor:
		return
	case spare > easedSigmas*math.Sqrt(room), g.refusedShare() < easedShare:
		g.refusing, g.streak = false, 0
	case spare > 0:
		return // Demand just under capacity takes longer to show.
	}
	g.window, g.windowAt = 0, now
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
