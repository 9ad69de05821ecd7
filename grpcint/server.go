package grpcint

import (
	"context"
	"errors"
	"strconv"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/adapter"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/policy"
)

// UnaryServerInterceptor puts the inbound policy on unary calls. Put it after
// the interceptors that its keys depend on, such as authentication. Panics pass
// through it.
func UnaryServerInterceptor(engine *policy.Engine) grpc.UnaryServerInterceptor {
	adapter.Require(engine, policy.GRPC, checkStatics)
	return server{engine}.unary
}

func (s server) unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (reply any, err error) {
	call := adapter.Call{Protocol: policy.GRPC, Method: methodName(info.FullMethod), Message: incoming{}, FixedHeaders: true}
	inner, admission, refusal := adapter.Admit(ctx, s.engine, &call)
	if refusal.Rejection != nil {
		return refuse(ctx, call.Method, refusal)
	}
	if admission == nil {
		return handler(inner, req)
	}
	result := classify.Panicked
	defer func() { admission.Done(result) }()
	reply, err = handler(inner, req)
	result, err = answer(ctx, admission, err)
	return reply, err
}

func refuse(ctx context.Context, method string, refusal adapter.Refusal) (any, error) {
	if refusal.Static != nil {
		// One that does not fit the method was reported when the policy was checked.
		if reply, err := staticReply(findMethod(method), refusal.Static); err == nil {
			_ = grpc.SetHeader(ctx, metadata.Pairs(keyFallback, string(policy.FallbackStatic))) // fails only once the call has ended
			return reply, nil
		}
	}
	// A stock client's retry policy reads this trailer, and not RetryInfo.
	wait := noRetry
	if after := refusal.Rejection.RetryAfter; after > 0 {
		wait = ceilMilliseconds(after)
	}
	pushBack(ctx, wait)
	return nil, refused{rejected{refusal.Rejection}}
}

// noRetry is the pushback that says not to retry.
const noRetry int64 = -1

// pushBack uses a trailer, since a header would commit the call. A second value
// would mean not to retry, so one that a handler has set is left to stand.
func pushBack(ctx context.Context, milliseconds int64) {
	stream := grpc.ServerTransportStreamFromContext(ctx)
	if stream == nil {
		return
	}
	if set, ok := stream.(interface{ Trailer() metadata.MD }); ok && len(set.Trailer()[keyPushback]) > 0 {
		return
	}
	_ = stream.SetTrailer(metadata.MD{keyPushback: {strconv.FormatInt(milliseconds, 10)}}) // fails only once the call has ended
}

// answer turns a handler's error into what its caller should hear.
func answer(ctx context.Context, admission *adapter.Admission, err error) (classify.Result, error) {
	if err == nil {
		return classify.Result{}, nil
	}
	s := statusOf(err)
	signals := detailSignals(s)
	_, own := errors.AsType[refused](err)
	switch {
	case own:
	case errors.Is(err, policy.ErrRejected) || signals.Reason != "":
		// A dependency's rejection is about the dependency, and would mislead.
		s = status.New(codes.Unavailable, "a dependency is unavailable")
		err = s.Err()
		pushBack(ctx, noRetry)
		markDownstream(ctx)
	default:
		// If the handler has said when to retry, its word stands.
		if admission.RetriesSpent() && !signals.HasWait {
			pushBack(ctx, noRetry)
		}
		if admission.RefusedDownstream() {
			markDownstream(ctx)
		}
	}
	return classify.Answer(classify.Status(s.Code()), classify.Signals{}), err
}

func markDownstream(ctx context.Context) {
	_ = grpc.SetTrailer(ctx, metadata.MD{keyDownstream: {"true"}}) // fails only once the call has ended
}
