package policy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"syscall"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/fallback/snapshot"
)

// Do calls fn under the outbound rule whose `func:` matches name. fn must
// return once its context ends, which happens at the latest when Do returns.
// Its errors mean what classify.Error says. Keep ids out of name: each name has
// its own breaker and metrics.
func Do[T any](ctx context.Context, e *Engine, name string, fn func(context.Context) (T, error)) (T, error) {
	reply := Send(ctx, e, &Call{Protocol: Func, Method: name}, function[T]{fn: fn}, funcCarrier[T]{})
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
	// Payload is what a worker needs to replay the call. Only calls that have
	// one are queued.
	Payload []byte
	// Default answers in place of the rule's static fallback. cause is what
	// went wrong; if Default fails too, the caller gets cause.
	Default func(ctx context.Context, cause error) (T, error)
}

// DoWith is Do with options. It also says which fallback answered, if one did.
func DoWith[T any](ctx context.Context, e *Engine, name string, fn func(context.Context) (T, error), opts Options[T]) (T, Served, error) {
	call := Call{Protocol: Func, Method: name, Idempotent: opts.Idempotent, Cost: opts.Cost, HasDefault: opts.Default != nil}
	if opts.Payload != nil && opts.Key != "" {
		call.Message = keyMessage(opts.Key)
	}
	reply := Send(ctx, e, &call, function[T]{fn, name, opts}, funcCarrier[T]{})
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
		call := Call{Protocol: Func, Method: queued.Method, Idempotent: true, Message: keyMessage(queued.Key)}
		replay := func(ctx context.Context) (struct{}, error) { return struct{}{}, fn(ctx, queued) }
		reply := Send(ctx, e, &call, function[struct{}]{fn: replay}, funcCarrier[struct{}]{})
		return reply.Result, reply.Err
	})
}

// keyMessage is a Message that holds only an idempotency key.
type keyMessage string

func (k keyMessage) Values(_ context.Context, name string) []string {
	if name == HeaderIdempotencyKey {
		return []string{string(k)}
	}
	return nil
}
func (keyMessage) Peer(context.Context) netip.Addr { return netip.Addr{} }
func (keyMessage) Safety(string) classify.Safety   { return classify.Unsafe }

type function[T any] struct {
	fn   func(context.Context) (T, error)
	name string
	Options[T]
}

// funcCarrier adapts functions to the pipeline.
type funcCarrier[T any] struct{}

func (funcCarrier[T]) Send(ctx context.Context, f function[T], attempt Attempt) (reply Reply[T]) {
	if attempt.Key != "" {
		ctx = context.WithValue(ctx, idempotencyKey{}, attempt.Key)
	}
	if reply.Answer, reply.Err = f.fn(ctx); reply.Err != nil {
		reply.Result = classify.Error(reply.Err)
	}
	return reply
}

func (funcCarrier[T]) Fail(_ function[T], status classify.Status) Reply[T] {
	if status == classify.NoStatus {
		err := fmt.Errorf("spillway: injected fault: %w", syscall.ECONNRESET)
		return Reply[T]{Err: err, Result: classify.Error(err)}
	}
	return Reply[T]{Err: fmt.Errorf("spillway: injected fault: %v", status), Result: classify.Answer(status, classify.Signals{})}
}

func (funcCarrier[T]) Discard(T) {}

func (funcCarrier[T]) Identify(_ context.Context, f function[T], print *Fingerprint) bool {
	print.Add(f.Key)
	return f.Key != ""
}

func (funcCarrier[T]) AsSent(f function[T], _ T) (function[T], bool) { return f, false }

// boxed keeps a nil answer apart from no answer.
type boxed[T any] struct{ value T }

func (funcCarrier[T]) Keep(_ function[T], answer T, keep func(Kept)) {
	kept := Kept{Why: "the value is too large, or refers to itself"}
	if clone, size, ok := snapshot.Of(answer, MaxKept); ok {
		kept = Kept{Copy: boxed[T]{clone}, Size: size}
	}
	keep(kept)
}

func (funcCarrier[T]) Restore(_ function[T], kept Kept, _ Served) Reply[T] {
	box, ok := kept.Copy.(boxed[T])
	if !ok {
		return Reply[T]{Err: errors.New("the answer is of another type")}
	}
	clone, _, _ := snapshot.Of(box.value, MaxKept)
	return Reply[T]{Answer: clone}
}

func (funcCarrier[T]) Static(ctx context.Context, f function[T], _ string, static *Static, cause error) (reply Reply[T], ok bool, err error) {
	switch {
	case f.Default != nil:
		reply.Answer, err = f.Default(ctx, cause)
		return reply, err == nil, nil
	case static != nil && static.Body != "":
		decoder := json.NewDecoder(strings.NewReader(static.Body))
		decoder.DisallowUnknownFields()
		err = decoder.Decode(&reply.Answer)
	}
	return reply, static != nil, err
}

func (funcCarrier[T]) Queued(_ context.Context, f function[T]) (QueuedCall, error) {
	if f.Payload == nil {
		return QueuedCall{}, errors.New("it has no Payload; use DoWith")
	}
	return QueuedCall{Method: f.name, Body: f.Payload}, nil
}

func (funcCarrier[T]) Accepted(function[T]) Reply[T] { return Reply[T]{Err: ErrQueued} }
