package route

// apart returns the plan for one outbound call that has no room for a route of its
// own. It is counted with the others of its rule, and yet has its own target's
// limits, bulkhead and retry budget. Nothing holds the plan beyond the call: what a
// limit must remember goes in the bounded table of keys, and the rest lasts while
// some call to that target is in flight.
func (t *Table) apart(common *Plan, kind kind, k key) *Plan {
	p, policy := *common, common.Policy
	p.Limits = t.meters.BindTransient(policy.describe(kind, k, p.Rule), p.Rule.limits, policy.Out.limits, common.Limits)
	p.Bulkhead = t.bulkheadFor(kind, k, p.Rule)
	p.Target = t.targetFor(kind, k)
	return &p
}
