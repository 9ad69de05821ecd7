package engine

import (
	"time"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/breaker"
	"github.com/spillway/spillway/observe"
)

func (c *callState) circuit() breaker.Circuit { return c.plan.Circuit(c.endpoint) }

// checkBreaker may hold the call briefly while a recovery is in doubt, for up to
// half of its time until due. It moves p.start on by that wait.
func (c *callState) checkBreaker(p *permit, due time.Duration) *contract.Rejection {
	rule := c.plan.Rule
	if !c.plan.Breaks {
		return nil
	}
	if rule.Breaker.Force == config.ForceOpen {
		return c.refuse(rule.Shadow, observe.BreakerOpen, 0)
	}
	circuit, asked, patience := c.circuit(), p.start, (due-p.start)/2
	if rule.Shadow {
		patience = 0
	}
	for {
		var decision breaker.Decision
		p.ticket, decision = circuit.Allow(&breaker.Call{
			Context: c.call.Ctx, Settings: &rule.BreakerSettings, Now: p.start, Usual: c.endpoint.Latency.Usual(),
			Waited: p.start - asked, MayWait: patience - (p.start - asked), Stream: c.call.Stream,
			Retry: p.retry, Retryable: p.retryable,
		})
		c.reportBreakers(circuit)
		switch {
		case decision.Action == breaker.Pass:
			return nil
		case decision.Action == breaker.Refuse:
			return c.refuse(rule.Shadow, observe.BreakerOpen, decision.After)
		case !c.wait(p, decision.After):
			return c.rejection(observe.DeadlineTooShort, 0)
		}
	}
}

var breakerVerdicts = [...]breaker.Verdict{
	classify.Unclear: breaker.Ignored, classify.Healthy: breaker.Success, classify.Dependency: breaker.Failure,
}

// tellBreaker passes on a permit's outcome.
func (c *callState) tellBreaker(p *permit, now time.Duration) {
	if !c.plan.Breaks {
		return
	}
	result := breaker.Result{
		Context: c.call.Ctx, Settings: &c.plan.Rule.BreakerSettings, Began: p.start, Now: now,
		Verdict: breakerVerdicts[p.blame], Retry: p.retry,
		// A function that names no target may connect to anything.
		Unreachable: p.unreachable && c.call.Target != "",
	}
	if !c.call.Stream {
		result.Took = p.answered - p.start
	}
	circuit := c.circuit()
	circuit.Record(p.ticket, &result)
	c.reportBreakers(circuit)
}

// reportBreakers passes on the changes of state that are waiting, if any. A
// target's are told under the route of the call that caused them.
func (c *callState) reportBreakers(circuit breaker.Circuit) {
	for _, b := range [...]*breaker.Breaker{circuit.Target, circuit.Endpoint} {
		if b != nil && b.Changed() {
			e, info := c.engine, c.plan.Info
			b.Drain(func(change breaker.Change) { e.reportChange(info, change) })
		}
	}
}
