package policy

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"

	"github.com/spillway/spillway/classify"
)

// ErrSetAside marks a replay whose failure may be that call's alone, such as a
// 500. A worker tries it again later, and meanwhile goes on with the others.
var ErrSetAside = errors.New("spillway: the queued call is set aside")

type replayKey struct{}

// replay is what the pipeline tells a Replayer from below its adapter.
type replay struct {
	// last is of the last attempt to end, which is the outermost call's.
	last atomic.Pointer[judgement]
}

// judgement is a result before and after a rule and a classifier have overridden it.
type judgement struct{ before, after classify.Result }

// replayOf returns nil unless ctx is that of a queued call.
func replayOf(ctx context.Context) *replay {
	r, _ := ctx.Value(replayKey{}).(*replay)
	return r
}

// NewReplayer makes a Replayer of a function that sends a queued call of one
// protocol through its adapter. No fallback answers such a call.
func NewReplayer(protocol Protocol, send func(context.Context, QueuedCall) (classify.Result, error)) Replayer {
	return func(ctx context.Context, call QueuedCall) error {
		if call.Protocol != protocol {
			return fmt.Errorf("%w: it is a %s call, and this worker replays %s", ErrUndeliverable, call.Protocol, protocol)
		}
		var r replay
		result, err := send(context.WithValue(ctx, replayKey{}, &r), call)
		// An adapter sees only the answer. A function's result is judged already.
		j := r.last.Load()
		overridden := j != nil && j.before != j.after && (protocol == Func || j.before.Status == result.Status)
		if overridden && protocol != Func {
			result = j.after
		}
		if result.Class == classify.Success && (err == nil || overridden) {
			return nil
		}
		if err == nil {
			err = fmt.Errorf("the dependency answered %v", result.Status)
		}
		switch result.Status {
		case http.StatusConflict, classify.Aborted:
			// The first try with this idempotency key is still running.
			return fmt.Errorf("%w: %w", ErrSetAside, err)
		case http.StatusNotImplemented, classify.Unimplemented:
			result.Class = classify.ClientError
		}
		switch {
		case errors.Is(err, ErrRejected):
		case result.Class == classify.ClientError && !result.Retry:
			return fmt.Errorf("%w: %w", ErrUndeliverable, err)
		case result.Class == classify.Failure && mayBeItsOwn(result):
			return fmt.Errorf("%w: %w", ErrSetAside, err)
		}
		return err
	}
}

// mayBeItsOwn reports whether a failure leaves it open that other calls succeed.
func mayBeItsOwn(failure classify.Result) bool {
	if failure.Status == classify.NoStatus {
		// A handler that panics on one call drops its connection.
		return !failure.Unsent
	}
	return !failure.Retry
}
