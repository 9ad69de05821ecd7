package backend

import (
	"context"
	"errors"
	"time"

	"github.com/spillway/spillway/config"
)

// ErrQueued reports that a call was not made now, but is safely stored for a
// worker to replay.
var ErrQueued = errors.New("spillway: the call is queued")

// ErrUndeliverable marks a replay that failed for good.
var ErrUndeliverable = errors.New("spillway: the queued call cannot be delivered")

// ErrSetAside marks a replay whose failure may be that call's alone, such as a
// 500. A worker tries it again later, and meanwhile goes on with the others.
var ErrSetAside = errors.New("spillway: the queued call is set aside")

// Spool stores the calls that `fallback: {queue: …}` puts off. Package redisx
// has one.
type Spool interface {
	// Enqueue returns nil only once the call is stored. It refuses when the
	// call's queue already holds limit calls.
	Enqueue(ctx context.Context, call QueuedCall, limit int) error
}

// OrderedSpool is a Spool that keeps order. Of the calls of a queue that have the
// same Order, its workers replay only the oldest, until that is delivered or given up.
type OrderedSpool interface {
	Spool
	// Holds reports whether a call of this Order waits, or is being replayed. It is
	// asked before each ordered write, which an error keeps from being sent.
	Holds(ctx context.Context, service, queue, order string) (bool, error)
	// Check returns why a queue cannot take calls. An engine asks four times a second.
	Check(ctx context.Context, service, queue string) error
}

// QueuedCall is a write that waits to be replayed. It holds no credentials.
type QueuedCall struct {
	// Service and Queue name the queue.
	Service, Queue string
	// Key is the idempotency key, the same on the first try and every replay.
	Key      string
	Protocol config.Protocol
	// Order stands for the resource that it changes, or is "" if it keeps no order.
	Order string
	// Target is the URL, or the gRPC target.
	Target string
	// Method is the HTTP method, the full gRPC method or the name given to Do.
	Method string
	Header map[string][]string
	Body   []byte
	// Queued is when the call was put off, and Expires when it is given up.
	Queued, Expires time.Time
}

// Replayer sends a queued call again, through the policy but without its
// fallbacks. It returns nil once the call is delivered, an error that wraps
// ErrUndeliverable if it never will be, and any other error to be called
// again later; a *Rejection in it says how much later, and ErrSetAside that
// other calls need not wait. Make one with httpmw.Replayer,
// grpcint.Replayer or policy.FuncReplayer.
type Replayer func(ctx context.Context, call QueuedCall) error
