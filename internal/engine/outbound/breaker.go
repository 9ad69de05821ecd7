package outbound

import (
	"time"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/breaker"
	"github.com/spillway/spillway/observe"
)

func (c *callState) circuit() breaker.Circuit { return c.Plan.Circuit(c.Endpoint) }

// checkBreaker may hold the call briefly while a recovery is in doubt, for up to
// half of its time until due. It moves p.Start on by that wait.
func (c *callState) checkBreaker(p *permit, due time.Duration) *contract.Rejection {
	rule := c.Plan.Rule
	if !c.Plan.Breaks {
		return nil
	}
	if rule.Breaker.Force == config.ForceOpen {
		return c.Refuse(rule.Shadow, observe.BreakerOpen, 0)
	}
	circuit, asked, patience := c.circuit(), p.Start, (due-p.Start)/2
	if rule.Shadow {
		patience = 0
	}
	for {
		var decision breaker.Decision
		p.ticket, decision = circuit.Allow(&breaker.Call{
			Context: c.Call.Ctx, Settings: &rule.BreakerSettings, Now: p.Start, Usual: c.Endpoint.Latency.Usual(),
			Waited: p.Start - asked, MayWait: patience - (p.Start - asked), Stream: c.Call.Stream,
			Retry: p.retry, Retryable: p.retryable,
		})
		c.reportBreakers(circuit)
		switch {
		case decision.Action == breaker.Pass:
			return nil
		case decision.Action == breaker.Refuse:
			return c.Refuse(rule.Shadow, observe.BreakerOpen, decision.After)
		case !c.Wait(&p.Permit, decision.After):
			return c.Rejection(observe.DeadlineTooShort, 0)
		}
	}
}

var breakerVerdicts = [...]breaker.Verdict{
	classify.Unclear: breaker.Ignored, classify.Healthy: breaker.Success, classify.Dependency: breaker.Failure,
}

// tellBreaker passes on a permit's outcome.
func (c *callState) tellBreaker(p *permit, now time.Duration) {
	if !c.Plan.Breaks {
		return
	}
	result := breaker.Result{
		Context: c.Call.Ctx, Settings: &c.Plan.Rule.BreakerSettings, Began: p.Start, Now: now,
		Verdict: breakerVerdicts[p.blame], Retry: p.retry,
		// A function that names no target may connect to anything.
		Unreachable: p.unreachable && c.Call.Target != "",
	}
	if !c.Call.Stream {
		result.Took = p.answered - p.Start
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
			e, info := c.engine, c.Plan.Info
			b.Drain(func(change breaker.Change) { e.ReportChange(info, change) })
		}
	}
}
