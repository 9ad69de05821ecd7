package outbound

import (
	"time"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/concurrency"
	"github.com/spillway/spillway/internal/engine/pipeline"
	"github.com/spillway/spillway/observe"
)

// throttles reports whether an outbound call is subject to its endpoint's load. One
// that is part of another has its place already.
func (c *callState) throttles() bool { return c.Plan.Load.Limiter != nil && c.Call.Within == nil }

// checkPushback drops some calls while their endpoint says that it is overloaded.
func (c *callState) checkPushback(now time.Duration) *contract.Rejection {
	if !c.throttles() || c.Endpoint.Pushback.Allow(pipeline.Rank(c.priority), now) {
		return nil
	}
	return c.Refuse(c.Plan.Rule.Shadow, observe.Throttled, pipeline.OverloadWait)
}

// checkRoom takes an attempt's place in flight, and queues for it only if it may.
func (c *callState) checkRoom(p *permit, mayQueue bool) *contract.Rejection {
	if !c.throttles() {
		return nil
	}
	gate := c.engine.Routes.Gate(c.Plan, c.Endpoint, c.Call.Path, p.Start)
	if c.Plan.Load.Limiter.TryAcquire(&p.Load, gate, p.Start) {
		return nil
	}
	return c.Queue(&p.Permit, gate, observe.Throttled, concurrency.Call{
		Priority: pipeline.Rank(c.priority), Due: c.due, Hurried: !mayQueue, Pooled: c.Plan.Load.Pooled, Shadow: c.Plan.Rule.Shadow,
	})
}

// leaveRoom gives back an attempt's place in flight as its answer begins.
func (c *callState) leaveRoom(p *permit, result *classify.Result) {
	outcome := concurrency.Ignored
	if !c.Call.Stream {
		outcome = pipeline.LoadOutcome(result)
	}
	p.Load.Release(p.answered, outcome)
}

// heard tells an endpoint's pushback of an answer.
func (c *callState) heard(now time.Duration, result *classify.Result) {
	if c.throttles() {
		c.Endpoint.Pushback.Record(pipeline.Rank(c.priority), now, result.Reason == string(observe.Overloaded))
	}
}
