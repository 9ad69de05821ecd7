package outbound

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
func (c *callState) mayBeHeld(now time.Duration) bool { return c.Plan.State.Limited.After(now) }

// asLimited describes the call as a provider's rate limit sees it. It reports false
// if nothing tells one sender from another, and so no call may be held for another.
func (x *outbound[Q, A]) asLimited() (call holdback.Call, ok bool) {
	attributor, ok := x.transport.(contract.Attributor[Q])
	if !ok || x.Plan.Rule.Throttle != config.On {
		return call, false
	}
	client, header, ok := attributor.Sender(x.Call.Ctx, x.request)
	key := holdback.KeyOf(x.Endpoint, client+" "+x.Call.Target, header)
	return holdback.Call{Key: key, Path: x.Call.Path, Query: x.Call.Query}, ok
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
	patience, shadow := retry.MaxWait, x.Plan.Rule.Shadow
	if x.due != deadline.Never {
		patience = x.due - now - deadline.Least - 2*x.Endpoint.Latency.Usual()
	}
	decision := p.held.Admit(now, patience, !shadow)
	x.Plan.State.Limited.Extend(decision.Until)
	comeBack := decision.Wait
	switch {
	case decision.InLine:
		x.Counts().Waiting.Add(1)
		comeBack = p.held.Wait(x.Call.Ctx, &x.engine.Clock, patience)
		x.Counts().Waiting.Add(-1)
		x.Emit(observe.Event{Kind: observe.EventWait, Duration: x.Now() - now})
		now = x.Now()
	case comeBack <= patience: // In shadow mode, it would only have waited.
		comeBack = 0
	}
	if comeBack > 0 {
		return now, x.Refuse(shadow, observe.Throttled, comeBack)
	}
	return now, nil
}

// rememberLimit learns of a provider's rate limit from an attempt's answer.
func (x *outbound[Q, A]) rememberLimit(p *permit, result *classify.Result) {
	if result.Limited && result.HasWait {
		if call, ok := x.asLimited(); ok {
			x.Plan.State.Limited.Extend(x.engine.holds.Refused(call, result.Wait, p.answered))
		}
	} else if p.held != nil && result.Class <= classify.ClientError {
		p.held.Served(p.Start, p.answered)
	}
}
