package stale

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// Witness is a context that notes what is read from it. Per-RPC credentials and
// inner interceptors are out of our sight, but the context is the only way by
// which they can learn who the user is. So an answer is personal if they found
// a value there, and otherwise suits only callers that lack the same keys.
type Witness struct {
	context.Context

	mu     sync.Mutex
	absent []any
	found  reflect.Type
}

// Value implements context.Context.
func (w *Witness) Value(key any) any {
	value := w.Context.Value(key)
	if impersonal(key, value) {
		return value
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if value != nil || !reflect.ValueOf(key).Comparable() {
		w.found = reflect.TypeOf(key)
	} else if !slices.Contains(w.absent, key) {
		w.absent = append(w.absent, key)
	}
	return value
}

// Testify returns the keys that were asked for in vain, and the type of one
// that had a value, if any did.
func (w *Witness) Testify() (absent []any, found reflect.Type) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clip(w.absent), w.found
}

// Suits reports whether the entry may be given to the caller with this context.
func (e *Entry) Suits(ctx context.Context) bool {
	return !slices.ContainsFunc(e.Absent, func(key any) bool { return ctx.Value(key) != nil })
}

// impersonal reports whether a key belongs to the plumbing of a call.
func impersonal(key, value any) bool {
	t := pointee(key)
	if t == nil {
		return true
	}
	switch pkg := t.PkgPath(); pkg {
	case "":
		// Package context finds its own kind under a *int.
		_, isContext := value.(context.Context)
		return t.Kind() == reflect.Int && reflect.TypeOf(key) != t && (isContext || value == nil)
	case "context", "net", "net/http", "net/http/httptrace", "internal/nettrace", "runtime/pprof", "runtime/trace":
		return true
	case "google.golang.org/grpc/metadata":
		// Outgoing metadata is part of the key; incoming metadata is not.
		return t.Name() != "mdIncomingKey"
	case "google.golang.org/grpc/peer", "go.opentelemetry.io/otel/internal/baggage":
		return false
	default:
		return strings.HasPrefix(pkg, "google.golang.org/grpc") || strings.HasPrefix(pkg, "go.opentelemetry.io/") ||
			pkg == "github.com/spillway/spillway/policy" || pkg == "github.com/spillway/spillway/httpmw"
	}
}

func pointee(v any) reflect.Type {
	t := reflect.TypeOf(v)
	if t != nil && t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}
