package concurrency

import (
	"math"
	"time"
)

const (
	// A trial allows for trialLag latencies of calls to be under way, and for
	// trialSigmas of chance.
	trialLag, trialSigmas = 2, 4
	// trialMemory is how many calls show the latency.
	trialMemory = 8
	// emptyTrials is how many in a row must leave no backlog to show that none forms.
	emptyTrials = 2
)

// A trial decides whether a stall behind a pool may end though calls are still slow.
// The pool hides its queue, but not during the stall, when every call comes through
// to be refused. So a trial lets all calls in, and passes if they end as fast as they
// were coming. If not, the stall resumes and flushes the pool's queue. An empty one
// shows that the callers are workers that wait their turn, and cannot pile up.
type trial struct {
	pooled bool
	// since is that of the stall which the counts are of.
	since time.Duration
	came  float64
	// latency is the mean of the last few calls, in seconds.
	latency float64
	empty   int

	running bool
	// The last one began with these. rate is in calls a second.
	began                  time.Duration
	rate, took, cameBefore float64
	endedBefore            int64
	// It failed with so many calls missing, which are looked for at flushedAt.
	missing         float64
	flushedAt, next time.Duration
}

func (t *trial) tick(g *gate, arrived float64, now time.Duration) {
	if t.since != g.stall.since {
		*t = trial{pooled: t.pooled, since: g.stall.since}
	}
	t.came += arrived
	expected := t.rate * (now - t.began).Seconds()
	missing := expected - (t.came - t.cameBefore)
	due := max(expected-trialLag*t.took*t.rate, 0)
	switch {
	case t.running && beyondChance(due-float64(g.ended.Load()-t.endedBefore), due):
		t.running, t.missing = false, missing
		t.flushedAt, t.next = now+seconds(trialLag*t.took), now+seconds(lasting*t.took)
	case t.flushedAt != 0 && now >= t.flushedAt:
		t.flushedAt = 0
		t.empty++
		if missing < t.missing/2 || !beyondChance(t.missing, expected) {
			t.empty = 0
		}
	case g.inFlight() > g.stall.most+stallCalls:
		// What the last one let in must end first, and leave the latency.
		t.next = now + seconds(lasting*t.took)
	}
}

func beyondChance(shortfall, of float64) bool { return shortfall > trialSigmas*math.Sqrt(of) }

// serve notes a call that was served during the stall.
func (t *trial) serve(took float64) {
	if t.latency == 0 {
		t.latency = took
	}
	t.latency += (took - t.latency) / trialMemory
}

// passed reports whether a latency that has lasted may become the usual one, and
// begins a trial if it takes one to tell.
func (t *trial) passed(g *gate, now time.Duration) bool {
	switch {
	case !t.pooled, t.empty >= emptyTrials:
		return true
	case t.running:
		return now-t.began > seconds(lasting*t.took)
	case now >= t.next:
		t.running, t.began, t.cameBefore, t.endedBefore = true, now, t.came, g.ended.Load()
		t.rate, t.took = t.came/(now-t.since).Seconds(), t.latency
	}
	return false
}
