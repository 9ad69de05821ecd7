package breaker

// Circuit is the breakers on a call's way: its endpoint's, and the one that
// all endpoints of its target share, if it has a target.
//
// The target's breaker opens when the target cannot be reached, and then stops
// every call. With no settings written, it also opens when several endpoints
// fail and none succeeds, so that one outage is one trip. It then stops only
// the endpoints that have failed.
type Circuit struct{ Endpoint, Target *Breaker }

// Permit is a call's leave to pass. The zero Permit is never counted.
type Permit struct{ endpoint, target ticket }

// Probe reports whether a recovery is waiting for this call's result.
func (p Permit) Probe() bool { return p.endpoint.probe != 0 || p.target.probe != 0 }

// State returns the worst state among the breakers that govern the endpoint.
func (c Circuit) State() State {
	if c.Target != nil && c.governed() {
		return max(c.Endpoint.State(), c.Target.State())
	}
	return c.Endpoint.State()
}

// governed reports whether the target's breaker has a say on the endpoint's calls.
func (c Circuit) governed() bool {
	return c.Target.State() == Closed || c.Target.whole.Load() || c.Endpoint.failing.Load()
}

// Allow decides on a call. If it passes, Record must follow exactly once.
func (c Circuit) Allow(call *Call) (permit Permit, decision Decision) {
	switch {
	case c.Target == nil:
	case c.governed():
		permit.target, decision = c.Target.allow(call, c.Endpoint)
		if decision.Action != Pass {
			return Permit{}, decision
		}
	default:
		permit.target = c.Target.ticket()
	}
	permit.endpoint, decision = c.Endpoint.allow(call, c.Endpoint)
	if decision.Action != Pass && c.Target != nil {
		c.Target.record(permit.target, &Result{Context: call.Context, Settings: call.Settings, Now: call.Now}, c.Endpoint)
		return Permit{}, decision
	}
	return permit, decision
}

// Record counts the result of a call that passed.
func (c Circuit) Record(permit Permit, r *Result) {
	if c.Target == nil {
		c.Endpoint.record(permit.endpoint, r, c.Endpoint)
		return
	}
	shared := c.asTargetSees(permit, *r)
	tripped := c.Target.record(permit.target, &shared, c.Endpoint)

	own, state := *r, c.Target.State()
	own.widespread = shared.widespread
	switch {
	case r.Verdict == Success && state == Closed && c.Endpoint.failing.Load():
		c.Endpoint.failing.Store(false)
	case shared.Verdict == Failure:
		c.Endpoint.failing.Store(true)
	}
	if tripped || shared.Verdict == Failure && state >= HalfOpen {
		own.Verdict = Ignored // The target has taken the blame.
	}
	if c.Endpoint.record(permit.endpoint, &own, c.Endpoint) && !r.Unreachable {
		c.Target.forgive()
	}
}

func (c Circuit) asTargetSees(permit Permit, r Result) Result {
	if r.Settings.SlowCall > 0 {
		r.Took = 0 // Slowness is an endpoint's own.
	}
	switch {
	case r.Verdict != Failure || r.Unreachable:
	case !r.Settings.automatic():
		r.Verdict = Success // Written keys are about an endpoint, and it was reached.
	case c.Endpoint.State() != Closed && permit.target.probe == 0:
		r.Verdict = Ignored // It is known to be broken.
	}
	return r
}
