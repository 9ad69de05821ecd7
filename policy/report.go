package policy

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/breaker"
)

// outcomes is indexed by classify.Class, with rejections last.
var outcomes = [...]Outcome{
	classify.Success: OutcomeSuccess, classify.ClientError: OutcomeClientError,
	classify.Failure: OutcomeFailure, classify.Timeout: OutcomeTimeout,
	classify.Cancelled: OutcomeCanceled, classify.Ignored: OutcomeIgnored,
	rejected: OutcomeRejected,
}

const rejected = classify.Ignored + 1

var fallbackKinds = [...]FallbackKind{FallbackStale, FallbackStatic, FallbackQueued}

var breakerStates = [...]BreakerState{
	breaker.Closed: StateClosed, breaker.Open: StateOpen, breaker.HalfOpen: StateHalfOpen, breaker.Ramping: StateRamping,
}

// counts are what Status reports of a route.
type counts struct {
	inFlight, waiting       atomic.Int64
	calls                   [rejected]atomic.Uint64
	rejects, shadowed       [len(reasons)]atomic.Uint64
	fallbacks               [len(fallbackKinds)]atomic.Uint64
	retries, hedges, faults atomic.Uint64
}

func (c *counts) total() uint64 { return sum(c.calls[:]) + sum(c.rejects[:]) }

func sum(counters []atomic.Uint64) (total uint64) {
	for i := range counters {
		total += counters[i].Load()
	}
	return total
}

func (e *Engine) emit(ctx context.Context, event Event) {
	if event.Engine = e; event.Kind != EventCall && event.Traceparent == "" {
		event.Traceparent, _ = ctx.Value(traceparentKey{}).(string)
	}
	for _, observer := range e.observers {
		e.tell(ctx, observer, event)
	}
}

// tell keeps an observer's panic from failing the call, or leaking its permits.
func (e *Engine) tell(ctx context.Context, observer Observer, event Event) {
	defer func() {
		if p := recover(); p != nil {
			e.log.Error("spillway: an observer panicked", "panic", p)
		}
	}()
	observer.Observe(ctx, event)
}

func (r *request) emit(event Event) {
	if len(r.engine.observers) == 0 {
		return
	}
	event.Route = r.info
	if event.Kind != EventCall && r.info.Direction == Inbound {
		event.Traceparent = r.traceparent()
	}
	r.engine.emit(r.ctx, event)
}

// traceparentKey holds an inbound call's header, for the calls made to serve it.
type traceparentKey struct{}

func (r *request) traceparent() string { return r.call.header(r.ctx, "Traceparent") }

func (r *request) rejection(reason Reason, wait time.Duration) *Rejection {
	return &Rejection{Reason: reason, Rule: r.rule.Name, RetryAfter: wait}
}

// refuse returns a rejection, or in shadow mode reports one and returns nil.
func (r *request) refuse(shadow bool, reason Reason, wait time.Duration) *Rejection {
	if shadow {
		r.shadowed(reason, wait)
		return nil
	}
	return r.rejection(reason, wait)
}

func (r *request) shadowed(reason Reason, wait time.Duration) {
	if r.wouldRefuse {
		return
	}
	r.wouldRefuse = true
	r.counts.shadowed[slices.Index(reasons[:], reason)].Add(1)
	r.emitReject(reason, wait, true)
}

// reportRejected ends a call that was refused.
func (r *request) reportRejected(rejection *Rejection) {
	r.counts.rejects[slices.Index(reasons[:], rejection.Reason)].Add(1)
	if len(r.engine.observers) > 0 {
		r.emitReject(rejection.Reason, rejection.RetryAfter, false)
		r.emit(Event{Kind: EventCall, Outcome: OutcomeRejected, Status: classify.NoStatus})
	}
}

func (r *request) emitReject(reason Reason, wait time.Duration, shadow bool) {
	r.emit(Event{Kind: EventReject, Reason: reason, Duration: wait, Shadow: shadow})
}

// reportEnded ends any other call.
func (p *progress) reportEnded(result *classify.Result, now time.Duration) {
	p.counts.calls[result.Class].Add(1)
	if len(p.engine.observers) > 0 {
		p.engine.emit(p.ctx, Event{Kind: EventCall, Route: p.info, Outcome: outcomes[result.Class], Status: result.Status, Duration: now - p.began})
	}
}

func (r *request) reportFallback(kind FallbackKind, age time.Duration, rejection *Rejection) {
	r.counts.fallbacks[slices.Index(fallbackKinds[:], kind)].Add(1)
	event := Event{Kind: EventFallback, Fallback: kind, Duration: age}
	if rejection != nil {
		event.Reason = rejection.Reason
	}
	r.emit(event)
}

// reportBreaker passes on the changes of state that are waiting, if any.
func (p *progress) reportBreaker() {
	const keptTrips = 100
	if !p.breaker.Changed() {
		return
	}
	e, info := p.engine, p.info
	p.breaker.Drain(func(c breaker.Change) {
		change := BreakerChange{
			At: time.Now(), From: breakerStates[c.From], To: breakerStates[c.To], Cause: c.Cause,
			Calls: c.Calls, Failures: c.Failures, Slow: c.Slow, Consecutive: c.Consecutive, OpenFor: c.OpenFor,
		}
		log := e.log.With("rule", info.Rule, "target", info.Target, "method", info.Method, "pattern", info.Pattern)
		if change.To == StateOpen {
			e.historyMu.Lock()
			e.trips = slices.Insert(e.trips[:min(len(e.trips), keptTrips-1)], 0, Trip{*info, change})
			e.historyMu.Unlock()
			log.WarnContext(c.Context, "spillway: breaker opened", "cause", c.Cause,
				"calls", c.Calls, "failures", c.Failures, "slow", c.Slow, "open_for", c.OpenFor)
		} else if change.From == StateHalfOpen {
			log.InfoContext(c.Context, "spillway: breaker recovered")
		}
		e.emit(c.Context, Event{Kind: EventBreaker, Route: info, Change: &change})
	})
}

// warn logs why a route does not do what its rule says, at most once a minute.
func (p *plan) warn(message string, args ...any) {
	now, next := p.engine.now(), p.nextWarning.Load()
	if int64(now) >= next && p.nextWarning.CompareAndSwap(next, int64(now+time.Minute)) {
		p.engine.log.Warn(message, append(args, "rule", p.info.Rule, "method", p.info.Method)...)
	}
}
