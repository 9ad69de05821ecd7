package contract

import (
	"context"
	"time"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/balance"
	"github.com/spillway/spillway/observe"
)

// Transport is the outbound half of an adapter: it sends requests of type Q and
// gets answers of type A. It reports facts, and decides nothing. It may also be
// a Discarder, a Faulter, a Copier, an Attributor, a Keeper, a Defaulter or a Queuer.
type Transport[Q, A any] interface {
	// Send makes one attempt.
	Send(ctx context.Context, request Q, attempt Attempt) Reply[A]
}

// Discarder is a Transport whose answers hold something, such as a connection.
type Discarder[A any] interface {
	// Discard frees an answer that the caller will never see.
	Discard(answer A)
	// Detach frees what a failed answer holds, and returns one that the caller can
	// still be given. cancel ends the context that it was sent under.
	Detach(answer A, cancel func()) A
}

// Faulter is a Transport that writes injected faults in its own terms. For any
// other, they are plain errors.
type Faulter[Q, A any] interface {
	// Fail makes up an error status, or for classify.NoStatus a dropped connection.
	Fail(request Q, status classify.Status) Reply[A]
}

// Copier is a Transport whose requests must be copied before attempts can race.
type Copier[Q any] interface {
	// Copy returns a request that two attempts can read at once, even after the
	// call has returned. If it reports false, the call is not hedged.
	Copy(request Q) (Q, bool)
}

// Attributor is a Transport that can tell whose quota a request spends. Only its
// calls are held back when a provider says to wait.
type Attributor[Q any] interface {
	// Sender returns a name for the client, and the request's headers. It reports
	// false if the request has credentials that neither shows.
	Sender(ctx context.Context, request Q) (client string, header map[string][]string, ok bool)
}

// Attempt is what a Transport must know of, and tell the peer about, one attempt.
type Attempt struct {
	// Timeout is the time to tell the peer that it has, or 0 for nothing.
	Timeout time.Duration
	// Retry is the value of HeaderRetryAttempt, or 0 for none.
	Retry int
	// Priority and Caller are to be sent if set.
	Priority config.Priority
	Caller   string
	Scrub    Scrub
	// Key is an idempotency key to send.
	Key string
	// Racing says that another attempt may be running, so that the two must not
	// write to the same memory.
	Racing bool
	// Reconnect says that the target's connection has gone silent, and should not be used again.
	Reconnect bool
	// Keeping says that the answer may be kept, so that all of it is needed.
	Keeping bool
	// Unsent says that it matters whether a failed attempt ever left.
	Unsent bool
	// Recoverable says that a failure could be retried or fall back, so that it is
	// worth a short wait to see one before the answer is handed on.
	Recoverable bool
	// Clock, if set, bounds a call that has no deadline. It must not count an upload.
	Clock Clock
	// Judged says that the engine will end the reply's Replica. Places, if set, is
	// where the attempt may go. Only Spillway's own adapters need either.
	Judged bool
	Places *balance.Plan
}

// Scrub says which headers to remove from a request: those that are ours to
// write, or that a proxy has copied from a caller that nobody may trust.
type Scrub struct {
	Priority, Caller bool
	// Rest stands for our other headers, which are then not written either.
	Rest bool
}

// Clock is a timeout that can be held.
type Clock interface {
	Stop()
	Restart()
}

// Reply is how an attempt, or a whole call, turned out.
type Reply[A any] struct {
	Answer A
	Err    error
	// Result is what classify.Answer or classify.Error makes of it.
	Result classify.Result

	// A Transport sets these.

	// CallersFault says that the caller brought the failure about, as with a
	// request that cannot be sent or an upload that stalled.
	CallersFault bool
	// Unreachable says that there is no connection to the target. A Result that
	// is Unsent says so too.
	Unreachable bool
	// Unsigned says that it failed before the transport asked the program for credentials.
	Unsigned bool
	// Open says that a body or a stream goes on.
	Open bool
	// Unanswered says that it opened without a word from its peer.
	Unanswered bool
	// Stream says that the answer shows that it is meant to stay open.
	Stream bool
	// Replica is where a balanced attempt went. Intact says that a call marked Once
	// can be sent again after all, since none of it was read.
	Replica *balance.Ticket
	Intact  bool

	// The engine sets these.

	// Permit is set for a call that is Open, unless it is exempt.
	Permit Permit[A]
	// Rejection is Err, if this process refused the call.
	Rejection *Rejection
	// Served is set if a fallback answered.
	Served Served
}

// Served says which fallback answered a call. It is zero if none did.
type Served struct {
	Kind observe.FallbackKind
	// Age is that of a stale answer.
	Age time.Duration
}

// Permit is what a call holds while its body or stream goes on. Its methods,
// but for Watch, are safe for concurrent use.
type Permit[A any] interface {
	// Watch has the end of the call's context end the permit. Call it once,
	// unless the call ends within moments.
	Watch()
	// Waiting says whether the caller is blocked on the dependency, which is not
	// to blame for a timeout otherwise. Leave it true after the last read.
	Waiting(bool)
	// End frees everything, once. result is how the body or stream ended, or a
	// success if all went well. It returns err as the caller should see it.
	End(result classify.Result, err error) error
	// Abandon frees the permit of a call that nobody can reach any more.
	Abandon()
	// Answered says that the peer of an Unanswered call has spoken.
	Answered()
	// Retry is End for a call that failed while Unanswered. If the reply is Open,
	// the call goes on with its Answer and Permit.
	Retry(result classify.Result, err error) Reply[A]
	// Pacer returns what paces the stream's messages, or nil.
	Pacer() Pacer
}

// Pacer spaces the messages of one stream at its rule's message_rate.
type Pacer interface {
	// Wait returns when the next message may pass, or with ctx's error.
	Wait(ctx context.Context) error
}
