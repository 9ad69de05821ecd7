package balance

import (
	"slices"
	"time"
)

// Ticket is one attempt on one replica. Only its first End counts. Its zero value is no attempt.
type Ticket struct {
	places  []*Group
	group   *Group
	replica *replica
	conn    Conn
	// trail is set if this attempt put the replica on one.
	trail *Trail
	start time.Duration
	// took is the wait for an answer that goes on.
	took time.Duration
	// The generations are those of the replica and the place at the pick.
	generation, placeGeneration uint32
	// open is set for a stream, and once an answer has begun.
	open, ended bool
}

// Group returns the group that the replica is of, or nil for the zero Ticket.
func (t *Ticket) Group() *Group { return t.group }

// Places returns the groups that the replica was picked from.
func (t *Ticket) Places() []*Group { return t.places }

// Conn returns the way to the replica.
func (t *Ticket) Conn() Conn { return t.conn }

func (g *Group) issue(t *Ticket, r *replica, now time.Duration) {
	g.picks++
	r.pickedAt, r.pickedTurn = now, g.picks
	if t.open {
		r.open++
	} else {
		if r.waiting == 0 {
			r.heard = g.latest
		}
		r.waiting++
	}
	t.group, t.replica, t.conn, t.start = g, r, r.Conn, now
	t.generation, t.placeGeneration = r.generation, g.place.generation
}

// Answered says that an answer has begun, and will go on until End.
func (t *Ticket) Answered(at time.Time) {
	if t.open {
		return
	}
	g, r := t.group, t.replica
	now := at.Sub(g.origin)
	t.open, t.took = true, max(now-t.start, 1)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.advance(now)
	r.waiting, r.open, r.heard = r.waiting-1, r.open+1, g.latest
}

// Report is what came of ending a ticket.
type Report struct {
	// Excused says that a failure was this replica's or this place's alone, and
	// that others are there to take its calls.
	Excused bool
	// Changes are those in the ticket's group since the last report. An Unknown
	// outcome reports none.
	Changes []Change
}

// End counts the attempt's outcome.
func (t *Ticket) End(outcome Outcome, at time.Time) (report Report) {
	if t.ended {
		return report
	}
	t.ended = true
	g, r := t.group, t.replica
	now := at.Sub(g.origin)
	took := t.took
	g.mu.Lock()
	g.advance(now)
	if t.open {
		r.open--
	} else {
		r.waiting--
		took = max(now-t.start, 1)
	}
	cutShort := outcome == Timeout || outcome == Abandoned
	if !cutShort && outcome != Unknown {
		r.heard = g.latest
	}
	if took > 0 && (outcome == Success || cutShort) && !r.out {
		g.learn(r, took, cutShort)
	}
	placeFailed := false
	if outcome != Unknown && outcome != Abandoned {
		report.Excused, placeFailed = g.count(t, outcome, now)
	}
	if outcome != Unknown {
		report.Changes, g.changes = g.changes, nil
	}
	released := r.left && r.waiting+r.open == 0
	g.mu.Unlock()

	if released {
		t.conn.Release()
	}
	if placeFailed {
		report.Excused = slices.ContainsFunc(t.places, func(other *Group) bool { return other != g && other.serves() })
	}
	return report
}

// count reports whether a failure was the replica's alone, or else the place's.
func (g *Group) count(t *Ticket, outcome Outcome, now time.Duration) (replicaFailed, placeFailed bool) {
	r, failed := t.replica, outcome.failed()
	r.record.add(failed)
	switch {
	case !r.Ready || t.generation != r.generation:
		replicaFailed = failed && len(g.serving) > 0
	case r.out:
		replicaFailed = failed
		g.probed(r, failed, now)
	default:
		replicaFailed = failed && g.alone(r, now)
		g.judge(r, failed, now)
		g.relieve(now)
	}
	switch {
	case len(t.places) == 1 || replicaFailed || outcome == Refused:
	case t.placeGeneration != g.place.generation:
		placeFailed = failed
	default:
		placeFailed = g.judgePlace(failed, now)
	}
	return replicaFailed, placeFailed
}
