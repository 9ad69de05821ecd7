package shed

import (
	"math"
	"time"
)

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

// swelling looks for a queue that is served in no order, as database/sql's is.
// Some calls stay quick, so it takes a longer backlog to tell: that grows while
// calls end at a steady pace, and ever fewer of them are quick.
func (d *detector) swelling(width int) (alarm, bool) {
	span := 4 * width
	if span > d.last-d.first || d.ago(0).inFlight-d.ago(span).inFlight < 2*fewCalls {
		return alarm{}, false
	}
	whole := d.window(span, 0)
	backlog := 6 * burst
	if d.surging(span) {
		backlog = 2 * burst
	}
	if whole.timeFor(whole.growth) < backlog || 3*whole.growth < 2*whole.late {
		return alarm{}, false
	}
	var w [4]window
	for i := range w {
		w[i] = d.window(span-i*width, span-(i+1)*width)
		if ended := float64(w[i].late + w[i].prompt); ended < fewCalls || 6*w[i].growth < whole.growth ||
			math.Abs(4*ended/float64(whole.late+whole.prompt)-1) > 0.15 {
			return alarm{}, false
		}
	}
	if !thinned(&w[0], &w[1], 0.75) || !thinned(&w[1], &w[3], 0.7) || !thinned(&w[0], &w[3], 0.4) {
		return alarm{}, false
	}
	a := whole.alarm(whole.timeFor(whole.growth - whole.failed))
	a.delay, a.unproven = latencyOf(w[3].latencies.median()), true
	return a, true
}

// thinned reports whether at most a share of one window's quicker calls is left
// in a later one.
func thinned(before, after *window, share float64) bool {
	median := before.latencies.median()
	return float64(after.prompt+after.latencies.count(0, median)) <= share*float64(before.prompt+before.latencies.count(0, median))
}

// expiring looks for a queue that has stopped growing only because its calls
// run out of time. Many fail late. If they are served in order, hardly any ends
// much sooner. If not, few are on time, which a slower dependency would also
// bring about; so it counts only along with a surge of calls.
func (d *detector) expiring(span int) (alarm, bool) {
	first, last := d.ago(span), d.ago(0)
	if last.failed+last.erred-first.failed-first.erred < fewCalls/2 {
		return alarm{}, false
	}
	whole, surge := d.window(span, 0), d.surging(span)
	for _, w := range []window{d.window(span, span/2), d.window(span/2, 0)} {
		many := func(failed int) bool { return failed >= fewCalls/4 && 4*failed >= w.late }
		sooner := w.prompt + w.latencies.count(0, w.latencies.median()-octave/2)
		inOrder := many(w.failed) && 10*sooner <= w.late
		inNoOrder := surge && many(w.failed+w.erred) && 3*w.prompt <= w.late-w.failed-w.erred
		if !inOrder && !inNoOrder {
			return alarm{}, false
		}
	}
	failed := whole.failed + whole.erred
	a := whole.alarm(0)
	a.capacity = float64(whole.late-failed) / whole.length.Seconds()
	a.unproven, a.failing = true, float64(failed)/float64(whole.late+whole.prompt)
	// By Little's law, the calls that were waiting at any one time.
	waiting := float64(whole.late) * a.delay.Seconds() / whole.length.Seconds()
	// With calls as slow as long polls a false alarm lasts long, so it takes one
	// more mark of a queue: the last calls to be served were only just in time.
	return a, waiting >= fewCalls/5 && (a.delay < 6*burst || 5*last.lastServed > 3*a.delay)
}

// starving looks for a growing backlog in the scheduler. That one does not
// climb smoothly: the network is read in rounds, each longer than the last.
// Callers that wait for one answer before they send again cause no growth.
func (d *detector) starving(need standard) (alarm, bool) {
	span := min(d.starvedFor, d.last-d.first)
	if span < need.starved {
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
	// With no surge of calls, it may be a batch job that soon ends.
	long := backlog >= need.backlog && (d.surging(span) || a.delay >= 2*burst)
	return a, w.late >= 4 && (long || 4*w.failed > w.late && backlog >= need.backlog/4)
}
