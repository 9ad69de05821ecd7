package policy

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/breaker"
	"github.com/spillway/spillway/internal/deadline"
)

// judge completes what a carrier made of a reply with what only the engine
// knows: whose timer fired, and what the user overrode. It returns how the
// result counts for the breaker.
func (p *progress) judge(a *attempt, result *classify.Result, err *error, now time.Duration) breaker.Verdict {
	// A carrier says so of what was the caller's own doing, even if it timed out.
	excused := result.Class == classify.Ignored && result.Status == classify.NoStatus
	if *err != nil {
		p.explain(a, result, err)
	}
	// A plain success skips this, to save the search of its context.
	replayed := false
	if p.rule.Results != nil || p.engine.classifier != nil || *err != nil || result.Class != classify.Success {
		replayed = p.override(result, *err)
	}
	if result.Reason != "" {
		result.Stop = result.Stop || !result.Retry
	}
	// A gRPC stream opens without a word from its peer.
	if opened := p.stream && *err == nil && p.info.Protocol == GRPC; !opened && result.Status != classify.NoStatus {
		p.heard(now, result.Reason == string(Overloaded))
	}

	switch result.Class {
	case classify.Success, classify.ClientError:
		return breaker.Success
	case classify.Failure, classify.Timeout:
		// A queued call that can never succeed must not shut out live ones.
		if !excused && p.fairChance(a, result, now) && !replayed {
			return breaker.Failure
		}
	}
	return breaker.Ignored
}

// heard tells the throttle of an answer.
func (p *progress) heard(now time.Duration, overloaded bool) {
	if p.rule.Throttle == On {
		p.target.throttle.Record(int(p.priority-Low), now, overloaded)
	}
}

// override applies the rule's results, and then the program's classifier. If the
// call is a replay, it tells the Replayer what came of that.
func (p *progress) override(result *classify.Result, err error) (replayed bool) {
	before := *result
	p.rule.Results.apply(result)
	if f := p.engine.classifier; f != nil {
		*result = f(*p.info, *result, err)
		result.Class = min(result.Class, classify.Ignored)
	}
	r := replayOf(p.ctx)
	if r != nil {
		r.last.Store(&judgement{before, *result})
	}
	return r != nil
}

// explain looks at the attempt's context, because transports differ in what
// they return once it has ended.
func (p *progress) explain(a *attempt, result *classify.Result, err *error) {
	switch {
	case result.Class == classify.ClientError:
	case a.timedOut():
		result.Class, result.Retry = classify.Timeout, false
		if a.watchdog != nil && errors.Is(*err, context.Canceled) {
			*err = context.DeadlineExceeded
		} else if p.info.Protocol == Func && !errors.Is(*err, context.DeadlineExceeded) {
			*err = fmt.Errorf("%w: %w", context.DeadlineExceeded, *err)
		}
	case a.ctx.Err() != nil:
		result.Class, result.Retry = classify.Cancelled, false
	case errors.Is(*err, ErrRejected), errors.Is(*err, ErrQueued):
		// A function, or a transport below, passed on what became of a call of its own.
		*result = classify.Result{Class: classify.Ignored, Status: classify.NoStatus, Signals: classify.Signals{Stop: true}}
	}
	if result.Class == classify.Timeout && a.limited {
		result.Retry = true
	}
}

// fairChance reports false for a failure that a short deadline may have caused.
// Callers who send those must not open a breaker for everyone else.
func (p *progress) fairChance(a *attempt, result *classify.Result, now time.Duration) bool {
	// A rule's own timeout proves nothing if a queue or earlier attempts used it up.
	allowed := p.due - a.start
	if a.limited || p.due == never || p.own && a.start-p.began <= allowed/4 ||
		a.downloading && p.rule.Timeout > 0 && allowed >= p.rule.Timeout/4*3 {
		return true
	}
	usual := p.latency.Usual()
	if a.downloading {
		// If no body has ever ended, they may not be meant to.
		if usual = p.downloads.Usual(); usual == 0 && result.Class == classify.Timeout {
			return false
		}
	}
	return !outOfTime(result, now-a.start, allowed) || deadline.Fair(allowed, usual)
}

// outOfTime reports whether a call may have failed for want of time.
func outOfTime(result *classify.Result, took, allowed time.Duration) bool {
	return result.Class == classify.Timeout || result.Status == http.StatusGatewayTimeout ||
		result.Status == classify.DeadlineExceeded || took >= allowed/2
}

func (r *Results) apply(result *classify.Result) {
	if r == nil || result.Reason != "" {
		return
	}
	has := func(statuses []classify.Status) bool { return slices.Contains(statuses, result.Status) }
	switch {
	case has(r.Success):
		result.Class, result.Retry = classify.Success, false
	case has(r.Failure):
		result.Class = classify.Failure
	case has(r.Ignore):
		result.Class = classify.Ignored
	}
	result.Retry = (result.Retry || has(r.Retry)) && !has(r.NoRetry)
}
