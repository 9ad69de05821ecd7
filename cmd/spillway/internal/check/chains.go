package check

import (
	"math"
	"slices"
)

// path is a chain of rules, and nil is the empty one.
type path struct {
	rule *rule
	rest *path
	// weight is the logarithm of the product of the rules' sends, which could overflow.
	weight float64
}

// heavier returns b only if it outweighs a by more than rounding could.
func heavier(a, b *path) *path {
	const rounding = 1e-9
	if a == nil || b.weight > a.weight+rounding {
		return b
	}
	return a
}

// heaviest returns the path with the largest product of sends. If calls can go round
// in a cycle there is none, and it returns the rules of one cycle.
func heaviest(rules []*rule) (best *path, cycle []*rule) {
	// A rule maps to nil while it is on the trail.
	from := map[*rule]*path{}
	var trail []*rule
	var visit func(*rule) (acyclic bool)
	visit = func(r *rule) bool {
		known, seen := from[r]
		if seen && known == nil {
			cycle = trail[slices.Index(trail, r):]
		}
		if seen {
			return cycle == nil
		}
		from[r], trail = nil, append(trail, r)
		p := &path{rule: r, weight: math.Log(float64(r.sends()))}
		for _, next := range r.next {
			if !visit(next) {
				return false
			}
			p.rest = heavier(p.rest, from[next])
		}
		if p.rest != nil {
			p.weight += p.rest.weight
		}
		from[r], trail = p, trail[:len(trail)-1]
		return true
	}
	for _, r := range rules {
		if !visit(r) {
			return nil, cycle
		}
		best = heavier(best, from[r])
	}
	return best, nil
}
