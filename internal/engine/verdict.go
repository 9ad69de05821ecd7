package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/backend"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/deadline"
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
		Result: result, Failed: err != nil, Ending: c.ending(a, now), Replay: replayOf(c.call.Ctx) != nil,
		PassedOn: errors.Is(err, contract.ErrRejected) || errors.Is(err, backend.ErrQueued),
		Bound:    a.bound, Allowed: c.due - a.permit.start, Took: now - a.permit.start, Timeout: c.plan.Rule.Timeout,
		Usual: c.endpoint.Latency.Usual(), Slowest: c.endpoint.Tail.Recent(),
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
	case status != classify.NoStatus && !c.call.Program:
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
	return c.plan.Rule.Results != nil || c.engine.options.Classifier != nil
}

// override applies the rule's results, and then the program's classifier. If the
// call is a replay, it tells the Replayer what came of that.
func (c *callState) override(before classify.Result, err error) classify.Result {
	result := before
	applyResults(c.plan.Rule.Results, &result)
	if classifier := c.engine.options.Classifier; classifier != nil {
		result = classifier(*c.plan.Info, result, err)
		result.Class = min(result.Class, classify.Ignored)
	}
	if r := replayOf(c.call.Ctx); r != nil {
		r.last.Store(&overridden{before, result})
	}
	return result
}

func applyResults(r *config.Results, result *classify.Result) {
	if r == nil || result.Reason != "" {
		return
	}
	has := func(statuses []classify.Status) bool {
		return slices.Contains(statuses, result.Status) || result.Code != classify.OK && slices.Contains(statuses, result.Code)
	}
	switch {
	case has(r.Success):
		result.Class, result.Retry = classify.Success, false
	case has(r.Failure):
		result.Class, result.Downstream = classify.Failure, false
	case has(r.Ignore):
		result.Class = classify.Ignored
	}
	result.Retry = (result.Retry || has(r.Retry)) && !has(r.NoRetry)
}

// learn teaches the endpoint what an attempt's answer shows.
func (c *callState) learn(p *permit, result *classify.Result, blame classify.Blame) {
	if result.Status != classify.NoStatus {
		c.heard(p.answered, result)
	}
	if blame == classify.Unclear || c.call.Stream {
		return
	}
	endpoint, took := c.endpoint, p.answered-p.start
	endpoint.Latency.Add(took)
	if whole := &c.plan.State.Endpoint; whole != endpoint {
		whole.Latency.Add(took)
	}
	if blame == classify.Healthy {
		endpoint.Latency.Learn(took)
		endpoint.Tail.Learn(took)
	}
}
