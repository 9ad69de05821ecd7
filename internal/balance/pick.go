package balance

import (
	"math"
	"math/bits"
	"slices"
	"time"
)

const (
	// A pick compares two sound replicas, and looks at no more than mostDraws to
	// find them. Taking the best of all would send every client to the same one.
	contenders = 2
	mostDraws  = 8
	// avoided is the slowness from which a replica is not one of the two.
	avoided = 2
	// lastResort is the factor on the cost of a replica that is to be passed over.
	lastResort = 1e12

	// A replica that has had no call for both of these gets one, since nothing
	// else would show that it is no longer slow.
	neglectTime   = time.Second
	neglectRounds = 10
)

// choose returns the replica for an attempt, or nil if there is none but those
// to avoid. Only a call's first attempt is risked on a probe.
func (g *Group) choose(avoid []*replica, stream bool, now time.Duration) *replica {
	first := len(avoid) == 0
	if first && len(g.ejected) > 0 && now >= g.nextProbe {
		if r := g.dueProbe(now); r != nil {
			return r
		}
	}
	var best *replica
	least := math.Inf(1)
	n := len(g.serving)
	for i, draws, sound := 0, 0, 0; i < n && draws < mostDraws && sound < contenders; i++ {
		offset, _ := bits.Mul64(g.random.Uint64(), uint64(n-i))
		j := i + int(offset)
		g.serving[i], g.serving[j] = g.serving[j], g.serving[i]
		r := g.serving[i]
		if slices.Contains(avoid, r) {
			continue
		}
		draws++
		load := r.waiting
		if stream {
			load += r.open
		}
		slowness := g.slowness(r)
		cost := float64(load+1) * slowness
		switch {
		case g.picks < r.record.benchedUntil, now < r.warmAt && g.chance() > r.share(now):
			cost *= lastResort
		case first && slowness > 1 && g.neglects(r, now):
			return r
		case slowness < avoided:
			sound++
		}
		if cost < least {
			best, least = r, cost
		}
	}
	return best
}

// neglects waits longer for a replica that owes an answer, the longer it has.
func (g *Group) neglects(r *replica, now time.Duration) bool {
	return now-r.pickedAt > max(neglectTime, g.silence(r).wall/2) &&
		g.picks-r.pickedTurn > neglectRounds*uint64(len(g.serving))
}

func (g *Group) dueProbe(now time.Duration) *replica {
	next := time.Duration(math.MaxInt64)
	for _, r := range g.ejected {
		if r.probeDue(now, g.picks) {
			r.postpone(now, g.picks, g.chance())
			return r
		}
		next = min(next, r.probeAt)
	}
	g.nextProbe = next
	return nil
}

// chooseEjected is for a call that has tried every other replica.
func (g *Group) chooseEjected(avoid []*replica) *replica {
	for _, r := range g.ejected {
		if !slices.Contains(avoid, r) {
			return r
		}
	}
	return nil
}
