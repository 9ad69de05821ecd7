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
	// failing is the share of calls that were failing late, if that is the sign.
	failing float64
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
	arrivals             arrivals
}

func (d *detector) observe(now time.Duration, r *reading) (alarm, bool) {
	d.arrivals.update(now, r.started)
	if d.readings == nil && r.latencies.total() == 0 && r.yields == 0 && r.inFlight < fewCalls/2 {
		return alarm{}, false
	}
	d.record(int(now/tick), r)

	need := d.standard()
	a, ok := d.starving(need)
	for width := 1; !ok && need.windows*width <= d.last-d.first; width += (width + 1) / 2 {
		if a, ok = d.climbing(need, width); !ok && now >= d.mutedUntil {
			a, ok = d.swelling(width)
		}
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
	// starved is the ticks for which the CPU must have been short.
	starved int
}

// standard asks less while critical calls have to wait behind others.
func (d *detector) standard() standard {
	earlier, latest := d.ago(min(int(burst/tick), d.last-d.first)), d.ago(0)
	critical := latest.critical - earlier.critical
	if critical > 0 && 2*critical < latest.started-earlier.started {
		return standard{backlog: burst / 2, windows: 3, batches: 2, starved: 4}
	}
	return standard{backlog: burst, windows: 4, batches: 5, starved: 10}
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

// arrivals is the usual rate at which calls come.
type arrivals struct {
	// calls and seconds fade together.
	calls, seconds float64
	started        int64
	at             time.Duration
}

func (a *arrivals) update(now time.Duration, started int64) {
	if a.started > 0 {
		keep := math.Exp(-float64(now-a.at) / float64(memory))
		a.calls, a.seconds = a.calls*keep+float64(started-a.started), (a.seconds-memory.Seconds())*keep+memory.Seconds()
	}
	a.started, a.at = started, now
}

// surging reports whether the latest ticks brought far more calls than usual,
// or nothing is usual yet.
func (d *detector) surging(span int) bool {
	perSecond := float64(d.ago(0).started-d.ago(span).started) / (time.Duration(span) * tick).Seconds()
	return d.arrivals.seconds < 2 || perSecond > 1.3*d.arrivals.calls/d.arrivals.seconds
}

// A window is what happened between two readings.
type window struct {
	length              time.Duration
	latencies           histogram
	late, failed, erred int
	prompt              int
	usual               time.Duration
	// growth is the calls that came and were not served.
	growth int
}

func (d *detector) window(from, to int) window {
	a, b := d.ago(from), d.ago(to)
	w := window{
		length:    time.Duration(from-to) * tick,
		latencies: b.latencies.since(&a.latencies),
		failed:    int(b.failed - a.failed),
		erred:     int(b.erred - a.erred),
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
