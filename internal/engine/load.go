package engine

import (
	"context"
	"time"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/concurrency"
	"github.com/spillway/spillway/observe"
)

const (
	// overloadWait is what a call that is refused for overload is told to wait.
	overloadWait = time.Second
	// listedTenants is how many Status lists.
	listedTenants = 10
	// usualKey is the bytes of a call's keys that need no allocation.
	usualKey = 128
)

// checkLoad takes an inbound call's place in flight, and may queue for it until due.
func (c *callState) checkLoad(a *Admission, p *permit, due time.Duration) *contract.Rejection {
	load := &c.plan.Load
	if load.Limiter == nil {
		return nil
	}
	gate := c.engine.routes.Gate(c.plan, c.endpoint, c.call.Path, p.start)
	if load.Limiter.TryAcquire(&p.load, gate, p.start) {
		return nil
	}
	var name [usualKey]byte
	return c.queue(p, gate, observe.Overloaded, concurrency.Call{
		Priority: rank(a.scope.read().priority), Tenant: string(c.call.AppendName(name[:0], load.TenantKeys)),
		Due: due, Shadow: c.plan.Policy.In.Defaults.Shadow,
	})
}

// throttles reports whether an outbound call is subject to its endpoint's load. One
// that is part of another has its place already.
func (c *callState) throttles() bool { return c.plan.Load.Limiter != nil && c.call.Within == nil }

// checkPushback drops some calls while their endpoint says that it is overloaded.
func (c *callState) checkPushback(now time.Duration) *contract.Rejection {
	if !c.throttles() || c.endpoint.Pushback.Allow(rank(c.priority), now) {
		return nil
	}
	return c.refuse(c.plan.Rule.Shadow, observe.Throttled, overloadWait)
}

// checkRoom takes an attempt's place in flight, and queues for it only if it may.
func (c *callState) checkRoom(p *permit, mayQueue bool) *contract.Rejection {
	if !c.throttles() {
		return nil
	}
	gate := c.engine.routes.Gate(c.plan, c.endpoint, c.call.Path, p.start)
	if c.plan.Load.Limiter.TryAcquire(&p.load, gate, p.start) {
		return nil
	}
	return c.queue(p, gate, observe.Throttled, concurrency.Call{
		Priority: rank(c.priority), Due: c.due, Hurried: !mayQueue, Pooled: c.plan.Load.Pooled, Shadow: c.plan.Rule.Shadow,
	})
}

// queue waits for a place in flight, and moves p.start on by that wait.
func (c *callState) queue(p *permit, gate *concurrency.Route, reason observe.Reason, call concurrency.Call) *contract.Rejection {
	c.counts().Waiting.Add(1)
	verdict, waited := c.plan.Load.Limiter.Acquire(c.call.Ctx, &p.load, gate, call, p.start)
	c.counts().Waiting.Add(-1)
	p.start += waited
	switch {
	case verdict == concurrency.Refused:
		return c.refuse(call.Shadow, reason, overloadWait)
	case verdict == concurrency.Abandoned:
		return c.rejection(observe.DeadlineTooShort, 0)
	case waited > 0:
		c.emit(observe.Event{Kind: observe.EventWait, Duration: waited})
	}
	return nil
}

func rank(p config.Priority) int { return int(p - config.Low) }

// loadOutcome tells the limiter what an answer says of the time that calls take.
func loadOutcome(result *classify.Result) concurrency.Outcome {
	switch {
	case result.Reason != "" || result.Unsent || result.Class == classify.Ignored:
		return concurrency.Ignored
	case result.Class == classify.Timeout || result.Class == classify.Cancelled:
		return concurrency.Expired
	case result.Class == classify.Failure:
		return concurrency.Failed
	}
	return concurrency.Served
}

// leaveRoom gives back an attempt's place in flight as its answer begins.
func (c *callState) leaveRoom(p *permit, result *classify.Result) {
	outcome := concurrency.Ignored
	if !c.call.Stream {
		outcome = loadOutcome(result)
	}
	p.load.Release(p.answered, outcome)
}

// heard tells an endpoint's pushback of an answer.
func (c *callState) heard(now time.Duration, result *classify.Result) {
	if c.throttles() {
		c.endpoint.Pushback.Record(rank(c.priority), now, result.Reason == string(observe.Overloaded))
	}
}

// bulkheadKey names the call's part of its bulkhead.
func (c *callState) bulkheadKey() concurrency.Key {
	keys := c.plan.Load.BulkheadKeys
	if len(keys) == 0 {
		return 0
	}
	var name [usualKey]byte
	return concurrency.KeyOf(c.call.Append(name[:0], keys))
}

func (e *Engine) shedderStatus(now time.Duration) observe.ShedderStatus {
	server := e.routes.Server.Status(now)
	s := observe.ShedderStatus{Level: server.Refused, Limit: server.Limit, Waiting: server.Waiting}
	for _, tenant := range e.routes.Server.Heaviest(listedTenants) {
		s.Tenants = append(s.Tenants, observe.TenantStatus(tenant))
	}
	return s
}

type priorityKey struct{}

// WithPriority returns a context whose calls have the program's own priority.
func WithPriority(ctx context.Context, p config.Priority) context.Context {
	return context.WithValue(ctx, priorityKey{}, min(max(p, config.Low), config.Critical))
}

// programPriority returns 0 if the program has set none.
func programPriority(ctx context.Context) config.Priority {
	p, _ := ctx.Value(priorityKey{}).(config.Priority)
	return p
}
