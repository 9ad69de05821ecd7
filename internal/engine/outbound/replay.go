package outbound

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/backend"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/config"
)

type replayKey struct{}

// replay is what the pipeline tells a Replayer from below its adapter.
type replay struct {
	// last is of the last attempt to end, which is the outermost call's.
	last atomic.Pointer[overridden]
}

// overridden is a result before and after a rule and a classifier have overridden it.
type overridden struct{ before, after classify.Result }

// replayOf returns nil unless ctx is that of a queued call.
func replayOf(ctx context.Context) *replay {
	r, _ := ctx.Value(replayKey{}).(*replay)
	return r
}

// NewReplayer makes a Replayer of a function that sends a queued call of one
// protocol through its adapter. No fallback answers such a call.
func NewReplayer(protocol config.Protocol, send func(context.Context, backend.QueuedCall) (classify.Result, error)) backend.Replayer {
	return func(ctx context.Context, call backend.QueuedCall) error {
		if call.Protocol != protocol {
			return fmt.Errorf("%w: it is a %s call, and this worker replays %s", backend.ErrUndeliverable, call.Protocol, protocol)
		}
		var r replay
		result, err := send(context.WithValue(ctx, replayKey{}, &r), call)
		// An adapter sees only the answer. A function's result is judged already.
		j := r.last.Load()
		changed := j != nil && j.before != j.after && (protocol == config.Func || j.before.Status == result.Status)
		if changed && protocol != config.Func {
			result = j.after
		}
		if result.Class == classify.Success && (err == nil || changed) {
			return nil
		}
		if err == nil {
			err = fmt.Errorf("the dependency answered %v", result.Status)
		}
		switch result.Status {
		case http.StatusConflict, classify.Aborted:
			// The first try with this idempotency key is still running.
			return fmt.Errorf("%w: %w", backend.ErrSetAside, err)
		case http.StatusNotImplemented, classify.Unimplemented:
			result.Class = classify.ClientError
		}
		switch {
		case errors.Is(err, contract.ErrRejected):
		case result.Class == classify.ClientError && !result.Retry:
			return fmt.Errorf("%w: %w", backend.ErrUndeliverable, err)
		case result.Class == classify.Failure && mayBeItsOwn(result):
			return fmt.Errorf("%w: %w", backend.ErrSetAside, err)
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
