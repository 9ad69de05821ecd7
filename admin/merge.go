package admin

import "github.com/spillway/spillway/policy"

// merged joins the routes that have the same names, as those of a full table
// can. The history follows a route by its names.
func merged(s policy.Status) policy.Status {
	places := make(map[policy.Route]int, len(s.Routes))
	routes := s.Routes[:0]
	for _, r := range s.Routes {
		i, seen := places[r.Route]
		if !seen {
			places[r.Route] = len(routes)
			routes = append(routes, r)
			continue
		}
		to := &routes[i]
		to.Calls, to.Rejects = sum(to.Calls, r.Calls), sum(to.Rejects, r.Rejects)
		to.Shadowed, to.Fallbacks = sum(to.Shadowed, r.Shadowed), sum(to.Fallbacks, r.Fallbacks)
		to.Retries, to.Hedges, to.Faults = to.Retries+r.Retries, to.Hedges+r.Hedges, to.Faults+r.Faults
		to.InFlight, to.Waiting = to.InFlight+r.InFlight, to.Waiting+r.Waiting
		to.P50, to.P99 = max(to.P50, r.P50), max(to.P99, r.P99)
		if levelOf(r.Breaker) > levelOf(to.Breaker) {
			to.Breaker = r.Breaker
		}
	}
	s.Routes = routes
	return s
}

func sum[K comparable](a, b map[K]uint64) map[K]uint64 {
	if a == nil {
		return b
	}
	for key, n := range b {
		a[key] += n
	}
	return a
}
