package concurrency

import (
	"cmp"
	"slices"
	"time"
)

// Status is the state of a route's gate, or of all a Limiter's gates.
type Status struct {
	// Limit is the bound on calls in flight where a queue is held short, or 0.
	Limit int
	// Waiting is the calls in the queue.
	Waiting int
	// Refused is the share of calls lately refused there, from 0 to 1.
	Refused float64
}

// A Tenant is one tenant's part in a queue, over the last few seconds.
type Tenant struct {
	Name string
	// Used and Wanted are its shares of all time in service, and of all demand.
	Used, Wanted float64
	Waiting      int
	// Refused is its calls refused each second.
	Refused float64
}

// Status sums up the gates that are holding calls back.
func (l *Limiter) Status(now time.Duration) Status {
	l.mu.Lock()
	defer l.mu.Unlock()
	var sum Status
	var refused, offered float64
	for g := range l.busy {
		s := g.status(now)
		sum.Limit += s.Limit
		sum.Waiting += s.Waiting
		refused, offered = refused+s.Refused*g.offered, offered+g.offered
	}
	sum.Refused = refused / max(offered, 1)
	return sum
}

// Status returns the state of the route's gate, which other routes may share.
func (r *Route) Status(now time.Duration) Status {
	g := r.gate.Load()
	if g == nil || !g.shut.Load() {
		return Status{}
	}
	g.limiter.mu.Lock()
	defer g.limiter.mu.Unlock()
	return g.status(now)
}

func (g *gate) status(now time.Duration) Status {
	g.tick(now)
	s := Status{Waiting: g.queue.len, Refused: g.refusedShare()}
	if g.stall.on {
		s.Limit = g.stall.most
	} else if g.phase != open {
		s.Limit = int(g.bound.Load())
	}
	return s
}

// Heaviest returns up to n tenants, by their demand at the gates that are holding
// calls back. A healthy Limiter has none.
func (l *Limiter) Heaviest(n int) []Tenant {
	byName := map[string]Tenant{}
	var used, wanted float64
	l.mu.Lock()
	for g := range l.busy {
		for _, t := range g.queue.tenants {
			sum := byName[t.name]
			byName[t.name] = Tenant{t.name, sum.Used + t.used, sum.Wanted + t.wanted, sum.Waiting + t.waiting, sum.Refused + t.refused/useMemory.Seconds()}
		}
		for _, class := range g.queue.classes {
			used, wanted = used+class.used, wanted+class.wanted
		}
	}
	l.mu.Unlock()

	var all []Tenant
	for _, t := range byName {
		t.Used, t.Wanted = min(t.Used/max(used, noise), 1), min(t.Wanted/max(wanted, noise), 1)
		all = append(all, t)
	}
	slices.SortFunc(all, func(a, b Tenant) int { return cmp.Or(cmp.Compare(b.Wanted, a.Wanted), cmp.Compare(a.Name, b.Name)) })
	return all[:min(n, len(all))]
}
