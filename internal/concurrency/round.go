package concurrency

import (
	"math"
	"time"
)

const (
	// A round takes calls for at least shortRound, until it has roundCalls and
	// enough to know their mean to within precision, or for longRound.
	shortRound = 30 * time.Millisecond
	longRound  = time.Second
	roundCalls = 6
	precision  = 0.1
	// roundEnded is the share of its calls that a round waits for.
	roundEnded = 0.97
)

// A round measures the latency at one limit. It picks its calls as they start,
// since the first to end are the quickest.
type round struct {
	number         uint32
	opened, closed time.Duration
	// most is the calls at which it closes, however little it knows.
	most float64
	// full is set if the limit ever held calls back, and slack if it ever did not.
	full, slack           bool
	enrolled, ended, lost int
	// These sum the latencies, the calls' sizes, the squares of their differences
	// from the base, and the starts of the calls still out.
	sum, size, squares, starts float64
}

func (r *round) enrol(now time.Duration) (number uint32) {
	if r.closed != 0 {
		return 0
	}
	if r.opened == 0 {
		r.opened = now
	}
	r.enrolled++
	r.starts += now.Seconds()
	return r.number
}

// finish takes a call's size, which is 1 unless it is of another route than the
// base is, so that a change in the mix of routes is not taken for one in latency.
func (r *round) finish(start time.Duration, took, size, base float64, o Outcome) {
	r.starts -= start.Seconds()
	if o == Ignored {
		r.enrolled--
		if r.enrolled < roundCalls/2 {
			r.closed = 0
		}
		return
	}
	if o != Served {
		r.lost++
	}
	r.ended++
	r.sum, r.size = r.sum+took, r.size+size
	r.squares += (took - size*base) * (took - size*base)
}

// result takes the latency and deviation to expect.
func (r *round) result(base, spread float64, longLived, now time.Duration) (mean, deviation float64, over bool) {
	if r.enrolled == 0 {
		return 0, 0, false
	}
	n, size := float64(max(r.ended, 1)), 1.0
	if r.size > 0 {
		size = r.size / n
	}
	mean = r.sum / n / size
	deviation = math.Sqrt(max(r.squares/n/size/size-(mean-base)*(mean-base), 0))
	if r.closed == 0 {
		open := now - r.opened
		variation := max(deviation, spread) / max(mean, base, noise) / precision
		enough := float64(r.enrolled) >= min(max(roundCalls, variation*variation), r.most) && open >= shortRound
		if !enough && open < max(longRound, seconds(10*base)) {
			return 0, 0, false
		}
		r.closed = now
	}
	out := r.enrolled - r.ended
	waiting := float64(r.ended) < roundEnded*float64(r.enrolled)
	if waiting && now-r.closed < longLived {
		return 0, 0, false
	}
	// A few calls that never end are of another kind. The rest count at their age.
	if !waiting || out > r.ended {
		mean = (r.sum + float64(out)*now.Seconds() - r.starts) / float64(r.enrolled) / size
	}
	return max(mean, worthRefusing.Seconds()), deviation, true
}

// uncertainty is the standard error of a mean, as a share of it.
func (r *round) uncertainty(mean, deviation float64) float64 {
	return deviation / mean / math.Sqrt(float64(max(r.ended, 1)))
}

// A cohort counts the calls still in flight of those that were at some time.
type cohort struct {
	at   time.Duration
	left int
}

func (c *cohort) finish(start time.Duration) {
	if start <= c.at && c.left > 0 {
		c.left--
	}
}

// ages counts the long-lived calls with no list of calls, by a ring of cohorts.
type ages struct {
	aged        cohort
	ring        [8]cohort
	first, next int
}

func (a *ages) finish(start time.Duration) {
	a.aged.finish(start)
	for i := a.first; i < a.next; i++ {
		a.ring[i%len(a.ring)].finish(start)
	}
}

func (a *ages) advance(inFlight int, longLived, now time.Duration) {
	const size = len(a.ring)
	for a.first < a.next && now-a.ring[a.first%size].at >= longLived {
		a.aged = a.ring[a.first%size]
		a.first++
	}
	a.aged.left = min(a.aged.left, inFlight)
	if a.first == a.next || a.next-a.first < size && now-a.ring[(a.next-1)%size].at >= longLived/time.Duration(size) {
		a.ring[a.next%size] = cohort{at: now, left: inFlight}
		a.next++
	}
}
