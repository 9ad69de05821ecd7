package balance

import (
	"math"
	"slices"
	"time"

	"github.com/spillway/spillway/internal/stats"
)

const (
	// A replica is ejected when, since it began to fail, it has failed at least
	// fewestFailures calls, leastRate of its calls, and leastExcess times the
	// others' share, and chance is no explanation.
	fewestFailures = 3
	leastRate      = 0.05
	leastExcess    = 2
	// proof is the log-likelihood ratio that rules out chance, and repeatProof
	// the same on probation. Both grow with the others' recent failures, each of
	// which was one more occasion for a coincidence.
	proof         = 9
	repeatProof   = 6
	proofPerLog   = 2
	failureMemory = time.Minute
	// longestCase is how many of a replica's calls are compared at most, so that
	// a long time of shared failures does not hide a change.
	longestCase = 200

	// A failure benches a replica for a round of calls, doubled for each in a row
	// up to this many times. So one that fails quickly gets no more than its share.
	mostDoublings = 3

	// The rest are drowning if their latency, as a logarithm, or their share of
	// failures has risen by this much since the first ejection.
	drowningLatency  = 1.1
	drowningFailures = 0.25
	// truce is how long after that only useless replicas are ejected.
	truce = time.Minute
	// useless is the share of failures from which a replica relieves nobody.
	useless = 0.9
	// rateWeight is the weight of one call in a group's share of failures.
	rateWeight = 1.0 / 32
)

// tally counts calls that were judged.
type tally struct{ calls, failed uint64 }

func (t *tally) add(failed bool) {
	t.calls++
	if failed {
		t.failed++
	}
}

func (t tally) minus(u tally) tally { return tally{t.calls - u.calls, t.failed - u.failed} }

func (t tally) rate() float64 { return float64(t.failed) / float64(max(t.calls, 1)) }

// likelihood is the logarithm of the chance of these results at their own rate.
func (t tally) likelihood() float64 {
	if t.failed == 0 || t.failed == t.calls {
		return 0
	}
	rate := t.rate()
	return float64(t.failed)*math.Log(rate) + float64(t.calls-t.failed)*math.Log(1-rate)
}

// fading is a count that is forgotten with time.
type fading struct {
	count float64
	at    time.Duration
}

func (f *fading) add(now time.Duration) {
	f.count, f.at = f.count*stats.Decay(max(now-f.at, 0), failureMemory)+1, now
}

// record is one replica's failures.
type record struct {
	tally
	streak       uint
	benchedUntil uint64
	recent       fading
	// A case is opened by a failure. own is the replica's calls since, and
	// groupBefore what the group had counted until then.
	own, groupBefore tally
	// ejectedRate is the share of failures for which it was ejected.
	ejectedRate float64
}

// failures is those of the replicas in service.
type failures struct {
	tally
	rate   float64
	recent fading
	// culprits are the replicas of the last failures.
	culprits [2]*replica
	// calmLatency and calmRate are from before the first ejection.
	calmLatency, calmRate float64
	truceUntil            time.Duration
}

// judge counts a result of a replica in service, and may eject it.
func (g *Group) judge(r *replica, failed bool, now time.Duration) {
	f, rec := &g.failures, &r.record
	if rec.own.calls >= longestCase || rec.own.rate() < leastRate {
		rec.own, rec.groupBefore = tally{}, f.tally
	}
	f.add(failed)
	rec.own.add(failed)
	f.rate -= rateWeight * f.rate
	if !failed {
		rec.streak, rec.benchedUntil = 0, 0
		return
	}
	f.rate += rateWeight
	f.recent.add(now)
	rec.recent.add(now)
	rec.benchedUntil = g.picks + uint64(len(g.serving))<<min(rec.streak, mostDoublings)
	rec.streak++
	if g.isOutlier(r, now) && g.canSpare(r, now) {
		g.eject(r, now)
	}
}

// isOutlier compares a replica with the others over the same stretch of time,
// so that a fault which all share is no evidence, even as it begins.
func (g *Group) isOutlier(r *replica, now time.Duration) bool {
	own := r.record.own
	all := g.failures.minus(r.record.groupBefore)
	others := all.minus(own)
	if own.failed < fewestFailures || own.rate() < leastExcess*others.rate() {
		return false
	}
	needed := float64(proof)
	if now < r.trustedAt {
		needed = repeatProof
	}
	needed += proofPerLog * math.Log1p(max(g.failures.recent.count-r.record.recent.count, 0))
	return own.likelihood()+others.likelihood()-all.likelihood() >= needed
}

func (g *Group) canSpare(r *replica, now time.Duration) bool {
	return len(g.ejected) < g.ready()/2 && (now >= g.failures.truceUntil || r.record.own.rate() >= useless)
}

func (g *Group) eject(r *replica, now time.Duration) {
	if len(g.ejected) == 0 {
		g.failures.calmLatency, g.failures.calmRate = g.pace.log, g.failures.rate
	}
	r.eject(now, g.picks, g.chance())
	r.ejections++
	r.record.ejectedRate = r.record.own.rate()
	g.failures.recent.count = max(g.failures.recent.count-r.record.recent.count, 0)
	r.record = record{tally: r.record.tally, ejectedRate: r.record.ejectedRate}
	g.serving = slices.DeleteFunc(g.serving, func(other *replica) bool { return other == r })
	g.ejected = append(g.ejected, r)
	g.nextProbe = now
	g.note(Change{Replica: r.Name, Ejected: true, Rest: r.probeAt - now})
}

// probed counts a result of an ejected replica.
func (g *Group) probed(r *replica, failed bool, now time.Duration) {
	g.nextProbe = now
	if failed {
		r.backOff(now, g.picks, g.chance())
	} else if r.pass(now) {
		g.restore(r, now)
	}
}

func (g *Group) restore(r *replica, now time.Duration) {
	r.restore(now)
	r.speed = speed{}
	g.ejected = slices.DeleteFunc(g.ejected, func(other *replica) bool { return other == r })
	g.serving = append(g.serving, r)
	g.note(Change{Replica: r.Name})
}

// keepEnough restores a replica if those that were in service have all gone.
func (g *Group) keepEnough(now time.Duration) {
	for len(g.serving) == 0 && len(g.ejected) > 0 {
		g.restore(g.ejected[0], now)
	}
}

// relieve brings back at once every replica that served some of its calls, if
// the rest cannot bear the load without them.
func (g *Group) relieve(now time.Duration) {
	f := &g.failures
	if len(g.ejected) == 0 || g.pace.log < f.calmLatency+drowningLatency && f.rate < f.calmRate+drowningFailures {
		return
	}
	f.calmLatency, f.calmRate, f.truceUntil = g.pace.log, f.rate, now+truce
	for _, r := range slices.Clone(g.ejected) {
		if r.record.ejectedRate < useless {
			g.restore(r, now)
			r.warmAt = now
		}
	}
}

// alone notes a failure, and reports whether the group's last ones were all
// this replica's. A share of failures would not do: one endpoint that fails on
// every replica may be a small part of the calls.
func (g *Group) alone(r *replica, now time.Duration) bool {
	f := &g.failures
	if now-f.recent.at > failureMemory {
		clear(f.culprits[:])
	}
	alone := len(g.serving) > 1
	for _, culprit := range f.culprits {
		alone = alone && (culprit == nil || culprit == r || culprit.out || !culprit.Ready)
	}
	f.culprits = [...]*replica{r, f.culprits[0]}
	return alone
}

// mostChanges bounds those that wait to be reported.
const mostChanges = 1024

func (g *Group) note(change Change) {
	if len(g.changes) < mostChanges {
		g.changes = append(g.changes, change)
	}
}
