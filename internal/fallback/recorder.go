package fallback

import (
	"context"
	"crypto/sha256"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// ContextRecorder is a context that notes what is read from it. Per-RPC
// credentials and inner interceptors are out of our sight, but the context is
// the only way by which they can learn who the user is. So an answer is personal
// if they found a value there that is not known to be safe, and otherwise suits
// only callers that lack the same keys.
type ContextRecorder struct {
	context.Context

	mu       sync.Mutex
	started  bool
	covered  []any
	lookups  []Lookup
	personal reflect.Type
}

// Lookup is a key that was asked for, and the digest of its value.
type Lookup struct {
	key    any
	digest Key
}

// Start begins the record. What was read before it went into the answer's key,
// as gRPC's outgoing metadata does, and so may be read again.
func (r *ContextRecorder) Start() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.started = true
}

// Value implements context.Context.
func (r *ContextRecorder) Value(key any) any {
	value := r.Context.Value(key)
	if key == nil || key == cancelKey {
		return value
	}
	name := nameOf(key)
	if safe(name) {
		return value
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case !reflect.ValueOf(key).Comparable():
		r.personal = reflect.TypeOf(key)
	case !r.started:
		r.covered = append(r.covered, key)
	case slices.Contains(r.covered, key):
	case value != nil && name != baggageKey:
		r.personal = reflect.TypeOf(key)
	case !slices.ContainsFunc(r.lookups, func(l Lookup) bool { return l.key == key }):
		r.lookups = append(r.lookups, Lookup{key, digest(value)})
	}
	return value
}

// Recorded returns what another caller's context must hold for the answer to
// suit it, or the type of a key that makes it personal.
func (r *ContextRecorder) Recorded() (lookups []Lookup, personal reflect.Type) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clip(r.lookups), r.personal
}

// Suits reports whether the entry may be given to the caller with this context.
func (e *Entry) Suits(ctx context.Context) bool {
	return !slices.ContainsFunc(e.Lookups, func(l Lookup) bool {
		value := ctx.Value(l.key)
		// A value that was absent may be anything now, and is not ours to read.
		return (value == nil) != (l.digest == Key{}) || digest(value) != l.digest
	})
}

// digest is zero for nil. It keeps a caller's data out of the cache.
func digest(value any) Key {
	if value == nil {
		return Key{}
	}
	return sha256.Sum256(fmt.Appendf(nil, "%#v", value))
}

// typeName names the type of a context's key.
type typeName struct{ pkg, name string }

func nameOf(key any) typeName {
	t := reflect.TypeOf(key)
	return typeName{t.PkgPath(), t.Name()}
}

// baggageKey holds plain data, so that two callers' values can be compared.
var baggageKey = typeName{"go.opentelemetry.io/otel/internal/baggage", "baggageContextKeyType"}

// safeKeys hold what times, traces or labels a call, and says nothing of its
// user. If a library renames one, answers stop being kept, and the log says why.
var safeKeys = []typeName{
	{"net/http/httptrace", "clientEventContextKey"},
	{"internal/nettrace", "TraceKey"},
	{"runtime/pprof", "labelContextKey"},
	{"runtime/trace", "traceContextKey"},
	{"go.opentelemetry.io/otel/trace", "traceContextKeyType"},
	{"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp", "labelerContextKeyType"},
	{"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc", "gRPCContextKey"},
}

// module is the path of this module, under which the engine and the adapters
// keep the state of a call.
var module = strings.TrimSuffix(reflect.TypeFor[Lookup]().PkgPath(), "internal/fallback")

func safe(key typeName) bool {
	if own, ok := strings.CutPrefix(key.pkg, module); ok {
		return own == "httpmw" || own == "grpcint" || own == "internal/deadline" || strings.HasPrefix(own, "internal/engine/")
	}
	return slices.Contains(safeKeys, key)
}

// cancelKey is the key by which package context finds its own kind.
var cancelKey = func() any {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	spy := &keySpy{Context: ended}
	_ = context.Cause(spy)
	return spy.key
}()

type keySpy struct {
	context.Context
	key any
}

func (s *keySpy) Value(key any) any {
	s.key = key
	return s.Context.Value(key)
}
