package concurrency

import (
	"math"
	"time"
)

const (
	// usualMemory is how slowly a route's usual latency and rate follow the present.
	usualMemory = 10 * time.Second
	// recentCalls is how many calls the recent latency rests on.
	recentCalls = 16
	// noise is the delay, in seconds, that says nothing about a queue.
	noise = 0.0035
	// The first calls to end are the quickest, so nothing is judged until all but
	// one of the firstCalls to start have ended, or until warmCalls have.
	firstCalls = 4
	warmCalls  = 64
	// knownCalls make a latency one to rely on.
	knownCalls = 512
	// Latency is uneven if its deviation is over unevenSpread of its mean.
	unevenSpread = 0.25

	// A call is slow at slowFactor times the typical latency. One that is quicker
	// than that by trivialFactor never met the bottleneck, as with a cache hit. One
	// that is slower by as much may be a long poll.
	slowFactor    = 1.25
	trivialFactor = 16
	// Latency has risen when the score of slow calls reaches risenScore. A prompt
	// call takes promptScore from it, and a lost call or a long poll adds oddScore.
	risenScore  = 8
	promptScore = 3
	oddScore    = 0.25
	// crowd is the fewest calls in flight that can be taken for a queue.
	crowd = 8
	// riseFactor is how much further latency must go to have risen again.
	riseFactor = 1.4
)

// moments are the fading mean and mean square of latency, in seconds.
type moments struct {
	calls        int
	at           time.Duration
	mean, square float64
}

func (m *moments) add(took float64, now time.Duration) {
	if m.calls >= recentCalls {
		took = min(took, max(trivialFactor*m.mean, 1))
	}
	m.calls++
	weight := max(1/float64(m.calls), min(float64(now-m.at)/float64(usualMemory), 1.0/recentCalls))
	m.mean += weight * (took - m.mean)
	m.square += weight * (took*took - m.square)
	m.at = now
}

func (m *moments) spread() float64 { return math.Sqrt(max(m.square-m.mean*m.mean, 0)) }

// typical is the mean latency of the calls that are in flight at any one time,
// of which slow calls are a greater share than of all calls.
func (m *moments) typical() float64 { return m.square / max(m.mean, worthRefusing.Seconds()) }

func (m *moments) slowAfter() float64 { return slowFactor*m.typical() + noise }

// A run is slow calls with few prompt ones between them. Behind a queue every
// call is slow, which no chance in their own work brings about.
type run struct {
	score float64
	// These sum over the slow calls. level is the calls in flight as each began,
	// and ahead those of them that it may have waited for.
	calls, lost, took, level, ahead float64
	began                           time.Duration
}

// latency is what a route's calls usually take, and whether that has risen.
type latency struct {
	// live learns from every call, and usual is a copy made while nothing is amiss.
	live, usual moments
	recent      float64
	firstEnded  int

	// run counts the calls that started from since on and took longer than bar.
	run   run
	since time.Duration
	bar   float64
	// rises counts how often latency has risen since it was last usual.
	rises int
}

// settling reports whether the usual latency may yet rise by itself, as an uneven one
// does while a route is new and busy: the first calls to end are the quickest.
func (l *latency) settling() bool {
	m := &l.usual
	return m.calls >= recentCalls && m.calls < knownCalls && m.spread() > unevenSpread*m.mean
}

// A finding is what one call says of its route's latency.
type finding uint8

const (
	// unclear is a call that may have met a queue, and so teaches nothing.
	unclear finding = iota
	unremarkable
	prompt
	risen
)

func (l *latency) observe(p *Permit, took, ahead float64, now time.Duration, o Outcome) finding {
	l.recent += (took - l.recent) / float64(min(l.live.calls+1, recentCalls))
	slow, early := o != Served || took > l.bar, p.start < l.since
	switch {
	case l.firstEnded < firstCalls-1 && l.live.calls < warmCalls || l.usual.calls == 0:
		l.since = now
		if p.before+int64(p.level) <= firstCalls {
			l.firstEnded++
		}
	case took < l.usual.typical()/trivialFactor:
	case slow && (!early || l.run.score < risenScore/2):
		if l.run.calls == 0 {
			l.run.began = now
		}
		l.run.level += float64(p.level)
		l.run.add(took, ahead, o != Served, o != Served || took > trivialFactor*l.bar)
		// Among very many calls, chance makes short runs.
		if l.run.score >= risenScore && now-l.run.began >= seconds(took/8) {
			return risen
		}
	case !slow && !early:
		l.run.score -= promptScore
		if l.run.score <= 0 {
			l.run = run{}
		}
		return prompt
	}
	if early && slow && p.level > crowd && l.usual.calls > 0 {
		return unclear
	}
	return unremarkable
}

func (r *run) add(took, ahead float64, lost, odd bool) {
	r.calls, r.took, r.ahead = r.calls+1, r.took+took, r.ahead+ahead
	if lost {
		r.lost++
	}
	if odd {
		r.score += oddScore
	} else {
		r.score++
	}
}

// learn takes in a call that was served with no queue known.
func (l *latency) learn(took float64, now time.Duration) {
	l.live.add(took, now)
	if l.live.calls == crowd && l.firstEnded >= firstCalls-1 && l.live.spread() < precision*l.live.mean {
		// So even a latency is known already, and must not follow a queue's.
		l.live.calls = knownCalls
	}
	normal := &l.usual
	if l.settling() {
		normal = &l.live
	}
	if l.rises > 0 && (l.recent < normal.slowAfter() && l.run.score == 0 || now-l.since > usualMemory) {
		l.rises = 0
	}
	if l.rises == 0 && l.run.score == 0 {
		l.usual = l.live
		l.bar = l.usual.slowAfter()
	}
}

// restart judges the calls that start from now on against a new bar.
func (l *latency) restart(bar float64, now time.Duration) { l.run, l.bar, l.since = run{}, bar, now }

// adopt takes a latency that was measured with no queue for the usual one.
func (l *latency) adopt(mean, deviation float64, now time.Duration) {
	l.usual = moments{calls: warmCalls, at: now, mean: mean, square: mean*mean + deviation*deviation}
	l.live, l.rises = l.usual, 0
	l.restart(l.usual.slowAfter(), now)
}
