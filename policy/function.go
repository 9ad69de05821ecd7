package policy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/fallback/snapshot"
)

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

// funcTransport adapts functions to the pipeline.
type funcTransport[T any] struct{}

func (funcTransport[T]) Send(ctx context.Context, f function[T], attempt contract.Attempt) (reply contract.Reply[T]) {
	if attempt.Key != "" {
		ctx = context.WithValue(ctx, idempotencyKey{}, attempt.Key)
	}
	reply.Answer, reply.Err = f.fn(ctx)
	if reply.Err != nil {
		reply.Result = classify.Error(reply.Err)
	}
	return reply
}

func (funcTransport[T]) Identify(_ context.Context, f function[T], print contract.Fingerprint) bool {
	print.Add(f.Key)
	return f.Key != ""
}

func (funcTransport[T]) AsSent(f function[T], _ T) (function[T], bool) { return f, false }

// boxed keeps a nil answer apart from no answer.
type boxed[T any] struct{ value T }

func (f *function[T]) copyOf(value T) (clone T, size int, err error) {
	if f.Copy == nil {
		return snapshot.Of(value, contract.MaxKept)
	}
	clone, size = f.Copy(value)
	if size < 0 || size > contract.MaxKept {
		err = fmt.Errorf("its size is given as %d bytes", size)
	}
	return clone, size, err
}

func (funcTransport[T]) Keep(f function[T], answer T, keep func(contract.Kept)) {
	var kept contract.Kept
	defer func() { keep(kept) }() // Others wait for it, even if Copy panics.
	clone, size, err := f.copyOf(answer)
	if err != nil {
		kept.Why = "a value must be at most 2 MiB, and be copied whole or by Options.Copy: " + err.Error()
		return
	}
	kept = contract.Kept{Copy: boxed[T]{clone}, Size: size}
}

func (funcTransport[T]) Restore(f function[T], kept contract.Kept, _ Served) contract.Reply[T] {
	box, ok := kept.Copy.(boxed[T])
	if !ok {
		return contract.Reply[T]{Err: errors.New("the answer is of another type")}
	}
	clone, _, err := f.copyOf(box.value)
	return contract.Reply[T]{Answer: clone, Err: err}
}

func (funcTransport[T]) Static(ctx context.Context, f function[T], _ string, static *Static, cause error) (reply contract.Reply[T], ok bool, err error) {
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

func (funcTransport[T]) Order(f function[T]) string { return f.Order }

func (funcTransport[T]) Queued(_ context.Context, f function[T]) (QueuedCall, error) {
	if f.Payload == nil {
		return QueuedCall{}, errors.New("it has no Payload; use DoWith")
	}
	return QueuedCall{Method: f.name, Body: f.Payload}, nil
}

func (funcTransport[T]) SpellKey(key string) string { return key }

func (funcTransport[T]) Accepted(function[T]) contract.Reply[T] {
	return contract.Reply[T]{Err: ErrQueued}
}
