package policy

import (
	"context"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/engine/outbound"
)

// Do calls fn under the outbound rule whose `func:` matches name. fn must
// return once its context ends, which happens at the latest when Do returns.
// Its errors mean what classify.Error says. Keep ids out of name: each name has
// its own breaker and metrics.
func Do[T any](ctx context.Context, e *Engine, name string, fn func(context.Context) (T, error)) (T, error) {
	reply := outbound.Send(ctx, e.core().Outbound(), &Call{Protocol: Func, Method: name, Program: true}, function[T]{fn: fn}, funcTransport[T]{})
	return reply.Answer, reply.Err
}

// Options are what one call of DoWith adds to its rule. All are optional.
type Options[T any] struct {
	// Idempotent lets the call be retried, hedged and queued.
	Idempotent bool
	// Cost replaces the rule's.
	Cost int
	// Key must cover all that the answer depends on, the user included. Only
	// calls that have one are collapsed or answered stale. For a write that is
	// queued, it is the idempotency key.
	Key string
	// Copy returns a copy of a value that shares nothing which can change, and its
	// size in bytes. Without it, a value is kept only if it holds no lock, channel
	// or function, and its unexported fields refer to nothing. It may be called on
	// one value from several goroutines at once.
	Copy func(value T) (clone T, size int)
	// Payload is what a worker needs to replay the call. Only calls that have
	// one are queued.
	Payload []byte
	// Order names the resource that the call changes. While a call is queued,
	// later ones with the same Order go behind it. Default: the call's name.
	Order string
	// Default answers in place of the rule's static fallback. cause is what
	// went wrong; if Default fails too, the caller gets cause.
	Default func(ctx context.Context, cause error) (T, error)
}

// Served says which fallback answered a call, and the Age of a stale answer. It
// is zero if none did.
type Served = contract.Served

// DoWith is Do with options. It also says which fallback answered, if one did.
func DoWith[T any](ctx context.Context, e *Engine, name string, fn func(context.Context) (T, error), opts Options[T]) (T, Served, error) {
	call := Call{Protocol: Func, Method: name, Program: true, Idempotent: opts.Idempotent, Cost: opts.Cost, HasDefault: opts.Default != nil}
	if opts.Payload != nil && opts.Key != "" {
		call.Message = keyMessage(opts.Key)
	}
	reply := outbound.Send(ctx, e.core().Outbound(), &call, function[T]{fn, name, opts}, funcTransport[T]{})
	return reply.Answer, reply.Served, reply.Err
}

// IdempotencyKey returns the key of the function call that ctx belongs to, if
// its rule has a queue. It is the same on the first try and on every replay.
func IdempotencyKey(ctx context.Context) string {
	key, _ := ctx.Value(idempotencyKey{}).(string)
	return key
}

type idempotencyKey struct{}

// FuncReplayer replays the calls that DoWith queued, by giving each to fn under
// the rule of its name. The call's Body is the Payload.
func FuncReplayer(e *Engine, fn func(context.Context, QueuedCall) error) Replayer {
	return NewReplayer(Func, func(ctx context.Context, queued QueuedCall) (classify.Result, error) {
		call := Call{Protocol: Func, Method: queued.Method, Program: true, Idempotent: true, Message: keyMessage(queued.Key)}
		replay := func(ctx context.Context) (struct{}, error) { return struct{}{}, fn(ctx, queued) }
		reply := outbound.Send(ctx, e.core().Outbound(), &call, function[struct{}]{fn: replay}, funcTransport[struct{}]{})
		return reply.Result, reply.Err
	})
}

// NewReplayer makes a Replayer of a function that sends a queued call of one
// protocol through its adapter. No fallback answers such a call.
func NewReplayer(protocol Protocol, send func(context.Context, QueuedCall) (classify.Result, error)) Replayer {
	return outbound.NewReplayer(protocol, send)
}
