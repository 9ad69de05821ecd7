package shed

import "time"

// A gate holds the calls in flight to its limiter's bound, by priority. It
// lasts for one alarm, and is used under the Shedder's lock.
type gate struct {
	limiter limiter
	demand  demand
	at      time.Duration

	// The calls that take up room, in order of arrival.
	oldest, newest *Ticket
	inFlight       int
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

func (g *gate) finish(t *Ticket, now time.Duration, served bool) {
	if t.listed {
		g.remove(t)
		g.limiter.sample(t.start, now, t.waited, served)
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
	t.gate, t.listed, t.prev, t.next = g, true, g.newest, nil
	if g.newest != nil {
		g.newest.next = t
	} else {
		g.oldest = t
	}
	g.newest = t
	g.inFlight++
}

func (g *gate) remove(t *Ticket) {
	if !t.listed {
		return
	}
	if t.prev != nil {
		t.prev.next = t.next
	} else {
		g.oldest = t.next
	}
	if t.next != nil {
		t.next.prev = t.prev
	} else {
		g.newest = t.prev
	}
	t.listed, t.prev, t.next = false, nil, nil
	g.inFlight--
}
