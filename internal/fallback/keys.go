package fallback

import (
	"context"
	"reflect"
	"slices"
	"sync/atomic"
)

// maxContextKeys is far more keys than the code on one call's way looks for.
const maxContextKeys = 256

// ContextKeys are the keys that the code below us has looked for in the contexts
// of the calls to one dependency. They tell what it would read from a call that
// is never sent. The zero value is ready to use.
type ContextKeys struct {
	keys atomic.Pointer[[]any]
	ran  atomic.Bool
}

// Ran records that a call has been through that code.
func (k *ContextKeys) Ran() {
	if !k.ran.Load() {
		k.ran.Store(true)
	}
}

// Known reports whether any call has.
func (k *ContextKeys) Known() bool { return k.ran.Load() }

// Watch returns a context that adds the keys which it is asked for.
func (k *ContextKeys) Watch(ctx context.Context) context.Context { return &watched{ctx, k} }

// LookUp asks ctx for each of the keys.
func (k *ContextKeys) LookUp(ctx context.Context) {
	if keys := k.keys.Load(); keys != nil {
		for _, key := range *keys {
			ctx.Value(key)
		}
	}
}

func (k *ContextKeys) add(key any) {
	for {
		var keys []any
		old := k.keys.Load()
		if old != nil {
			keys = *old
		}
		if len(keys) == maxContextKeys || slices.Contains(keys, key) || k.keys.CompareAndSwap(old, new(append(slices.Clip(keys), key))) {
			return
		}
	}
}

type watched struct {
	context.Context
	keys *ContextKeys
}

func (w *watched) Value(key any) any {
	if key != nil && key != cancelKey && !safe(nameOf(key)) && reflect.ValueOf(key).Comparable() {
		w.keys.add(key)
	}
	return w.Context.Value(key)
}
