package outbound

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/engine/pipeline"
	"github.com/spillway/spillway/internal/engine/queueing"
	"github.com/spillway/spillway/observe"
)

// outOfOrderWait is what a write that can neither be sent nor queued is told to wait.
const outOfOrderWait = time.Second

// queues reports whether the call is a write that its rule would put off.
func (c *callState) queues() bool {
	f := c.Plan.Rule.Fallback
	return f != nil && f.Queue != nil && !c.Plan.Reads()
}

// chooseIdempotencyKey gives a write that may be queued its key. The first try may
// take effect and still fail, so it carries the key too.
func (x *outbound[Q, A]) chooseIdempotencyKey() {
	if x.queues() {
		x.idempotencyKey = x.newIdempotencyKey()
	}
}

// newIdempotencyKey returns the caller's own key or a random one, or "" for a call
// that must not be sent twice.
func (x *outbound[Q, A]) newIdempotencyKey() string {
	if !x.idempotent() {
		return ""
	}
	key := x.Call.First(contract.HeaderIdempotencyKey)
	if queuer, ok := x.transport.(contract.Queuer[Q, A]); ok && key == "" {
		key = queuer.SpellKey(rand.Text())
	}
	return key
}

// asWrite returns nil if the call's transport cannot store it.
func (x *outbound[Q, A]) asWrite() *queueing.Write[Q, A] {
	queuer, ok := x.transport.(contract.Queuer[Q, A])
	if !ok {
		return nil
	}
	return &queueing.Write[Q, A]{Call: x.Call, Plan: x.Plan, Request: x.request, Queuer: queuer}
}

// goBehind keeps a write from overtaking one to the same resource that is queued. It
// reports false if there is none, and otherwise queues the write too, or refuses it.
func (x *outbound[Q, A]) goBehind(reply *contract.Reply[A]) bool {
	if x.Plan.Reads() || !x.queues() && !queueing.ChangesURL(&x.Call.Call) || replayOf(x.Call.Ctx) != nil {
		return false
	}
	write := x.asWrite()
	if write == nil {
		return false
	}
	lines := write.Lines()
	ahead := slices.IndexFunc(lines, x.isHeld)
	if ahead < 0 {
		return false
	}

	x.idempotencyKey = x.newIdempotencyKey()
	err := x.store(write, lines[ahead])
	rejection := x.Rejection(observe.OutOfOrder, outOfOrderWait)
	if err != nil {
		x.engine.Warn(x.Plan, "spillway: a write cannot go behind one that is queued", "error", err)
		if x.Plan.Rule.Shadow {
			x.ReportShadowed(rejection.Reason, rejection.RetryAfter)
			return false
		}
	}
	unsent := classify.Result{Class: classify.Ignored, Status: classify.NoStatus}
	if x.Plan.Rule.Shadow {
		x.ReportEnded(&unsent, x.Now())
	} else {
		x.refuseOutbound(reply, rejection)
	}
	if err == nil {
		x.ReportFallback(observe.FallbackQueued, 0, rejection)
		*reply = x.accepted(write)
		reply.Result = unsent
	}
	return true
}

// isHeld takes a line for held if the spool cannot rule that out.
func (x *outbound[Q, A]) isHeld(line queueing.Line) bool {
	held, err := x.engine.Queues.Spool.Holds(x.Call.Ctx, x.Plan.Policy.Service, line.Queue.Name, line.Order)
	return held || err != nil
}

// enqueue stores a call that has failed, and returns the answer that says so. Its
// Served is zero if the call was not stored.
func (x *outbound[Q, A]) enqueue() contract.Reply[A] {
	write := x.asWrite()
	if write == nil {
		return contract.Reply[A]{}
	}
	if err := x.store(write, write.Own()); err != nil {
		x.Plan.State.NotQueued.Store(&observe.NotQueued{At: time.Now(), Why: err.Error()})
		x.engine.Warn(x.Plan, "spillway: a call was not queued, and its caller got the original error", "error", err)
		return contract.Reply[A]{}
	}
	return x.accepted(write)
}

func (x *outbound[Q, A]) accepted(write *queueing.Write[Q, A]) contract.Reply[A] {
	x.serving.Mark(pipeline.RetriesSpent) // Another attempt at the call being served would queue it again.
	reply := write.Queuer.Accepted(x.request)
	reply.Served = contract.Served{Kind: observe.FallbackQueued}
	return reply
}

func (x *outbound[Q, A]) store(write *queueing.Write[Q, A], line queueing.Line) error {
	call, err := write.Queued(line.Queue)
	switch {
	case err != nil:
		return err
	case !x.idempotent():
		return errors.New("it is not idempotent; give it an Idempotency-Key, or its rule idempotent: true")
	case len(call.Body) > contract.MaxKept:
		return fmt.Errorf("its body is over %d MiB", contract.MaxKept>>20)
	}
	if err := queueing.Redact(line.Queue, &call, x.Call.Resource); err != nil {
		return err
	}
	call.Service, call.Queue, call.Protocol = x.Plan.Policy.Service, line.Queue.Name, x.Plan.Info.Protocol
	call.Key, call.Order, call.Queued = x.idempotencyKey, line.Order, time.Now()
	call.Expires = call.Queued.Add(line.Queue.Expires)
	return x.engine.spool.Enqueue(x.Call.Ctx, call, line.Queue.Max)
}
