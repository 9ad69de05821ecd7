package admin

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/spillway/spillway/observe"
)

// replicaGroup is one place of a dependency, with its worst replicas first.
type replicaGroup struct {
	observe.ReplicaGroup
	// States counts the replicas in each state, listed or not.
	States map[observe.ReplicaState]int `json:"states"`
}

func isOut(state observe.ReplicaState) bool {
	return state == observe.ReplicaEjected || state == observe.ReplicaDown
}

func (g *replicaGroup) out() int {
	return g.States[observe.ReplicaEjected] + g.States[observe.ReplicaDown]
}

// replicasOf puts the groups that have lost replicas first.
func replicasOf(s *observe.Status) []replicaGroup {
	groups := make([]replicaGroup, len(s.Replicas))
	rank := func(r observe.ReplicaStatus) int { return slices.Index(observe.ReplicaStates[:], r.State) }
	for i, g := range s.Replicas {
		slices.SortFunc(g.Replicas, func(a, b observe.ReplicaStatus) int {
			return cmp.Or(cmp.Compare(rank(b), rank(a)), cmp.Compare(a.Address, b.Address))
		})
		groups[i] = replicaGroup{g, map[observe.ReplicaState]int{}}
		for _, r := range g.Replicas {
			groups[i].States[r.State]++
		}
	}
	slices.SortStableFunc(groups, func(a, b replicaGroup) int { return trueFirst(a.out() > 0, b.out() > 0) })
	return groups
}

// replicaFindings has at most one for each group.
func replicaFindings(groups []replicaGroup) (all []finding) {
	for _, g := range groups {
		subject := g.Target
		if g.Place != g.Target {
			subject = fmt.Sprintf("%s, where %s fails over,", g.Place, g.Target)
		}
		add := func(kind string, weight severity, state, detail string) {
			all = append(all, finding{Key: fmt.Sprint(kind, " ", g.Target, " ", g.Place), Severity: weight, Title: subject + " " + state, Detail: detail})
		}
		standby := slices.IndexFunc(groups, func(other replicaGroup) bool {
			return other.Target == g.Target && other.Place != g.Target && !isOut(other.State)
		})
		out, slow, size := g.out(), g.States[observe.ReplicaSlow], len(g.Replicas)
		switch {
		case isOut(g.State) && g.Place == g.Target && standby >= 0:
			add("failover", warning, "has failed over to "+groups[standby].Place, "Calls return once it passes a probe.")
		case out > 0:
			weight := notice
			if 2*out >= size {
				weight = warning
			}
			add("replicas", weight, fmt.Sprintf("has %d of %d replicas out of service", out, size), statesOf(g.Replicas[:out]))
		case slow > 0:
			add("slow replicas", notice, fmt.Sprintf("has %d of %d replicas running slowly", slow, size), statesOf(g.Replicas[:slow]))
		}
	}
	return all
}

func statesOf(replicas []observe.ReplicaStatus) string {
	const named = 3
	var parts []string
	for _, r := range first(replicas, named) {
		parts = append(parts, fmt.Sprintf("%s is %s", r.Address, r.State))
	}
	if len(replicas) > named {
		parts = append(parts, fmt.Sprintf("there are %d more", len(replicas)-named))
	}
	return listOf(parts) + "."
}
