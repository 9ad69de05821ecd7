package holdback

import "time"

const (
	// leastSpan is the shortest time over which a rate is measured. Most providers
	// round a wait up to it.
	leastSpan = time.Second
	// longestWait bounds what a provider is believed.
	longestWait = 24 * time.Hour

	// insistent is the refusals in a row after which a provider's wait is obeyed by all.
	insistent = 8
	// While it is, a call goes as a probe after firstGap held calls, and then ever more
	// rarely, up to lastGap.
	firstGap, lastGap = 4, 256

	// roundCalls is the fewest calls that a rate rests on.
	roundCalls = 20
	// Pacing begins once this share of calls is refused. From falling on, the rate
	// is lowered in full.
	pressing, falling = 0.15, 0.1
	// The pace is between these multiples of what the provider serves. The excess
	// keeps its quota used up, and its refusals tell us that it still holds.
	leastExcess, mostExcess = 1.03, 1.06
	// After calmCalls with no refusal, the pace grows by growth, and by more each time.
	calmCalls = 50
	growth    = 1.2
	// maxCalm is how many such steps end the pacing.
	maxCalm = 6

	// If what is served falls with the pace this many times running, the calls are not
	// all under one limit. They are then left alone for mixedFor.
	mixedRounds = 2
	mixedFor    = 10 * time.Minute

	// spread is the part of a wait over which those who waited it out are let go, if no
	// rate is known.
	spread = 4
)

// pace is what a limit has shown, and when the next call may go.
type pace struct {
	// until is when all of this is forgotten, unless calls are held or refused meanwhile.
	until time.Duration
	// span is the longest wait lately named, and at least leastSpan.
	span time.Duration

	// streak counts refusals in a row. blocked is the time before which nothing goes.
	streak         int
	since, blocked time.Duration
	held, gap      int

	round round
	// rate is in calls a second, or 0 if there is no pace. serves is what the provider
	// served in the last round, and burst how long that took.
	rate, serves float64
	burst        time.Duration
	// next is the slot of the next call.
	next time.Duration

	// quiet is when a call was last refused or the pace grew, and calls counts those since.
	quiet       time.Duration
	calls, calm int

	falls int
	// alone is the time until which the calls are left alone.
	alone time.Duration
}

// round runs from one refusal to the first after its wait is over. The provider's
// allowance is used up at both ends, so that what it served between is its rate.
type round struct {
	start, due      time.Duration
	served, refused int
}

func (p *pace) holds(now time.Duration) bool { return p.rate > 0 || now < p.blocked }

// pressed records that a call had to wait. A slow pace is remembered for a round,
// since a second with nobody waiting is then mere chance.
func (p *pace) pressed(now time.Duration) {
	memory := p.span
	if p.rate > 0 {
		memory = max(memory, roundCalls*p.interval())
	}
	p.until = max(p.until, max(now, p.blocked)+memory)
}

func (p *pace) refused(wait, now time.Duration) {
	if now < p.alone {
		return
	}
	p.span = max(p.span, wait, leastSpan)
	p.until = max(p.until, now+wait+p.span)
	p.quiet, p.calls, p.calm = now, 0, 0

	if p.streak == 0 {
		p.since = now
	}
	p.streak++
	// A short wait may be only rounding, and a pace does better.
	if p.streak >= insistent && (wait > leastSpan || p.rate == 0) {
		if now >= p.blocked {
			p.held, p.gap = 0, max(p.gap, firstGap)
		}
		p.blocked = max(p.blocked, now+wait)
	}

	r := &p.round
	r.refused++
	if r.due == 0 || now >= r.due && r.served+r.refused >= roundCalls {
		if r.due != 0 {
			p.measure(now)
		}
		*r = round{start: now, due: now + max(wait, leastSpan)}
	}
}

// measure sets the pace by the round that has ended.
func (p *pace) measure(now time.Duration) {
	r := p.round
	serves := float64(r.served) / (now - r.start).Seconds()
	share := float64(r.refused) / float64(r.served+r.refused)
	if p.rate > 0 && share > falling && serves < p.serves*(1-falling) {
		p.falls++
	} else {
		p.falls = 0
	}
	switch {
	case r.served == 0:
		p.rate, p.falls = 0, 0
	case p.falls >= mixedRounds:
		*p = pace{alone: now + mixedFor, until: now + mixedFor}
	case p.rate == 0 && share < pressing:
	case p.rate == 0 || share > falling:
		p.rate = serves * leastExcess
		p.next = now
	default:
		p.rate = max(serves*leastExcess, min(p.rate, serves*mostExcess))
	}
	p.serves, p.burst = serves, now-r.start
}

func (p *pace) served(sent, now time.Duration) {
	p.round.served++
	if sent > p.since { // An earlier call says nothing of the refusals that came after it.
		p.streak, p.blocked, p.gap = 0, 0, 0
	}
	p.calls++
	if p.rate == 0 || p.calls < calmCalls || now-p.quiet < p.span {
		return
	}
	p.quiet, p.calls = now, 0
	p.calm++
	for range p.calm {
		p.rate *= growth
	}
	if p.calm >= maxCalm {
		p.rate = 0
	}
}

// wait returns the time until the slot of a call that has so many ahead of it.
func (p *pace) wait(ahead int, now time.Duration) time.Duration {
	first := max(p.blocked, p.next, now)
	if p.rate > 0 {
		return first + time.Duration(ahead)*p.interval() - now
	}
	if ahead > 0 {
		first += p.span / spread
	}
	return first - now
}

func (p *pace) interval() time.Duration { return time.Duration(float64(time.Second) / p.rate) }

// take uses the next slot, for a call that has so many behind it.
func (p *pace) take(behind int, now time.Duration) {
	switch {
	case p.rate > 0:
		// Slots that went unused can be made up for, as the provider's own limit allows.
		p.next = max(p.next, now-p.burst) + p.interval()
	case behind > 0 && p.blocked > 0:
		p.next = now + max(p.blocked+p.span/spread-now, 0)/time.Duration(behind)
	}
}

// probe reports whether a call should go in spite of a wait, to see if it still holds.
func (p *pace) probe(now time.Duration) bool {
	if now >= p.blocked {
		return false
	}
	p.held++
	if p.held <= p.gap {
		return false
	}
	p.held, p.gap = 0, min(2*p.gap, lastGap)
	return true
}
