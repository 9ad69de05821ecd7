package inbound

import (
	"context"
	"errors"
	"time"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/concurrency"
	"github.com/spillway/spillway/internal/deadline"
	"github.com/spillway/spillway/internal/engine/pipeline"
	"github.com/spillway/spillway/internal/engine/route"
)

// Admission is an inbound call that is running. Package adapter describes its methods.
type Admission struct {
	scope  pipeline.Scope
	env    *pipeline.Env
	plan   *route.Plan
	began  time.Duration
	stream bool
	permit pipeline.Permit
	// shortened is set if the deadline is earlier than the transport knows.
	shortened *deadline.Lazy
	headroom  *contract.Headroom
}

func (c *callState) newAdmission(limit timeLimit) (a *Admission) {
	if limit.shortened {
		both := new(struct { // one allocation
			Admission
			context deadline.Lazy
		})
		a, both.shortened = &both.Admission, &both.context
	} else {
		a = new(Admission)
	}
	a.env, a.plan, a.began, a.stream = c.Env, c.Plan, c.Began, c.Call.Stream
	a.scope.Open(&c.State)
	return a
}

// open readies the context of a call that has been admitted.
func (a *Admission) open(c *callState, p pipeline.Permit, limit timeLimit) {
	a.permit = p
	if a.stream {
		a.Streaming()
	}
	if limit.shortened {
		*a.shortened = deadline.Until(a.scope.Context, a.env.Clock.Wall(a.began).Add(limit.left))
		a.scope.Context = a.shortened
	}
	a.scope.Context = c.Traced(a.scope.Context)
}

// Shortened reports whether the handler's context ends sooner than the transport's.
func (a *Admission) Shortened() bool { return a.shortened != nil }

// Headroom returns what a limit with `headers` has left, or nil.
func (a *Admission) Headroom() *contract.Headroom { return a.headroom }

// Streaming says that the call has turned out to be long-lived.
func (a *Admission) Streaming() { a.permit.Load.Release(a.env.Clock.Now(), concurrency.Ignored) }

// RetriesSpent reports whether a call made to serve this one has had its retries.
func (a *Admission) RetriesSpent() bool { return a.scope.Has(pipeline.RetriesSpent) }

// RefusedDownstream reports whether a call made to serve this one was refused.
func (a *Admission) RefusedDownstream() bool { return a.scope.Has(pipeline.RefusedDownstream) }

// Pacer returns what paces the stream's messages, or nil.
func (a *Admission) Pacer() contract.Pacer { return pipeline.NewPacer(a.env, a.plan) }

// Done ends the call, and frees what it holds.
func (a *Admission) Done(result classify.Result) {
	now, state := a.env.Clock.Now(), a.plan.State
	pipeline.ApplyResults(a.plan.Rule.Results, &result)
	if result.Class == classify.Failure {
		if err := a.scope.Err(); errors.Is(err, context.DeadlineExceeded) {
			result.Class = classify.Timeout
		} else if err != nil {
			result.Class = classify.Cancelled
		}
	}
	a.permit.Load.Release(now, pipeline.LoadOutcome(&result))
	a.permit.Release()
	if !a.stream {
		state.Latency.Add(now - a.began)
		if result.Class == classify.Success {
			state.Latency.Learn(now - a.permit.Start)
		}
	}
	state.Counts.InFlight.Add(-1)
	a.env.Ended(a.scope.Context, a.plan, &result, now-a.began)
	a.scope.End()
	if a.shortened != nil {
		a.shortened.Cancel()
	}
}
