package grpcint

import (
	"context"
	"errors"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/policy"
)

// UnaryServerInterceptor puts the inbound policy on unary calls. Put it after
// the interceptors that its keys depend on, such as authentication. Panics pass
// through it.
func UnaryServerInterceptor(engine *policy.Engine) grpc.UnaryServerInterceptor {
	engine.Require(policy.GRPC, checkStatics)
	return server{engine}.unary
}

func (s server) unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (reply any, err error) {
	call := policy.Call{Protocol: policy.GRPC, Method: methodName(info.FullMethod), Message: incoming{}}
	admission, refusal := s.engine.Admit(ctx, &call)
	if refusal.Rejection != nil {
		return refuse(ctx, call.Method, refusal)
	}
	if admission == nil {
		return handler(ctx, req)
	}
	code := classify.NoStatus
	defer func() { admission.Done(code) }()
	reply, err = handler(admission.Context(), req)
	code, err = answer(ctx, admission, err)
	return reply, err
}

func refuse(ctx context.Context, method string, refusal policy.Refusal) (any, error) {
	if refusal.Static != nil {
		// One that does not fit the method was reported when the policy was checked.
		if reply, err := staticReply(findMethod(method), refusal.Static); err == nil {
			_ = grpc.SetHeader(ctx, metadata.Pairs(keyFallback, string(policy.FallbackStatic))) // fails only once the call has ended
			return reply, nil
		}
	}
	if refusal.RetryAfter <= 0 {
		forbidRetry(ctx)
	}
	return nil, refused{rejected{refusal.Rejection}}
}

// forbidRetry uses a trailer, since a header would commit the call.
func forbidRetry(ctx context.Context) {
	_ = grpc.SetTrailer(ctx, metadata.MD{keyPushback: {"-1"}}) // fails only once the call has ended
}

// answer turns a handler's error into what its caller should hear.
func answer(ctx context.Context, admission *policy.Admission, err error) (classify.Status, error) {
	if err == nil {
		return classify.OK, nil
	}
	s := statusOf(err)
	if _, own := errors.AsType[refused](err); own {
		return classify.Status(s.Code()), err
	}
	if errors.Is(err, policy.ErrRejected) || detailSignals(s).Reason != "" {
		// A dependency's rejection is about the dependency, and would mislead.
		forbidRetry(ctx)
		return classify.Unavailable, status.Error(codes.Unavailable, "a dependency is unavailable")
	}
	if admission.RetriesSpent() {
		forbidRetry(ctx)
	}
	return classify.Status(s.Code()), err
}
