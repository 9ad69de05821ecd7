package concurrency

import (
	"sync/atomic"
	"time"
)

const (
	// joinScore is the run of slow calls on which a route joins another's gate,
	// while that gate is finding its knee.
	joinScore = 3
	// Beyond maxApart gates that are holding calls back at once, one bottleneck is
	// likelier than so many.
	maxApart = 3
	// sparedCalls is how many it takes to show that a route's are not queueing.
	sparedCalls = 48
	// apartFor is how long a route that has left a shared gate keeps away.
	apartFor = 10 * time.Second
	// newFor is how long a flood may take to show on a new route.
	newFor = 500 * time.Millisecond
)

// A Route is the state of one route or endpoint, under one Limiter. Its zero
// value is ready.
type Route struct {
	gate     atomic.Pointer[gate]
	nextTick atomic.Int64
	samples  atomic.Int32
	// weight says whether the route's calls are worth yielding for.
	weight atomic.Int32

	// The rest is under the Limiter's lock.
	latency
	// heldCalls counts the calls that have ended at its present gate's knee, and
	// excess is how much slower than usual they were.
	heldCalls  int
	excess     float64
	apartUntil time.Duration
	// tied is set if it must stay at the gate that it joined until that opens.
	tied bool
	// priority is that of its last call to take the lock.
	priority int
	// born is when its first call came. calm is set by a call that comes newFor or
	// more after that, while no gate holds any back.
	born time.Duration
	calm bool
}

// tick does a route's thinking, if that is due.
func (l *Limiter) tick(r *Route, now time.Duration) {
	if int64(now) < r.nextTick.Load() {
		return
	}
	r.nextTick.Store(int64(now + tick))
	r.samples.Store(0)
	if r.gate.Load() == nil {
		r.born = now
		r.gate.Store(l.newGate(r, now))
	}
	g := r.gate.Load()
	g.tick(now)
	if l.serving() {
		l.cpu.look(now, g.phase != open)
		l.regroup(r, g, now)
	}
}

// regroup brings the routes that wait for one bottleneck to one gate, where they
// have one limit and take their turns. A route is behind others if it has become
// slow with no surge of its own, or if its own limit cannot make it quick.
func (l *Limiter) regroup(r *Route, g *gate, now time.Duration) {
	r.calm = r.calm || len(l.busy) == 0 && now-r.born >= newFor
	if len(l.busy) > maxApart {
		for other := range l.busy {
			other.tick(now) // Its routes may have had no call since its overload.
		}
	}
	if lead := l.leader(g, now); lead != nil {
		delayed := r.rises > 0 || !lead.atKnee && lead.phase == probing && r.run.score >= joinScore
		alone := g.phase != open || g.surged(now-seconds(2*r.recent))
		crowded := len(l.busy) > maxApart && !g.atKnee && (delayed || g.phase != open)
		// A route that has known only overload cannot tell whose queue it meets.
		// Priorities hold only within one gate, so in doubt it shares one.
		ranked := g.phase != open && r.priority != lead.owner.priority && (!r.calm || !lead.owner.calm)
		if g.helpless || ranked || (delayed && !alone || crowded) && now >= r.apartUntil {
			r.tied, lead.owner.heldCalls = g.helpless || ranked, 0
			l.move(r, lead, now)
			return
		}
	}
	if g.owner != r && (g.phase == open || !r.tied && (g.spares(g.owner) || g.spares(r))) {
		if g.phase != open {
			r.apartUntil = now + apartFor
		}
		l.move(r, l.newGate(r, now), now)
	}
}

// leader returns the gate that has been holding calls back for longest, if that
// is not g itself.
func (l *Limiter) leader(g *gate, now time.Duration) *gate {
	if lead := l.lead; lead == nil || lead.phase == open || lead.routes == 0 || now-lead.tickedAt > quietFor {
		l.lead = nil
		if g.phase != open {
			l.lead = g
		}
	}
	if l.lead == g {
		return nil
	}
	return l.lead
}

// spares reports whether a route has none of the delay that the gate's others have.
func (g *gate) spares(r *Route) bool {
	return r.heldCalls >= sparedCalls && r.usual.calls >= sparedCalls &&
		r.excess < g.excess/5 && g.excess-max(r.excess, 0) > (r.usual.spread()+noise)/2
}

// size compares a route's calls with those that the gate goes by.
func (g *gate) size(r *Route) float64 {
	if g.phase == open || g.routes == 1 && g.owner == r {
		return 1
	}
	least := worthRefusing.Seconds()
	return max(r.usual.mean, least) / max(g.unit, least)
}

// move takes a route's waiting calls along. Those in flight end where they began.
func (l *Limiter) move(r *Route, to *gate, now time.Duration) {
	from := r.gate.Swap(to)
	r.heldCalls, r.excess, r.live, r.rises = 0, 0, r.usual, 0
	r.restart(r.usual.slowAfter(), now)
	from.routes--
	if to.owner != r || to.phase != open {
		to.routes++
		to.drained = max(to.drained, now+seconds(r.recent))
		if to.phase == probing && !to.atKnee {
			// The probe now measures this route too, so it must compare like with like.
			to.last = max(to.last, r.recent/to.size(r))
		}
	}
	for w := from.queue.oldest; w != nil; {
		next := w.inGate.next
		if w.route == r {
			from.queue.remove(w)
			to.push(w, to.queue.arrive(r, w.Call), now)
		}
		w = next
	}
	if from.routes == 0 {
		from.reopen(now)
	}
	from.dispatch(now)
	to.dispatch(now)
}
