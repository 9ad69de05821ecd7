package grpcint

import (
	"math/bits"
	"strings"
	"time"

	"github.com/puzpuzpuz/xsync/v4"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/spillway/spillway/adapter"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/policy"
)

// rejected is a Rejection that has a gRPC status too.
type rejected struct{ *policy.Rejection }

// refused is a server's rejection of its own caller. Its type tells it from a
// dependency's, should an outer interceptor of ours see it.
type refused struct{ rejected }

func (r rejected) Unwrap() error { return r.Rejection }

type statusKey struct {
	reason policy.Reason
	waitMS uint64
}

// statuses remembers the few thousand statuses that there can be. They never
// change, and encoding one costs more than all the rest of a refusal.
var statuses = xsync.NewMap[statusKey, *status.Status]()

func (r rejected) GRPCStatus() *status.Status {
	// The wait is rounded up to a millisecond, then by at most a thirty-second.
	key := statusKey{r.Reason, uint64(ceilMilliseconds(r.RetryAfter))}
	if shift := bits.Len64(key.waitMS) - 6; shift > 0 {
		key.waitMS = (key.waitMS + 1<<shift - 1) >> shift << shift
	}
	s, ok := statuses.Load(key)
	if !ok {
		s = key.status()
		statuses.Store(key, s)
	}
	return s
}

func ceilMilliseconds(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }

func (k statusKey) status() *status.Status {
	code := codes.Unavailable
	switch k.reason {
	case policy.RateLimited:
		code = codes.ResourceExhausted
	case policy.DeadlineTooShort:
		code = codes.DeadlineExceeded
	}
	details := []protoadapt.MessageV1{&errdetails.ErrorInfo{Domain: errorDomain, Reason: strings.ToUpper(string(k.reason))}}
	if k.waitMS > 0 {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(time.Duration(k.waitMS) * time.Millisecond)})
	}
	s, _ := status.New(code, "spillway: call rejected: "+string(k.reason)).WithDetails(details...) // fails only for OK
	return s
}

// queued is policy.ErrQueued with a gRPC status.
type queued struct{}

func (queued) Error() string                { return policy.ErrQueued.Error() }
func (queued) Unwrap() error                { return policy.ErrQueued }
func (q queued) GRPCStatus() *status.Status { return status.New(codes.Unavailable, q.Error()) }

// replyError gives the engine's own errors a gRPC status.
func replyError[A any](reply *adapter.Reply[A]) error {
	if reply.Rejection != nil {
		return rejected{reply.Rejection}
	}
	s, hasStatus := status.FromError(reply.Err)
	if !hasStatus && (reply.Result.Class == classify.Timeout || reply.Result.Class == classify.Cancelled) {
		return status.FromContextError(reply.Err).Err()
	}
	if reply.Result.Class == classify.Timeout && s.Code() == codes.Canceled { // A local timer ended it.
		return errExpired
	}
	if signals := reply.Result.Signals; signals != (classify.Signals{}) {
		return advised{reply.Err, signals}
	}
	return reply.Err
}

// advised is a peer's error with what it said of retrying, for classify.Error.
type advised struct {
	error
	signals classify.Signals
}

func (a advised) Unwrap() error              { return a.error }
func (a advised) GRPCStatus() *status.Status { return statusOf(a.error) }
func (a advised) Signals() classify.Signals  { return a.signals }

// injected is the error of an injected fault.
func injected[A any](fault classify.Status) adapter.Reply[A] {
	code := codes.Unavailable
	if fault.IsGRPC() {
		code = codes.Code(fault)
	}
	err := status.Error(code, "spillway: injected fault")
	return adapter.Reply[A]{Err: err, Result: result(err, nil)}
}
