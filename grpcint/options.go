// Package grpcint puts a policy on gRPC clients and servers, for all four kinds
// of call. It translates; the engine decides.
package grpcint

import (
	"context"
	"runtime/debug"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/recovery"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/spillway/spillway/policy"
)

// The interceptors are methods of these. A closure would be compiled again in
// its caller's package, where it allocates more.
type (
	client struct{ engine *policy.Engine }
	server struct{ engine *policy.Engine }
)

// DialOptions puts the outbound policy on a connection. It also turns off gRPC's
// own retries, which ignore idempotency and would multiply ours.
func DialOptions(engine *policy.Engine) []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithChainUnaryInterceptor(UnaryClientInterceptor(engine)),
		grpc.WithChainStreamInterceptor(StreamClientInterceptor(engine)),
		grpc.WithDisableRetry(),
	}
}

// ServerOptions puts the inbound policy on a server. It also keeps a handler's
// panic from ending the process: the caller gets INTERNAL, and the log the stack.
func ServerOptions(engine *policy.Engine) []grpc.ServerOption {
	recovered := recovery.WithRecoveryHandlerContext(func(ctx context.Context, p any) error {
		method, _ := grpc.Method(ctx)
		engine.Logger().ErrorContext(ctx, "spillway: a handler panicked", "method", method, "panic", p, "stack", string(debug.Stack()))
		return status.Error(codes.Internal, "internal error")
	})
	return []grpc.ServerOption{
		grpc.ChainUnaryInterceptor(recovery.UnaryServerInterceptor(recovered), UnaryServerInterceptor(engine)),
		grpc.ChainStreamInterceptor(recovery.StreamServerInterceptor(recovered), StreamServerInterceptor(engine)),
	}
}

// Idempotent says that a call may be sent twice, whatever its method declares.
func Idempotent() grpc.CallOption { return idempotentOption{} }

type idempotentOption struct{ grpc.EmptyCallOption }

// Default answers a unary call that is refused or fails and has no stale answer,
// in place of its rule's static one. answer returns the reply; cause is
// what went wrong, and is what the caller gets if answer fails too.
func Default(answer func(ctx context.Context, cause error) (proto.Message, error)) grpc.CallOption {
	return defaultOption{answer: answer}
}

type defaultOption struct {
	grpc.EmptyCallOption
	answer func(context.Context, error) (proto.Message, error)
}
