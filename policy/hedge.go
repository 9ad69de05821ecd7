package policy

import (
	"context"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/breaker"
	"github.com/spillway/spillway/internal/deadline"
)

// hedgeSamples is how many calls a percentile must rest on.
const hedgeSamples = 20

// hedgeDelay says when to send a second copy. Only a first attempt gets one.
func (o *outbound) hedgeDelay(a *attempt) (time.Duration, bool) {
	h := o.rule.Hedge
	if h == nil || o.attempts > 0 || o.call.Stream || !o.idempotent() || !o.repeatable() ||
		o.breaks && o.breaker.State() != breaker.Closed {
		return 0, false
	}
	delay := h.After.Fixed
	if h.After.Percentile > 0 {
		var samples int
		if delay, samples = o.latency.Quantile(float64(h.After.Percentile), a.start); samples < hedgeSamples {
			return 0, false
		}
	}
	return delay, delay < o.due-a.start-deadline.Least
}

// admitHedge never queues for a limit, which would hold up the first reply.
func (o *outbound) admitHedge() (a attempt, ok bool) {
	now := o.engine.now()
	if !o.afford(now) {
		return a, false
	}
	ok = o.readmit(&a, now, false)
	return a, ok
}

// runner is one of a hedged call's attempts.
type runner[A any] struct {
	attempt
	told  Attempt
	reply Reply[A]
	// panicked is what the attempt panicked with, and crashed that it did not return.
	panicked any
	crashed  bool
}

// race sends the admitted attempt and, if no reply comes within delay, a second
// one. The first healthy reply wins; a failure wins only if it is the last.
func (x *exchange[Q, A]) race(a *attempt, reply *Reply[A], delay time.Duration) {
	// The runners get a copy, which keeps calls that are not hedged off the heap.
	shared := *x
	if c, ok := x.carrier.(Copier[Q]); ok {
		shared.payload = c.Copy(x.payload)
	}
	finished := make(chan *runner[A], 2)
	launch := func(a attempt) *runner[A] {
		r := &runner[A]{attempt: a, crashed: true}
		if x.begin(x.below, &r.attempt, &r.told); r.stop == nil && r.watchdog == nil {
			r.ctx, r.stop = context.WithCancel(r.ctx)
		}
		r.told.Racing = true
		go shared.run(r, finished)
		return r
	}

	first := launch(*a)
	var winner, second *runner[A]
	timer := time.NewTimer(delay)
	defer timer.Stop()
	select {
	case winner = <-finished:
	case <-timer.C:
		if next, ok := x.admitHedge(); ok {
			x.counts.hedges.Add(1)
			x.emit(Event{Kind: EventHedge, Attempt: x.attempts, Duration: delay})
			second = launch(next)
		}
		winner = <-finished
	}

	if second != nil {
		if !winner.crashed && winner.reply.Result.Class > classify.ClientError {
			advice := winner.reply.Result.Signals
			shared.retire(winner)
			if winner = <-finished; winner.reply.Result.Class > classify.ClientError {
				last := &winner.reply.Result
				last.Stop, last.HasWait, last.Wait = last.Stop || advice.Stop, last.HasWait || advice.HasWait, max(last.Wait, advice.Wait)
			}
		} else {
			x.dismiss(&shared, first, second, winner, finished)
		}
	}
	if winner.crashed {
		winner.cancel()
		if winner.panicked == nil {
			runtime.Goexit()
		}
		panic(winner.panicked)
	}
	*a, *reply = winner.attempt, winner.reply
}

func (x *exchange[Q, A]) run(r *runner[A], finished chan<- *runner[A]) {
	defer func() {
		// The panic is raised again on the caller's goroutine, which loses this stack.
		if r.panicked = recover(); r.panicked != nil {
			x.engine.log.Error("spillway: a hedged attempt panicked", "rule", x.rule.Name,
				"panic", r.panicked, "stack", string(debug.Stack()))
		}
		finished <- r
	}()
	x.send(&r.attempt, &r.told, &r.reply)
	r.crashed = false
}

// dismiss cancels the attempt that lost, and cleans up after it when it returns.
func (x *exchange[Q, A]) dismiss(shared *exchange[Q, A], first, second, winner *runner[A], finished <-chan *runner[A]) {
	if winner == first {
		second.cancel()
	} else {
		// Leaving slow calls out would teach the percentile to hedge ever sooner.
		x.latency.Add(winner.ended - first.start)
		first.cancel()
	}
	if x.call.Protocol == GRPC {
		// It returns at once, and until then may be reading the caller's request.
		shared.retire(<-finished)
		return
	}
	go func() { shared.retire(<-finished) }()
}

func (x *exchange[Q, A]) retire(r *runner[A]) {
	r.cancel()
	if !r.crashed {
		x.settle(&r.attempt, r.ended, breaker.Ignored)
		x.release(&r.attempt)
		x.discard(&r.attempt, &r.reply)
	}
}
