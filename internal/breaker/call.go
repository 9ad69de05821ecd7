package breaker

import (
	"context"
	"time"
)

// Call is an attempt that asks to pass.
type Call struct {
	// Context goes to any Change that the call causes.
	Context  context.Context
	Settings *Settings
	Now      time.Duration
	// Usual is how long a healthy call takes, or 0 if that is not known.
	Usual time.Duration
	// Waited is how long it has waited here, and MayWait how much longer it can.
	Waited, MayWait time.Duration
	// Stream is set for a call that is meant to stay open.
	Stream bool
	// Retry is set for any attempt but a call's first, and Retryable for a call
	// that would be tried again if it failed.
	Retry, Retryable bool
}

// Action is what a call is told to do.
type Action uint8

// The actions.
const (
	// Pass lets the call through, with a Permit.
	Pass Action = iota
	// Wait has it ask again after Decision.After.
	Wait
	// Refuse turns it away, until Decision.After.
	Refuse
)

// Decision answers a Call.
type Decision struct {
	Action Action
	After  time.Duration
}

// Verdict is how a call counts.
type Verdict uint8

// The verdicts.
const (
	Ignored Verdict = iota
	Success
	Failure
)

// Result is how an attempt went.
type Result struct {
	// Context goes to any Change that the result causes.
	Context  context.Context
	Settings *Settings
	// Began is when the attempt was sent, and Now when it ended.
	Began, Now time.Duration
	// Took is the time that its answer took to begin.
	Took    time.Duration
	Verdict Verdict
	// Unreachable marks a failure to connect.
	Unreachable bool
	// Retry is set for any attempt but a call's first.
	Retry bool

	// widespread is set if other endpoints of the target are failing too.
	widespread bool
}

func (r *Result) slow() bool { return r.Settings.SlowCall > 0 && r.Took >= r.Settings.SlowCall }
