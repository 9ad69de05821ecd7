package outbound

import (
	"context"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/breaker"
	"github.com/spillway/spillway/internal/deadline"
	"github.com/spillway/spillway/observe"
)

// hedgeSamples is how many calls a percentile must rest on.
const hedgeSamples = 20

// hedgeDelay says when to send a second copy. Only a first attempt gets one.
func (x *outbound[Q, A]) hedgeDelay(start time.Duration) (time.Duration, bool) {
	if x.attempts > 0 || x.Call.Stream || !x.idempotent() || !x.repeatable() || x.mayBeHeld(start) ||
		x.Plan.Breaks && x.circuit().State() != breaker.Closed {
		return 0, false
	}
	after := x.Plan.Rule.Hedge.After
	delay := after.Fixed
	if after.Percentile > 0 {
		measured, samples := x.Endpoint.Latency.Quantile(float64(after.Percentile), start)
		if samples < hedgeSamples {
			return 0, false
		}
		delay = measured
	}
	return delay, delay < x.due-start-deadline.Least
}

// runner is one of a hedged call's attempts.
type runner[A any] struct {
	attempt attempt
	told    contract.Attempt
	reply   contract.Reply[A]
	// panicked is what the attempt panicked with, and crashed that it did not return.
	panicked any
	crashed  bool
}

// race is a hedged call, as its runners see it. They get a copy of the call, which
// keeps calls that are not hedged off the heap.
type race[Q, A any] struct {
	call     outbound[Q, A]
	finished chan *runner[A]
}

// hedge sends the admitted attempt and, if no reply comes within the rule's delay, a
// second one. It reports false, and sends nothing, if the call cannot be hedged.
func (x *outbound[Q, A]) hedge(a *attempt, reply *contract.Reply[A]) bool {
	delay, ok := x.hedgeDelay(a.permit.Start)
	request := x.request
	if copier, copies := x.transport.(contract.Copier[Q]); ok && copies {
		request, ok = copier.Copy(request)
	}
	if !ok {
		return false
	}
	r := &race[Q, A]{call: *x, finished: make(chan *runner[A], 2)}
	r.call.request = request

	first := x.launch(r, *a)
	var winner *runner[A]
	timer := time.NewTimer(delay)
	defer timer.Stop()
	select {
	case winner = <-r.finished:
	case <-timer.C:
		winner = x.runSecond(r, first, delay)
	}
	if winner.crashed {
		winner.attempt.cancel()
		if winner.panicked == nil {
			runtime.Goexit()
		}
		panic(winner.panicked)
	}
	*a, *reply = winner.attempt, winner.reply
	return true
}

func (x *outbound[Q, A]) launch(r *race[Q, A], a attempt) *runner[A] {
	run := &runner[A]{attempt: a, crashed: true}
	x.prepare(&run.attempt, &run.told)
	if run.attempt.ctx == x.below { // It must be possible to cancel the loser.
		run.attempt.ctx, run.attempt.stop = context.WithCancel(x.below)
	}
	run.told.Racing = true
	go r.run(run)
	return run
}

// runSecond sends the hedge if it can, and returns the attempt whose reply counts.
// It never queues for a limit, which would hold up the first reply.
func (x *outbound[Q, A]) runSecond(r *race[Q, A], first *runner[A], delay time.Duration) *runner[A] {
	var next attempt
	if now := x.Now(); !x.spendRetry(now) || !x.readmit(&next, now, false) {
		return <-r.finished
	}
	x.Counts().Hedges.Add(1)
	x.Emit(observe.Event{Kind: observe.EventHedge, Attempt: x.attempts, Duration: delay})
	second := x.launch(r, next)

	early := <-r.finished
	if !early.crashed && !x.conclusive(&early.reply.Result) {
		return r.awaitOther(early)
	}
	if early == first {
		second.attempt.cancel()
	} else {
		// Leaving slow calls out would teach the percentile to hedge ever sooner.
		x.Endpoint.Latency.Add(second.attempt.permit.answered - first.attempt.permit.Start)
		first.attempt.cancel()
	}
	if x.Call.Borrows {
		r.retire(<-r.finished)
	} else {
		go func() { r.retire(<-r.finished) }()
	}
	return early
}

// conclusive reports whether a result makes the other attempt needless. A write's
// 4xx does not, since it may be the other's doing.
func (c *callState) conclusive(result *classify.Result) bool {
	return result.Class == classify.Success || result.Class == classify.ClientError && c.Plan.Reads()
}

// awaitOther returns the later attempt, with the peer's advice to the earlier one.
// As in a retry, a write that may have been applied is not denied by the other reply.
func (r *race[Q, A]) awaitOther(early *runner[A]) *runner[A] {
	x, advice := &r.call, early.reply.Result.Signals
	x.endPermit(&early.attempt.permit, early.attempt.permit.answered)
	x.setAside(&early.attempt, &early.reply)
	late := <-r.finished
	if late.crashed {
		return late
	}
	x.resolve(&late.attempt, &late.reply)
	if last := &late.reply.Result; last.Class > classify.ClientError {
		last.Stop, last.HasWait, last.Wait = last.Stop || advice.Stop, last.HasWait || advice.HasWait, max(last.Wait, advice.Wait)
	}
	return late
}

func (r *race[Q, A]) run(run *runner[A]) {
	defer func() {
		// The panic is raised again on the caller's goroutine, which loses this stack.
		run.panicked = recover()
		if run.panicked != nil {
			r.call.engine.Log.Error("spillway: a hedged attempt panicked", "rule", r.call.Plan.Rule.Name,
				"panic", run.panicked, "stack", string(debug.Stack()))
		}
		r.finished <- run
	}()
	r.call.send(&run.attempt, &run.told, &run.reply)
	run.crashed = false
}

// retire cleans up after the attempt that lost.
func (r *race[Q, A]) retire(run *runner[A]) {
	run.attempt.cancel()
	if !run.crashed {
		r.call.endPermit(&run.attempt.permit, run.attempt.permit.answered)
		r.call.discardAnswer(&run.reply)
	}
}
