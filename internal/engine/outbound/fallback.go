package outbound

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/observe"
)

// withFallback is the pipeline for a call that has a fallback, or may be collapsed.
func (x *outbound[Q, A]) withFallback(reply *contract.Reply[A]) {
	x.chooseIdempotencyKey()
	if replayOf(x.Call.Ctx) != nil {
		x.protect(reply)
		return
	}
	r := x.identify()
	switch {
	case r == nil:
		x.protect(reply)
	case !x.follow(r, reply):
		x.lead(r, reply)
	}
	if x.needsFallback(reply) {
		x.fallBack(r, reply)
	}
}

// needsFallback is true of a rejection, a rate limit, a timeout or a failure. It is never
// true of a 4xx that blames the request, nor of the caller's own cancellation.
func (x *outbound[Q, A]) needsFallback(reply *contract.Reply[A]) bool {
	result := &reply.Result
	if result.Limited && result.Class == classify.Ignored {
		return !x.Cancelled()
	}
	if result.Status >= http.StatusBadRequest && result.Status < http.StatusInternalServerError ||
		result.Status == classify.ResourceExhausted || x.Cancelled() {
		return false
	}
	return result.Class == classify.Failure || result.Class == classify.Timeout ||
		result.Reason != "" || errors.Is(reply.Err, contract.ErrRejected)
}

// fallBack replaces a reply with the rule's fallback, if it has one that can
// answer. The breaker has already counted the failure.
func (x *outbound[Q, A]) fallBack(r *read[Q, A], reply *contract.Reply[A]) {
	var answer contract.Reply[A]
	if x.queues() {
		// A write that could not be queued must not look as if it had happened.
		answer = x.enqueue()
	} else {
		answer = x.recall(r)
		if answer.Served.Kind == "" {
			answer = x.static(reply)
		}
	}
	if answer.Served.Kind == "" {
		return
	}
	x.discardAnswer(reply)
	if reply.Permit != nil {
		_ = reply.Permit.End(classify.Result{}, nil)
	}
	x.ReportFallback(answer.Served.Kind, answer.Served.Age, reply.Rejection)
	answer.Result = reply.Result
	*reply = answer
}

// static returns the default answer. Its Served is zero if there is none.
func (x *outbound[Q, A]) static(failed *contract.Reply[A]) contract.Reply[A] {
	defaulter, ok := x.transport.(contract.Defaulter[Q, A])
	if !ok {
		return contract.Reply[A]{}
	}
	var static *config.Static
	if f := x.Plan.Rule.Fallback; f != nil {
		static = f.Static
	}
	cause := failed.Err
	if cause == nil {
		cause = fmt.Errorf("spillway: the dependency answered %v", failed.Result.Status)
	}
	reply, ok, err := defaulter.Static(x.Call.Ctx, x.request, x.Plan.Rule.Name, static, cause)
	if err != nil {
		x.engine.Warn(x.Plan, "spillway: the static fallback cannot answer", "error", err)
	}
	if !ok || err != nil {
		return contract.Reply[A]{}
	}
	reply.Served = contract.Served{Kind: observe.FallbackStatic}
	return reply
}
