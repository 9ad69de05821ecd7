package balance

import (
	"slices"
	"sync"
	"time"
)

const (
	// A place is left after placeStreak failures in a row, or when it fails
	// placeRate of its calls, each of which has placeWeight in that share.
	placeStreak = 5
	placeRate   = 0.4
	placeWeight = 1.0 / 16
	// triesPerPlace is how many replicas of one place a call tries before it
	// prefers the next place.
	triesPerPlace = 3
	// longestTrail is how many replicas a call tries at most without repeating.
	longestTrail = 16
)

// place is how a group fares as a whole. It matters only to calls that have
// somewhere else to go.
type place struct {
	standing
	streak int
	rate   float64
	// turns counts the calls that came here first, whether or not they stayed.
	turns uint64
}

// Trail is where a call's attempts have gone. Attempts that race may share it.
type Trail struct {
	mu       sync.Mutex
	replicas []*replica
	groups   []*Group
}

// Add notes where an attempt went that was picked without the trail.
func (t *Trail) Add(ticket *Ticket) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.add(ticket)
}

func (t *Trail) add(ticket *Ticket) {
	if len(t.replicas) < longestTrail && !slices.Contains(t.replicas, ticket.replica) {
		t.replicas, t.groups = append(t.replicas, ticket.replica), append(t.groups, ticket.group)
		ticket.trail = t
	}
}

// Withdraw ends a ticket whose attempt was never made, and takes it off its trail.
func (t *Ticket) Withdraw(at time.Time) {
	t.End(Unknown, at)
	if trail := t.trail; trail != nil {
		trail.mu.Lock()
		defer trail.mu.Unlock()
		i := slices.Index(trail.replicas, t.replica)
		trail.replicas, trail.groups = slices.Delete(trail.replicas, i, i+1), slices.Delete(trail.groups, i, i+1)
	}
}

// Begun reports whether the call has been anywhere.
func (t *Trail) Begun() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.replicas) > 0
}

// Leads reports whether the call that holds ticket has a replica left to try.
func (t *Trail) Leads(ticket *Ticket) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.replicas) == longestTrail {
		return false
	}
	return slices.ContainsFunc(ticket.places, func(g *Group) bool {
		g.mu.Lock()
		defer g.mu.Unlock()
		untried := func(r *replica) bool { return !slices.Contains(t.replicas, r) }
		return slices.ContainsFunc(g.serving, untried) || slices.ContainsFunc(g.ejected, untried)
	})
}

// need is how far a search has had to lower its standards.
type need uint8

const (
	// wellPlace takes a place in service, for its share of calls, or a probe.
	wellPlace need = iota
	// anyShare takes a place in service even if it is warming or has been tried.
	anyShare
	// anyPlace takes a place that has been left.
	anyPlace
	// anyReplica takes an ejected replica.
	anyReplica
	// repeat takes a replica that the call has tried.
	repeat
)

// Pick chooses a replica from the first of places that can serve, and not one on
// the trail if it can help it. trail may be nil. It reports false if no replica
// is ready. The ticket keeps places, which must not change.
func Pick(places []*Group, trail *Trail, stream bool, at time.Time) (ticket Ticket, ok bool) {
	var avoid []*replica
	var visited []*Group
	if trail != nil {
		trail.mu.Lock()
		defer trail.mu.Unlock()
		avoid, visited = trail.replicas, trail.groups
	}
	ticket.places, ticket.open = places, stream
	for need := wellPlace; need <= repeat; need++ {
		for _, g := range places {
			if need == wellPlace && count(visited, g) >= triesPerPlace || !g.offer(&ticket, need, avoid, at) {
				continue
			}
			if trail != nil {
				trail.add(&ticket)
			}
			return ticket, true
		}
	}
	return Ticket{}, false
}

func count(groups []*Group, g *Group) (n int) {
	for _, other := range groups {
		if other == g {
			n++
		}
	}
	return n
}

// offer fills in the ticket, if the group has a replica that meets the need.
func (g *Group) offer(t *Ticket, need need, avoid []*replica, at time.Time) bool {
	now := at.Sub(g.origin)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.advance(now)
	if len(t.places) > 1 && !g.admits(need, len(avoid) == 0, now) {
		return false
	}
	var r *replica
	switch need {
	case anyReplica:
		r = g.chooseEjected(avoid)
	case repeat:
		r = g.choose(nil, t.open, now)
	default:
		r = g.choose(avoid, t.open, now)
	}
	if r == nil {
		return false
	}
	g.issue(t, r, now)
	return true
}

func (g *Group) admits(need need, first bool, now time.Duration) bool {
	p := &g.place
	switch {
	case need >= anyPlace:
		return true
	case need == anyShare:
		return !p.out
	}
	p.turns++
	if !p.out {
		return now >= p.warmAt || g.chance() < p.share(now)
	}
	if !first || !p.probeDue(now, p.turns) {
		return false
	}
	p.postpone(now, p.turns, g.chance())
	return true
}

// judgePlace counts a result for the place. It reports whether that is a failure
// of the place itself, and not one here and there, as of a single endpoint.
func (g *Group) judgePlace(failed bool, now time.Duration) bool {
	p := &g.place
	switch {
	case p.out && failed:
		p.backOff(now, p.turns, g.chance())
		return true
	case p.out:
		if p.pass(now) {
			p.restore(now)
			g.note(Change{})
		}
		return false
	case !failed:
		p.streak, p.rate = 0, p.rate*(1-placeWeight)
		return false
	}
	p.streak, p.rate = p.streak+1, p.rate+placeWeight*(1-p.rate)
	if p.streak < placeStreak && p.rate < placeRate {
		return p.streak > 1
	}
	p.streak, p.rate = 0, 0
	p.eject(now, p.turns, g.chance())
	g.note(Change{Ejected: true, Rest: p.probeAt - now})
	return true
}

// reopen is for a group that has a ready replica after having none.
func (g *Group) reopen(now time.Duration) {
	if g.hasOpened {
		g.place.probeSoon(now)
		g.place.warmFrom(now)
	}
	g.opened, g.hasOpened = now, true
}

// serves reports whether calls could move here.
func (g *Group) serves() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return !g.place.out && len(g.serving) > 0
}
