package engine

import (
	"time"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/deadline"
	"github.com/spillway/spillway/internal/retry"
	"github.com/spillway/spillway/internal/retry/holdback"
	"github.com/spillway/spillway/observe"
)

// mayBeHeld reports whether the provider has lately told some call of the route to wait.
func (c *callState) mayBeHeld(now time.Duration) bool { return c.plan.State.Limited.After(now) }

// asLimited describes the call as a provider's rate limit sees it. It reports false
// if nothing tells one sender from another, and so no call may be held for another.
func (x *outbound[Q, A]) asLimited() (call holdback.Call, ok bool) {
	attributor, ok := x.transport.(contract.Attributor[Q])
	if !ok || x.plan.Rule.Throttle != config.On {
		return call, false
	}
	client, header, ok := attributor.Sender(x.call.Ctx, x.request)
	key := holdback.KeyOf(x.endpoint, client+" "+x.call.Target, header)
	return holdback.Call{Key: key, Path: x.call.Path, Query: x.call.Query}, ok
}

// holdBack has an attempt wait its turn under a provider's rate limit, if its
// deadline allows. It returns the time at which that wait ended.
func (x *outbound[Q, A]) holdBack(p *permit, now time.Duration) (time.Duration, *contract.Rejection) {
	if !x.mayBeHeld(now) {
		return now, nil
	}
	if call, ok := x.asLimited(); ok {
		p.held = x.engine.holds.Find(call, now)
	}
	if p.held == nil {
		return now, nil
	}
	patience, shadow := retry.MaxWait, x.plan.Rule.Shadow
	if x.due != deadline.Never {
		patience = x.due - now - deadline.Least - 2*x.endpoint.Latency.Usual()
	}
	decision := p.held.Admit(now, patience, !shadow)
	x.plan.State.Limited.Extend(decision.Until)
	comeBack := decision.Wait
	switch {
	case decision.InLine:
		x.counts().Waiting.Add(1)
		comeBack = p.held.Wait(x.call.Ctx, &x.engine.clock, patience)
		x.counts().Waiting.Add(-1)
		x.emit(observe.Event{Kind: observe.EventWait, Duration: x.now() - now})
		now = x.now()
	case comeBack <= patience: // In shadow mode, it would only have waited.
		comeBack = 0
	}
	if comeBack > 0 {
		return now, x.refuse(shadow, observe.Throttled, comeBack)
	}
	return now, nil
}

// rememberLimit learns of a provider's rate limit from an attempt's answer.
func (x *outbound[Q, A]) rememberLimit(p *permit, result *classify.Result) {
	if result.Limited && result.HasWait {
		if call, ok := x.asLimited(); ok {
			x.plan.State.Limited.Extend(x.engine.holds.Refused(call, result.Wait, p.answered))
		}
	} else if p.held != nil && result.Class <= classify.ClientError {
		p.held.Served(p.start, p.answered)
	}
}
