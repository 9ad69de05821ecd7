package breaker

import (
	"context"
	"time"
)

const (
	// growth is the room that each success adds.
	growth = 3
	// probation is how long the conditions of a window are given to show a
	// relapse, so that it is not taken for a new outage.
	probation = time.Second
)

// slowStart lets traffic back as fast as it succeeds.
type slowStart struct {
	// room is how many calls may be under way.
	room int
	// since is when it began, and fullAt when a call last found no room.
	since, fullAt time.Duration
	// took is the latency of the last success, if there has been one.
	took      time.Duration
	succeeded bool
}

func newSlowStart(now time.Duration) slowStart {
	return slowStart{room: 1 + growth, since: now, fullAt: now}
}

func (s *slowStart) grow(took time.Duration) {
	s.room, s.took, s.succeeded = s.room+growth, took, true
}

// allowInSlowStart refuses a call that finds no room only while the outage can
// afford that. After that the call waits for room, and in the end goes without:
// soon, if the outage was too short for anything to have gone cold.
func (b *Breaker) allowInSlowStart(c *Call) (ticket, Decision) {
	o := b.outage
	if o.unheard >= o.slowStart.room && !c.Stream {
		o.slowStart.fullAt = c.Now
		if o.schedule.affordsRefusal() {
			o.schedule.refuse(c.Now)
			return ticket{}, Decision{Refuse, leastGap}
		}
		if c.Waited < (o.slowStart.since-o.schedule.since)/gapShare && o.schedule.mayWait(c) {
			return ticket{}, Decision{Wait, patience(c) / polls}
		}
	}
	b.endSlowStart(c.Context, c.Settings, c.Now)
	return b.rampTicket(c), Decision{}
}

// endSlowStart closes the breaker once every call has found room for as long
// as an answer takes.
func (b *Breaker) endSlowStart(ctx context.Context, settings *Settings, now time.Duration) {
	s := &b.outage.slowStart
	settled := max(s.fullAt, b.outage.schedule.awaitedUntil) + s.took
	if settings.windowed() {
		settled = max(settled, s.since+min(probation, settings.Window))
	}
	if s.succeeded && now >= settled && b.streak.failures == 0 {
		b.close(ctx, now)
	}
}
