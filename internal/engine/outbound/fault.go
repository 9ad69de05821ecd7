package outbound

import (
	"fmt"
	"math/rand/v2"
	"syscall"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/deadline"
	"github.com/spillway/spillway/observe"
)

// inject applies the rule's fault, and reports whether that took the place of
// the dependency.
func (x *outbound[Q, A]) inject(a *attempt, told *contract.Attempt, reply *contract.Reply[A]) bool {
	f := x.Plan.Rule.Fault
	if !x.engine.Clock.Wall(a.permit.Start).Before(f.Until) || rand.Float64() >= float64(f.Ratio) {
		return false
	}
	status := f.Status
	if status == classify.OK || f.Drop {
		status = classify.NoStatus
	}
	x.Counts().Faults.Add(1)
	x.Emit(observe.Event{Kind: observe.EventFault, Status: status, Duration: f.Delay})
	switch {
	case !deadline.Sleep(a.ctx, f.Delay):
		*reply = failedWith[A](a.ctx.Err())
	case f.Drop || status != classify.NoStatus:
		*reply = x.fail(status)
	default:
		if told.Timeout > 0 {
			told.Timeout = max(told.Timeout-f.Delay, deadline.Least)
		}
		return false
	}
	return true
}

func (x *outbound[Q, A]) fail(status classify.Status) contract.Reply[A] {
	if faulter, ok := x.transport.(contract.Faulter[Q, A]); ok {
		return faulter.Fail(x.request, status)
	}
	if status == classify.NoStatus {
		return failedWith[A](fmt.Errorf("spillway: injected fault: %w", syscall.ECONNRESET))
	}
	return contract.Reply[A]{Err: fmt.Errorf("spillway: injected fault: %v", status), Result: classify.Answer(status, classify.Signals{})}
}
