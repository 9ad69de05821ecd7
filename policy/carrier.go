package policy

import (
	"context"
	"time"

	"github.com/spillway/spillway/classify"
)

// Carrier is the outbound half of an adapter: it sends requests of type Q and
// gets answers of type A. It decides nothing.
type Carrier[Q, A any] interface {
	// Send makes one attempt.
	Send(ctx context.Context, request Q, attempt Attempt) Reply[A]
	// Fail makes up an injected fault: an error status, or for
	// classify.NoStatus a dropped connection.
	Fail(request Q, status classify.Status) Reply[A]
	// Discard frees an answer that the caller will never see.
	Discard(answer A)
}

// Copier is a Carrier whose callers may change a request once their call has
// returned, when a hedge that lost could still be reading it.
type Copier[Q any] interface{ Copy(request Q) Q }

// Attempt is what a Carrier must know of, and tell the peer about, one attempt.
type Attempt struct {
	// Timeout is the time to tell the peer that it has, or 0 for nothing.
	Timeout time.Duration
	// Lifts says that Timeout bounds only the wait for the answer to begin. Whole
	// is then the time for all of it, or 0 for no bound.
	Lifts bool
	Whole time.Duration
	// Retry is the value of HeaderRetryAttempt, or 0 for none.
	Retry int
	// Priority and Caller are to be sent if set.
	Priority Priority
	Caller   string
	Scrub    Scrub
	// Key is an idempotency key to send.
	Key string
	// Racing says that another attempt may be running, so that the two must not
	// write to the same memory.
	Racing bool
	// Keeping says that the answer may be kept, so that all of it is needed.
	Keeping bool
	// Unsent says that it matters whether a failed attempt ever left.
	Unsent bool
	// Clock, if set, is the default timeout, which must not count an upload.
	Clock Clock
}

// Scrub says which headers to remove from a request: those that are ours to
// write, or that a proxy has copied from a caller that nobody may trust.
type Scrub struct{ Priority, Caller bool }

// Clock is a timeout that can be held.
type Clock interface {
	Stop()
	Restart()
}

// Reply is how an attempt, or a whole call, turned out.
type Reply[A any] struct {
	Answer A
	Err    error
	Result classify.Result
	// Open is set by a Carrier if a body or a stream goes on. Send then sets
	// Lease, unless the call is exempt.
	Open  bool
	Lease Lease[A]
	// Stream is set by a Carrier if the answer shows that it is meant to stay open.
	Stream bool
	// Rejection is Err, if this process refused the call.
	Rejection *Rejection
	// Served is set if a fallback answered.
	Served Served
}

// Served says which fallback answered a call. It is zero if none did.
type Served struct {
	Kind FallbackKind
	// Age is that of a stale answer.
	Age time.Duration
}

// Lease holds a call's permits while its body or stream goes on. Its methods,
// but for Watch, are safe for concurrent use.
type Lease[A any] interface {
	// Watch has the end of the call's context end the lease. Call it once,
	// unless the call ends within moments.
	Watch()
	// Waiting says whether the caller is blocked on the dependency, which is not
	// to blame for a timeout otherwise. Leave it true after a read that failed.
	Waiting(bool)
	// End frees everything, once. err is the error that ended the stream, if
	// any, and result is what it means.
	End(result classify.Result, err error)
	// Abandon frees the permits of a call that nobody can reach any more.
	Abandon()
	// Answered says that a stream's first message has come.
	Answered()
	// Retry is End for a stream that failed before its first message. If the
	// reply is Open, the stream goes on with its Answer and Lease.
	Retry(result classify.Result, err error) Reply[A]
	// Pacer returns what paces the stream's messages, or nil.
	Pacer() *Pacer
}

// Understudy is a Carrier that can stand in for the dependency. Fallbacks and
// collapsing apply only to those that are.
type Understudy[Q, A any] interface {
	// Identify adds all that the answer may depend on. It reports false if the
	// answer must not be kept.
	Identify(ctx context.Context, request Q, f *Fingerprint) bool
	// AsSent returns the request as it left the process, if the answer shows that.
	AsSent(request Q, answer A) (Q, bool)
	// Keep calls keep once, perhaps later: with a copy of the answer as soon as
	// it is whole, or with nothing if it must not be kept or is over MaxKept.
	Keep(request Q, answer A, keep func(Kept))
	// Restore makes an answer from a copy. served is zero for a collapsed call.
	Restore(request Q, kept Kept, served Served) Reply[A]
	// Static makes the default answer to cause: the program's own if it has
	// one, else the rule's, which may be nil. It reports false for neither.
	Static(ctx context.Context, request Q, rule string, static *Static, cause error) (Reply[A], bool, error)
	// Queued describes the call for a worker: its Target, Method, Header and Body.
	Queued(ctx context.Context, request Q) (QueuedCall, error)
	// Accepted makes the answer to a call that was queued.
	Accepted(request Q) Reply[A]
}

// MaxKept is the size in bytes of the largest answer that is kept, and of the
// largest request that is queued.
const MaxKept = 2 << 20

// Kept is an Understudy's copy of an answer.
type Kept struct {
	// Copy is nil for nothing. Only the Understudy looks inside.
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
