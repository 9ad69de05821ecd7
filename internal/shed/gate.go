package shed

import "time"

// A gate holds the calls in flight to its limiter's bound, by priority. It
// lasts for one alarm, and is used under the Shedder's lock.
type gate struct {
	limiter limiter
	demand  demand
	at      time.Duration

	// The calls that take up room, in order of arrival.
	oldest, newest *place
	inFlight       int
}

// A place is one call's entry in its gate's list.
type place struct {
	gate       *gate
	start      time.Duration
	listed     bool
	prev, next *place
}

func newGate(now time.Duration, a alarm) *gate {
	return &gate{limiter: newLimiter(now, a), demand: newDemand(a.unread), at: now}
}

func (g *gate) admit(t *Ticket, p Priority) bool {
	rank := p.rank()
	g.demand.offer(rank)
	bound := g.limiter.bound()
	switch {
	case rank > g.demand.cutoff:
		// There is capacity for all of these. Each that passes the bound keeps
		// out a call of lower priority until it ends.
		bound = g.limiter.ceiling()
	case rank < g.demand.cutoff:
		bound = (bound + 1) / 2
	}
	admitted := g.inFlight < bound
	g.limiter.offer(admitted)
	if admitted {
		g.add(t)
	}
	return admitted
}

func (g *gate) finish(t *Ticket, now time.Duration, o Outcome) {
	if t.place.listed {
		g.remove(t.place)
		g.limiter.sample(t.start, now, t.waited, o)
	}
}

func (g *gate) advance(now time.Duration) verdict {
	// Long polls and slow uploads give no sign but their age.
	for g.oldest != nil && now-g.oldest.start > g.limiter.longLived() {
		g.remove(g.oldest)
		g.limiter.round.aged++
	}
	g.demand.update(now-g.at, g.limiter.capacity)
	g.at = now
	return g.limiter.advance(now, g.inFlight)
}

func (g *gate) add(t *Ticket) {
	t.place = &place{gate: g, start: t.start, listed: true, prev: g.newest}
	if g.newest != nil {
		g.newest.next = t.place
	} else {
		g.oldest = t.place
	}
	g.newest = t.place
	g.inFlight++
}

func (g *gate) remove(p *place) {
	if !p.listed {
		return
	}
	if p.prev != nil {
		p.prev.next = p.next
	} else {
		g.oldest = p.next
	}
	if p.next != nil {
		p.next.prev = p.prev
	} else {
		g.newest = p.prev
	}
	p.listed, p.prev, p.next = false, nil, nil
	g.inFlight--
}
