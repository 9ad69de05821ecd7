package outbound

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/backend"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/deadline"
	"github.com/spillway/spillway/internal/engine/pipeline"
)

// judgeReply completes a transport's reply with what only the engine knows, and
// returns whose fault it is.
func (c *callState) judgeReply(a *attempt, result *classify.Result, err *error, callersFault bool) classify.Blame {
	if *err == nil && result.Class == classify.Success && !c.hasOverrides() {
		return classify.Healthy // Most calls need no facts gathered.
	}
	facts := c.facts(a, *result, *err, a.permit.answered)
	facts.CallersFault = callersFault
	return c.judge(&facts, result, err)
}

// facts gathers what is known of an attempt.
func (c *callState) facts(a *attempt, result classify.Result, err error, now time.Duration) classify.Facts {
	return classify.Facts{
		Result: result, Failed: err != nil, Ending: c.ending(a, now), Replay: replayOf(c.Call.Ctx) != nil,
		PassedOn: errors.Is(err, contract.ErrRejected) || errors.Is(err, backend.ErrQueued),
		Bound:    a.bound, Allowed: c.due - a.permit.Start, Took: now - a.permit.Start, Timeout: c.Plan.Rule.Timeout,
		Usual: c.Endpoint.Latency.Usual(), Slowest: c.Endpoint.Tail.Recent(),
	}
}

func (c *callState) ending(a *attempt, now time.Duration) classify.Ending {
	// A peer is told whole milliseconds, so it may cut the call just before we do.
	if c.due-now < deadline.Least || deadline.Expired(a.ctx) {
		return classify.Expired
	}
	if a.ctx.Err() != nil {
		return classify.Abandoned
	}
	return classify.Running
}

// judge has package classify decide, and makes an error agree with the verdict.
func (c *callState) judge(facts *classify.Facts, result *classify.Result, err *error) classify.Blame {
	cause := *err
	verdict := classify.Judge(facts, func(r classify.Result) classify.Result { return c.override(r, cause) })
	*result = verdict.Result
	if cause != nil && facts.Ending == classify.Expired && facts.Result.Class != classify.ClientError {
		*err = c.asTimeout(cause, facts.Result.Status)
	}
	return verdict.Blame
}

// asTimeout makes the error of a call that ran out of time say so. One with a status
// is its transport's to spell, unless the program's own code passed it on.
func (c *callState) asTimeout(err error, status classify.Status) error {
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return err
	case errors.Is(err, context.Canceled):
		return context.DeadlineExceeded
	case status != classify.NoStatus && !c.Call.Program:
		return err
	}
	return timeoutError{fmt.Errorf("%w: %w", context.DeadlineExceeded, err)}
}

// timeoutError is what net.Error and os.IsTimeout take for a timeout.
type timeoutError struct{ error }

func (e timeoutError) Unwrap() error { return e.error }
func (timeoutError) Timeout() bool   { return true }
func (timeoutError) Temporary() bool { return true }

func (c *callState) hasOverrides() bool {
	return c.Plan.Rule.Results != nil || c.engine.classifier != nil
}

// override applies the rule's results, and then the program's classifier. If the
// call is a replay, it tells the Replayer what came of that.
func (c *callState) override(before classify.Result, err error) classify.Result {
	result := before
	pipeline.ApplyResults(c.Plan.Rule.Results, &result)
	if classifier := c.engine.classifier; classifier != nil {
		result = classifier(*c.Plan.Info, result, err)
		result.Class = min(result.Class, classify.Ignored)
	}
	if r := replayOf(c.Call.Ctx); r != nil {
		r.last.Store(&overridden{before, result})
	}
	return result
}

// learn teaches the endpoint what an attempt's answer shows.
func (c *callState) learn(p *permit, result *classify.Result, blame classify.Blame) {
	if result.Status != classify.NoStatus {
		c.heard(p.answered, result)
	}
	if blame == classify.Unclear || c.Call.Stream {
		return
	}
	endpoint, took := c.Endpoint, p.answered-p.Start
	endpoint.Latency.Add(took)
	if whole := &c.Plan.State.Endpoint; whole != endpoint {
		whole.Latency.Add(took)
	}
	if blame == classify.Healthy {
		endpoint.Latency.Learn(took)
		endpoint.Tail.Learn(took)
	}
}
