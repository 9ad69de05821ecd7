package pipeline

import (
	"time"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/concurrency"
	"github.com/spillway/spillway/observe"
)

const (
	// OverloadWait is what a call that is refused for overload is told to wait.
	OverloadWait = time.Second
	// UsualKey is the bytes of a call's keys that need no allocation.
	UsualKey = 128
)

// Queue waits for a place in flight, and moves p.Start on by that wait.
func (c *State) Queue(p *Permit, gate *concurrency.Route, reason observe.Reason, call concurrency.Call) *contract.Rejection {
	c.Counts().Waiting.Add(1)
	verdict, waited := c.Plan.Load.Limiter.Acquire(c.Call.Ctx, &p.Load, gate, call, p.Start)
	c.Counts().Waiting.Add(-1)
	p.Start += waited
	switch {
	case verdict == concurrency.Refused:
		return c.Refuse(call.Shadow, reason, OverloadWait)
	case verdict == concurrency.Abandoned:
		return c.Rejection(observe.DeadlineTooShort, 0)
	case waited > 0:
		c.Emit(observe.Event{Kind: observe.EventWait, Duration: waited})
	}
	return nil
}

// Rank counts priorities from zero, as package concurrency does.
func Rank(p config.Priority) int { return int(p - config.Low) }

// LoadOutcome tells the limiter what an answer says of the time that calls take.
func LoadOutcome(result *classify.Result) concurrency.Outcome {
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
