// Package replicas lists the groups of replicas that an engine's calls have gone
// to. The groups belong to the clients that made them, and go when those do.
package replicas

import (
	"cmp"
	"runtime"
	"slices"
	"sync"
	"time"
	"weak"

	"github.com/spillway/spillway/internal/balance"
	"github.com/spillway/spillway/observe"
)

// mostGroups bounds the list. Groups beyond it work, but do not show.
const mostGroups = 4096

// List is safe for concurrent use. Its zero value is ready.
type List struct {
	// names maps a weak.Pointer[balance.Group] to its name.
	names sync.Map

	mu    sync.Mutex
	count int
}

type name struct{ target, place string }

// Note lists the places that a call to target could go to.
func (l *List) Note(target string, ticket *balance.Ticket) {
	for _, group := range ticket.Places() {
		if _, ok := l.names.Load(group.Weak()); !ok {
			l.add(group, name{target, PlaceOf(group, target, ticket)})
		}
	}
}

// PlaceOf names one of a ticket's groups. The first goes by its target.
func PlaceOf(group *balance.Group, target string, ticket *balance.Ticket) string {
	if group == ticket.Places()[0] {
		return target
	}
	return group.Name()
}

func (l *List) add(group *balance.Group, n name) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.count >= mostGroups {
		return
	}
	if _, listed := l.names.LoadOrStore(group.Weak(), n); !listed {
		l.count++
		runtime.AddCleanup(group, l.remove, group.Weak())
	}
}

func (l *List) remove(key weak.Pointer[balance.Group]) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.names.Delete(key)
	l.count--
}

var states = [...]observe.ReplicaState{
	balance.Serving: observe.ReplicaServing, balance.Warming: observe.ReplicaWarming, balance.Slow: observe.ReplicaSlow,
	balance.Ejected: observe.ReplicaEjected, balance.Down: observe.ReplicaDown,
}

// Status describes the groups that have members, each target's own first.
func (l *List) Status(now time.Time) (all []observe.ReplicaGroup) {
	for key, value := range l.names.Range {
		group, n := key.(weak.Pointer[balance.Group]).Value(), value.(name)
		if group == nil {
			continue
		}
		state, members := group.Status(now)
		status := observe.ReplicaGroup{Target: n.target, Place: n.place, State: states[state]}
		for _, r := range members {
			status.Replicas = append(status.Replicas, observe.ReplicaStatus{
				Address: r.Name, State: states[r.State], InFlight: r.InFlight, Latency: r.Latency,
				Calls: r.Calls, Failures: r.Failures, Ejections: r.Ejections,
			})
		}
		if len(members) > 0 {
			all = append(all, status)
		}
	}
	later := func(g observe.ReplicaGroup) string {
		if g.Place == g.Target {
			return ""
		}
		return g.Place
	}
	slices.SortFunc(all, func(a, b observe.ReplicaGroup) int {
		return cmp.Or(cmp.Compare(a.Target, b.Target), cmp.Compare(later(a), later(b)))
	})
	return all
}
