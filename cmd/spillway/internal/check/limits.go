package check

import (
	"fmt"
	"slices"

	"github.com/spillway/spillway/policy"
)

// placedLimit is a limit in force, and where it is written.
type placedLimit struct {
	policy.Limit
	key string
}

// limits returns all that govern the rule's calls: its own, and its section's.
func (r *rule) limits() (all []placedLimit) {
	if r.exempt() {
		return nil
	}
	section, owner := r.service.resolved.Outbound, r.key
	if r.direction == policy.Inbound {
		section = r.service.resolved.Inbound
	}
	if r.own.Limits == nil {
		owner = string(r.direction) + ".defaults"
	}
	add := func(owner string, limits []policy.Limit, mode policy.Mode) {
		for i, l := range limits {
			if mode != policy.Shadow {
				all = append(all, placedLimit{l, fmt.Sprintf("%s.limits[%d]", owner, i)})
			}
		}
	}
	add(owner, r.Limits, r.Mode)
	add(string(r.direction), section.Limits, section.Defaults.Mode)
	return all
}

// whole reports whether all of one caller's calls to a method share the limit.
func (l placedLimit) whole() bool {
	split := func(k policy.Key) bool {
		return !slices.Contains([]policy.Key{policy.PerMethod, policy.PerRule, policy.PerIP, policy.PerCaller}, k)
	}
	return !slices.ContainsFunc(l.Per, split) && l.Quota == "" && (l.Tier == "" || l.Tier == policy.PerCaller)
}

// callerLimit checks that a caller does not allow itself more than its callee admits.
func (c *checker) callerLimit(r *rule) {
	var own *placedLimit
	for _, l := range r.limits() {
		if l.whole() && (own == nil || l.Rate.PerSecond() < own.Rate.PerSecond()) {
			own = &l
		}
	}
	if own == nil {
		return
	}
	sends := own.Rate.PerSecond() / float64(r.Cost)
	for _, callee := range r.next {
		for _, l := range callee.limits() {
			tier, listed := l.Tiers[r.service.written.Service]
			if listed && r.Propagate == policy.On {
				l.Rate = tier.Rate
			}
			admits := l.Rate.PerSecond() / float64(callee.Cost)
			if own.Scope == policy.ClusterWide && l.Scope == policy.Local {
				// A whole cluster's calls spread over the callee's instances.
				admits *= float64(callee.service.resolved.Cluster.Instances)
			}
			if l.whole() && sends > admits*(1+1e-9) {
				c.find(Limit, r.service.written.Locate(own.key+".rate"), "%v may send %.6g calls a second, but %v admits %.6g (%s); lower this limit, or raise that one",
					r, sends, callee, admits, cite(callee.service.written.Locate(l.key+".rate")))
			}
		}
	}
}

// fleetSize points out a cluster limit that an instance would take whole, were
// it to start while the store is away.
func (c *checker) fleetSize(s *service) {
	if s.written.Cluster.Instances != 0 || s.resolved.Cluster.OnFailure != policy.ShareRate {
		return
	}
	for _, r := range slices.Concat(s.inbound, s.outbound) {
		for _, l := range r.limits() {
			if l.Scope == policy.ClusterWide {
				c.note(Limit, s.written.Locate(l.key+".scope"), "each instance that starts while the store is away admits this whole rate; set cluster.instances to the usual number")
				return
			}
		}
	}
}
