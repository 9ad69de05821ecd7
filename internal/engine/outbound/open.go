package outbound

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/engine/pipeline"
)

// openCall is an outbound call whose body or stream goes on. It is the
// contract.Permit that its adapter holds.
type openCall[Q, A any] struct {
	state   callState
	attempt attempt
	// resumable is set if it opened unanswered, and so may yet be retried.
	resumable *outbound[Q, A]
	// class and status are what the answer's beginning meant.
	class                    classify.Class
	status                   classify.Status
	ended, answered, waiting atomic.Bool
	// mu guards the attempt's permit, since Answered may race the end of the call.
	mu           sync.Mutex
	stopWatching func() bool
}

func (x *outbound[Q, A]) keepOpen(a *attempt, reply *contract.Reply[A]) contract.Permit[A] {
	o := &openCall[Q, A]{state: x.callState, attempt: *a, class: reply.Result.Class, status: reply.Result.Status}
	o.state.Call.Stream = x.Call.Stream || reply.Stream
	o.attempt.bound = x.bound // attempt_timeout covered only the wait for the answer
	if reply.Unanswered {
		o.resumable = new(*x)
	}
	return o
}

func (o *openCall[Q, A]) Watch() { o.stopWatching = context.AfterFunc(o.attempt.ctx, o.expire) }

func (o *openCall[Q, A]) unwatch() {
	if o.stopWatching != nil {
		o.stopWatching()
	}
}

func (o *openCall[Q, A]) expire() {
	if err := o.attempt.ctx.Err(); !o.ended.Swap(true) {
		_ = o.finish(classify.Error(err), err) // Nobody is there to be told.
		o.attempt.cancel()
	}
}

func (o *openCall[Q, A]) Waiting(waiting bool) {
	if !waiting {
		o.state.wrote()
	}
	o.waiting.Store(waiting && o.attempt.ctx.Err() == nil)
}

func (o *openCall[Q, A]) End(result classify.Result, err error) error {
	if o.ended.Swap(true) {
		if err != nil && o.state.ending(&o.attempt, o.state.Now()) == classify.Expired {
			return o.state.asTimeout(err, result.Status)
		}
		return err
	}
	o.unwatch()
	err = o.finish(result, err)
	o.attempt.cancel()
	return err
}

// Abandon runs on the collector's goroutine, which has no business with the
// caller's contexts. They end with their deadline or their parent.
func (o *openCall[Q, A]) Abandon() {
	if !o.ended.Swap(true) {
		_ = o.finish(classify.Result{}, nil)
	}
}

func (o *openCall[Q, A]) Answered() {
	o.answered.Store(true)
	now := o.state.Now()
	o.state.heard(now, &classify.Result{})
	if o.attempt.permit.ticket.Probe() {
		o.record(classify.Healthy, now)
	}
}

func (o *openCall[Q, A]) Retry(result classify.Result, err error) contract.Reply[A] {
	reply := contract.Reply[A]{Err: err, Result: result}
	if o.resumable == nil || o.ended.Swap(true) {
		reply.Err = o.End(result, err)
		return reply
	}
	o.unwatch()
	now := o.state.Now()
	o.settle(&reply.Result, o.judge(&reply.Result, &reply.Err, now), now)
	a := o.attempt
	a.permit.answered = now
	o.resumable.retry(&a, &reply)
	return reply
}

func (o *openCall[Q, A]) Pacer() contract.Pacer { return pipeline.NewPacer(o.state.Env, o.state.Plan) }

func (o *openCall[Q, A]) finish(result classify.Result, err error) error {
	c, now, blame := &o.state, o.state.Now(), classify.Healthy
	c.wrote()
	if err == nil && result.Class == classify.Success { // Most calls need no facts gathered.
		result = classify.Result{Class: o.class, Status: o.status}
		// The last read of a body that has come to its end leaves waiting set.
		if o.waiting.Load() && !c.Call.Stream && o.class == classify.Success {
			c.Endpoint.Downloads.Learn(now - o.attempt.permit.Start)
		}
	} else {
		blame = o.judge(&result, &err, now)
	}
	if result.Stop {
		c.serving.Mark(pipeline.RetriesSpent)
	}
	o.settle(&result, blame, now)
	c.endPermit(&o.attempt.permit, now)
	c.end(&result, now)
	return err
}

func (o *openCall[Q, A]) judge(result *classify.Result, err *error, now time.Duration) classify.Blame {
	c := &o.state
	facts := c.facts(&o.attempt, *result, *err, now)
	facts.Open, facts.Stream, facts.Began = true, c.Call.Stream, classify.Result{Class: o.class, Status: o.status}
	facts.Unread = !o.waiting.Load()
	facts.Served = c.Call.Stream && (o.resumable == nil || o.answered.Load())
	facts.Lasted = now-o.attempt.permit.answered > c.Plan.Rule.BreakerSettings.Window
	if o.resumable == nil {
		facts.Usual = c.Endpoint.Downloads.Usual()
	}
	blame := c.judge(&facts, result, err)
	if result.Status != classify.NoStatus && o.resumable != nil {
		c.heard(now, result)
	}
	return blame
}

// settle tells the balancer how the call ended, and then the breaker.
func (o *openCall[Q, A]) settle(result *classify.Result, blame classify.Blame, now time.Duration) {
	if o.state.endReplica(&o.attempt.permit, result, blame, now) {
		blame = classify.Unclear
	}
	o.record(blame, now)
}

// record gives the permit its outcome, once. It holds no lock while the breaker
// reports, since an observer may call back.
func (o *openCall[Q, A]) record(blame classify.Blame, now time.Duration) {
	o.mu.Lock()
	p := &o.attempt.permit
	pending := permit{Start: p.Start, answered: p.answered, ticket: p.ticket, recorded: p.recorded, retry: p.retry}
	if !p.recorded {
		p.recorded, p.blame = true, blame
	}
	o.mu.Unlock()
	o.state.record(&pending, blame, now)
}

// Held implements pipeline.Holder.
func (o *openCall[Q, A]) Held() *pipeline.Permit { return &o.attempt.permit.Permit }
