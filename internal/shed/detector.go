package shed

import (
	"math"
	"time"
)

const (
	// history is the ticks that the detector remembers.
	history = 320
	// burst is the backlog, as time to clear it, that a server is left to absorb.
	burst = 500 * time.Millisecond
	// fewCalls is a backlog that chance alone can bring about.
	fewCalls = 40
)

// An alarm says that a queue is building up, and what is known of it.
type alarm struct {
	// capacity is the late calls served each second.
	capacity float64
	// usual and delay are the latency without the queue and with it.
	usual, delay time.Duration
	// backlog is the time that the queue may take to clear.
	backlog time.Duration
	// unread is how long calls may have been waiting in the network, unseen.
	unread time.Duration
	// unproven says that the signs could have another cause.
	unproven bool
}

// A detector tells a queue from everything else that makes calls slow or many.
// It compares no latency with a baseline, which a slower dependency or another
// mix of calls would also exceed. It looks for what only a queue does.
type detector struct {
	// readings is a ring, made at the first sign of load. It holds the ticks
	// from first to last.
	readings    []reading
	first, last int
	// starvedFor counts the latest ticks in which the CPU was short.
	starvedFor int

	mutedUntil, mutedFor time.Duration
}

func (d *detector) observe(now time.Duration, r *reading) (alarm, bool) {
	if d.readings == nil && r.latencies.total() == 0 && r.yields == 0 && r.inFlight < fewCalls/2 {
		return alarm{}, false
	}
	d.record(int(now/tick), r)

	need := d.standard()
	a, ok := d.starving(need)
	for width := 1; !ok && need.windows*width <= d.last-d.first; width += (width + 1) / 2 {
		a, ok = d.climbing(need, width)
	}
	for span := int(time.Second / tick); !ok && now >= d.mutedUntil && span <= d.last-d.first; span *= 2 {
		a, ok = d.expiring(span)
	}
	if ok {
		d.first, d.starvedFor = d.last, 0
	}
	return a, ok
}

// mute follows a false alarm. Calls that time out for a reason of their own
// look like a full queue, and would raise the alarm again and again.
func (d *detector) mute(now time.Duration) {
	if now > d.mutedUntil+d.mutedFor {
		d.mutedFor = 0
	}
	d.mutedFor = min(max(2*d.mutedFor, 2*time.Minute), 15*time.Minute)
	d.mutedUntil = now + d.mutedFor
}

// A standard is the evidence that an alarm needs.
type standard struct {
	// backlog is the growth to absorb, as time to clear it.
	backlog time.Duration
	// windows is how many must each be slower than the one before.
	windows int
	// batches is how many of its largest steps the growth must come to.
	batches int
}

// standard asks less while critical calls have to wait behind others.
func (d *detector) standard() standard {
	earlier, latest := d.ago(min(int(burst/tick), d.last-d.first)), d.ago(0)
	critical := latest.critical - earlier.critical
	if critical > 0 && 2*critical < latest.started-earlier.started {
		return standard{backlog: burst / 2, windows: 3, batches: 2}
	}
	return standard{backlog: burst, windows: 4, batches: 5}
}

func (d *detector) record(at int, r *reading) {
	if d.readings == nil {
		d.readings = make([]reading, history)
		d.last = at - history
	}
	if at-d.last >= history {
		d.first, d.last, d.starvedFor = at, at, 0
		*d.ago(0) = *r
		return
	}
	previous := d.ago(0)
	yields := time.Duration(r.yields - previous.yields)
	switch {
	case r.runnable == 0 && r.waited-previous.waited <= yields*noise:
		d.starvedFor = 0
	case at-d.last > 1 && previous.inFlight == 0 && previous.runnable == 0:
		// The server was idle in between.
		d.starvedFor = 1
	default:
		d.starvedFor += at - d.last
	}
	// Ticks that no call ran saw nothing end, so all of r belongs to the first.
	for d.last < at {
		d.last++
		*d.ago(0) = *r
	}
	d.first = max(d.first, at-history+1)
}

func (d *detector) ago(ticks int) *reading {
	return &d.readings[(d.last-ticks)%history]
}

// pace returns the calls that ended in each tick between two readings.
func (d *detector) pace(from, to int) float64 {
	a, b := d.ago(from), d.ago(to)
	return float64((b.started-b.inFlight)-(a.started-a.inFlight)) / float64(from-to)
}

// A window is what happened between two readings.
type window struct {
	length       time.Duration
	latencies    histogram
	late, failed int
	prompt       int
	usual        time.Duration
	// growth is the calls that came and were not served.
	growth int
}

func (d *detector) window(from, to int) window {
	a, b := d.ago(from), d.ago(to)
	w := window{
		length:    time.Duration(from-to) * tick,
		latencies: b.latencies.since(&a.latencies),
		failed:    int(b.failed - a.failed),
		prompt:    int(b.prompt - a.prompt),
	}
	w.late = w.latencies.total()
	w.usual = (b.usual - a.usual) / time.Duration(max(w.late, 1))
	w.growth = int(b.inFlight-a.inFlight) + w.failed
	return w
}

// timeFor returns how long that many calls take at the window's pace.
func (w *window) timeFor(calls int) time.Duration {
	return w.length * time.Duration(calls) / time.Duration(max(w.late-w.failed, 1))
}

func (w *window) alarm(backlog time.Duration) alarm {
	return alarm{
		capacity: float64(w.late-w.failed) / w.length.Seconds(),
		usual:    w.usual,
		delay:    latencyOf(w.latencies.median()),
		backlog:  backlog,
	}
}

// climbing looks for a growing backlog in which each call waits longer than the
// one before, over a few windows of the given width.
//
// Without a queue, whatever the mix of latencies, calls of a latency seen in
// one window go on ending at that rate in the next. A slower dependency breaks
// this once. A queue breaks it in window after window.
func (d *detector) climbing(need standard, width int) (alarm, bool) {
	span := need.windows * width
	if first, last := d.ago(span), d.ago(0); last.inFlight-first.inFlight+last.failed-first.failed < fewCalls {
		return alarm{}, false
	}
	whole, busy := d.window(span, 0), d.window(span-width, 0)
	if latest := d.window(width, 0); min(busy.timeFor(whole.growth), latest.timeFor(whole.growth)) < need.backlog {
		return alarm{}, false
	}
	before := d.window(span, span-width)
	for i := need.windows - 1; i > 0; i-- {
		after := d.window(i*width, (i-1)*width)
		if after.growth < whole.growth/12 || !movedUp(&before, &after) {
			return alarm{}, false
		}
		before = after
	}
	// As a dependency slows, the last of its quick calls end later and later too,
	// but ever fewer of them. A queue keeps up its pace.
	if earlier := min(span+max(span, 15), d.last-d.first); earlier > span && d.pace(span, 0) < 0.7*d.pace(earlier, span) {
		return alarm{}, false
	}
	// A few large batches can fall together by chance.
	for i := range span {
		if batch := d.ago(i).inFlight - d.ago(i+1).inFlight; need.batches*int(batch) > whole.growth {
			return alarm{}, false
		}
	}
	a := busy.alarm(busy.timeFor(whole.growth - whole.failed))
	a.delay = latencyOf(before.latencies.median())
	// A class that is new knows only its quickest calls, and a limit that starts
	// too high costs less than one that starts too low.
	a.usual = max(a.usual, a.delay/4)
	// A gentle climb may be a dependency that is getting slower by degrees.
	a.unproven = 2*whole.growth < whole.late
	return a, true
}

// movedUp reports whether the quicker half of one window's latencies has all
// but vanished from the next.
func movedUp(before, after *window) bool {
	median := before.latencies.median()
	was, is := before.latencies.count(0, median), after.latencies.count(0, median)
	return was >= 3 && after.late >= 4 && 4*is <= was && after.latencies.median() > median
}

// expiring looks for a queue that has stopped growing only because its callers
// give up: many calls fail late, and hardly any ends much sooner.
func (d *detector) expiring(span int) (alarm, bool) {
	if d.ago(0).failed-d.ago(span).failed < fewCalls/2 {
		return alarm{}, false
	}
	for _, w := range []window{d.window(span, span/2), d.window(span/2, 0)} {
		sooner := w.prompt + w.latencies.count(0, w.latencies.median()-octave/2)
		if w.failed < fewCalls/4 || 4*w.failed < w.late || 10*sooner > w.late {
			return alarm{}, false
		}
	}
	w := d.window(span, 0)
	a := w.alarm(0)
	a.unproven = true
	// By Little's law, the calls that were waiting at any one time.
	waiting := float64(w.late) * a.delay.Seconds() / w.length.Seconds()
	return a, waiting >= fewCalls/5
}

// starving looks for a growing backlog in the scheduler. That one does not
// climb smoothly: the network is read in rounds, each longer than the last.
// Callers that wait for one answer before they send again cause no growth.
func (d *detector) starving(need standard) (alarm, bool) {
	span := min(d.starvedFor, d.last-d.first)
	if span < 10 {
		return alarm{}, false
	}
	peak := func(from, to int) (calls int) {
		for i := to; i < from; i++ {
			calls = max(calls, int(d.ago(i).inFlight), d.ago(i).runnable)
		}
		return calls
	}
	early, lately := peak(span, span/2), peak(2, 0)
	from, to := d.ago(span/2), d.ago(0)
	yields := to.yields - from.yields
	if lately < early+max(early/4, fewCalls) || yields == 0 || to.waited-from.waited < time.Duration(yields)*5*noise {
		return alarm{}, false
	}
	w := d.window(span/2, 0)
	a := w.alarm(w.timeFor(lately))
	a.unread = burst
	// Calls that time out have used the CPU all the same.
	a.capacity = math.Max(a.capacity, float64(yields)/w.length.Seconds())
	backlog := time.Duration(float64(tick) * float64(lately-early) / max(d.pace(span/2, 0), 1/float64(span/2)))
	return a, w.late >= 4 && (backlog >= need.backlog || 4*w.failed > w.late && backlog >= need.backlog/4)
}
