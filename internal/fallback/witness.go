package fallback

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

	mu    sync.Mutex
	seen  []Lookup
	found reflect.Type
}

// Lookup is a key that was asked for, and its value or nil.
type Lookup struct{ key, value any }

// Value implements context.Context.
func (w *Witness) Value(key any) any {
	value := w.Context.Value(key)
	if impersonal(key, value) {
		return value
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	// Baggage is plain data, so that two callers' can be compared.
	if value != nil && pointee(key).PkgPath() != baggage || !reflect.ValueOf(key).Comparable() {
		w.found = reflect.TypeOf(key)
	} else if !slices.ContainsFunc(w.seen, func(l Lookup) bool { return l.key == key }) {
		w.seen = append(w.seen, Lookup{key, value})
	}
	return value
}

// Testify returns what another caller's context must hold for the answer to
// suit it, or the type of a key that makes it personal.
func (w *Witness) Testify() (seen []Lookup, found reflect.Type) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clip(w.seen), w.found
}

// Suits reports whether the entry may be given to the caller with this context.
func (e *Entry) Suits(ctx context.Context) bool {
	return !slices.ContainsFunc(e.Seen, func(l Lookup) bool { return !reflect.DeepEqual(ctx.Value(l.key), l.value) })
}

const baggage = "go.opentelemetry.io/otel/internal/baggage"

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
	case "google.golang.org/grpc/peer", baggage:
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
