package contract

import (
	"context"
	"reflect"
	"time"

	"github.com/spillway/spillway/backend"
	"github.com/spillway/spillway/config"
)

// Keeper is a Transport whose answers can be copied, for `stale` and `collapse`.
type Keeper[Q, A any] interface {
	// Identify adds all that the answer may depend on. It reports false if the
	// answer must not be kept.
	Identify(ctx context.Context, request Q, f Fingerprint) bool
	// AsSent returns the request as it left the process, if the answer shows that.
	AsSent(request Q, answer A) (Q, bool)
	// Keep calls keep once, perhaps later: with a copy of the answer as soon as
	// it is whole, or with nothing if it must not be kept or is over MaxKept.
	Keep(request Q, answer A, keep func(Kept))
	// Restore makes an answer from a copy. served is zero for a collapsed call.
	Restore(request Q, kept Kept, served Served) Reply[A]
}

// Defaulter is a Transport that can make up an answer, for `static`.
type Defaulter[Q, A any] interface {
	// Static makes the default answer to cause: the program's own if it has
	// one, else the rule's, which may be nil. It reports false for neither.
	Static(ctx context.Context, request Q, rule string, static *config.Static, cause error) (Reply[A], bool, error)
}

// Queuer is a Transport whose requests can be stored, for `queue`.
type Queuer[Q, A any] interface {
	// SpellKey writes a new idempotency key as the protocol wants it.
	SpellKey(key string) string
	// Queued describes the call for a worker: its Target, Method, Header and Body.
	Queued(ctx context.Context, request Q) (backend.QueuedCall, error)
	// Accepted makes the answer to a call that was queued.
	Accepted(request Q) Reply[A]
}

// Fingerprint gathers all that an answer may depend on.
type Fingerprint interface {
	// Add adds one field, and AddBytes a body.
	Add(field string)
	AddBytes(field []byte)
	// AddHeaders adds every header or metadata entry but those of tracing and the like.
	AddHeaders(header map[string][]string)
	// Doubt notes a part of the request that only code below can read. Its answers
	// are then kept only if the rule says that all users get the same.
	Doubt(part reflect.Type)
}

// MaxKept is the size in bytes of the largest answer that is kept, and of the
// largest request that is queued.
const MaxKept = 2 << 20

// Kept is a Keeper's copy of an answer.
type Kept struct {
	// Copy is nil for nothing. Only the Keeper looks inside.
	Copy any
	Size int
	// Age is how old the answer was when it came.
	Age time.Duration
	// MaxAge, if not 0, is the age past which the answer itself forbids serving
	// it stale. Below 0, it never may be.
	MaxAge time.Duration
	// Inconclusive says that there is no copy because the answer was cut short, or
	// was a peer's default, so that an earlier one is still the last good one.
	Inconclusive bool
	// Why, if set, tells the log why it cannot be served stale.
	Why string
}
