package engine

import (
	"context"
	"errors"
	"time"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/concurrency"
	"github.com/spillway/spillway/internal/deadline"
	"github.com/spillway/spillway/internal/engine/route"
)

// Admission is an inbound call that is running. Package adapter describes its methods.
type Admission struct {
	scope   scope
	engine  *Engine
	plan    *route.Plan
	message contract.Message
	began   time.Duration
	stream  bool
	permit  permit
	// shortened is set if the deadline is earlier than the transport knows.
	shortened *deadline.Lazy
	headroom  *contract.Headroom
}

func (c *callState) newAdmission() *Admission {
	a := &Admission{engine: c.engine, plan: c.plan, message: c.call.Message, began: c.began, stream: c.call.Stream}
	a.scope.Context = c.call.Ctx
	if c.call.FixedHeaders {
		a.scope.unread, a.scope.propagated.priority = a, rulePriority(c.plan)
	} else {
		a.scope.propagated = readPropagated(&c.call, c.plan)
	}
	return a
}

// open readies the context of a call that has been admitted.
func (a *Admission) open(c *callState, p permit, limit timeLimit) {
	a.permit = p
	if a.stream {
		a.Streaming()
	}
	if limit.shortened {
		a.shortened = deadline.Until(a.scope.Context, a.engine.clock.Wall(a.began).Add(limit.left))
		a.scope.Context = a.shortened
	}
	if len(a.engine.options.Observers) > 0 {
		if traceparent := c.traceparent(); traceparent != "" {
			a.scope.Context = context.WithValue(a.scope.Context, traceparentKey{}, traceparent)
		}
	}
}

// Shortened reports whether the handler's context ends sooner than the transport's.
func (a *Admission) Shortened() bool { return a.shortened != nil }

// Headroom returns what a limit with `headers` has left, or nil.
func (a *Admission) Headroom() *contract.Headroom { return a.headroom }

// Streaming says that the call has turned out to be long-lived.
func (a *Admission) Streaming() { a.permit.load.Release(a.engine.clock.Now(), concurrency.Ignored) }

// RetriesSpent reports whether a call made to serve this one has had its retries.
func (a *Admission) RetriesSpent() bool { return a.scope.has(retriesSpent) }

// RefusedDownstream reports whether a call made to serve this one was refused.
func (a *Admission) RefusedDownstream() bool { return a.scope.has(refusedDownstream) }

// Pacer returns what paces the stream's messages, or nil.
func (a *Admission) Pacer() contract.Pacer { return newPacer(a.engine, a.plan) }

// Done ends the call, and frees what it holds.
func (a *Admission) Done(result classify.Result) {
	now, state := a.engine.clock.Now(), a.plan.State
	applyResults(a.plan.Rule.Results, &result)
	if result.Class == classify.Failure {
		if err := a.scope.Err(); errors.Is(err, context.DeadlineExceeded) {
			result.Class = classify.Timeout
		} else if err != nil {
			result.Class = classify.Cancelled
		}
	}
	a.permit.load.Release(now, loadOutcome(&result))
	a.permit.release()
	if !a.stream {
		state.Latency.Add(now - a.began)
		if result.Class == classify.Success {
			state.Latency.Learn(now - a.permit.start)
		}
	}
	state.Counts.InFlight.Add(-1)
	a.engine.reportEnded(a.scope.Context, a.plan, &result, now-a.began)
	a.scope.end()
	if a.shortened != nil {
		a.shortened.Cancel()
	}
}
