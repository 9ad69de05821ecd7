package grpcint

import (
	"context"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/adapter"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/deadline"
	"github.com/spillway/spillway/policy"
)

// StreamServerInterceptor puts the inbound policy on streams. A stream is one
// call, and holds its permit until its handler returns.
func StreamServerInterceptor(engine *policy.Engine) grpc.StreamServerInterceptor {
	return server{engine}.stream
}

func (s server) stream(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) (err error) {
	ctx := stream.Context()
	call := adapter.Call{Protocol: policy.GRPC, Method: methodName(info.FullMethod), Message: incoming{}, FixedHeaders: true, Stream: true}
	inner, admission, refusal := adapter.Admit(ctx, s.engine, &call)
	if refusal.Rejection != nil {
		_, err := refuse(ctx, call.Method, refusal)
		return err
	}
	served := &serverStream{ServerStream: stream, ctx: inner}
	if admission == nil {
		return handler(srv, served)
	}
	result := classify.Panicked
	defer func() { admission.Done(result) }()
	served.pacer, served.shortened = admission.Pacer(), admission.Shortened()
	if served.shortened {
		defer context.AfterFunc(inner, served.interrupt)()
	}
	err = handler(srv, served)
	if served.expired() {
		result = classify.Answer(classify.DeadlineExceeded, classify.Signals{})
		return errExpired
	}
	result, err = answer(ctx, admission, err)
	return err
}

// interrupt frees a handler that is blocked in RecvMsg or SendMsg at a deadline that
// the transport does not know of. Those watch only the transport's stream, so it ends
// that, as gRPC itself does when one of them fails. The handler stays on gRPC's
// goroutine, so GracefulStop waits for it.
func (s *serverStream) interrupt() {
	transport, ok := grpc.ServerTransportStreamFromContext(s.ctx).(interface{ WriteStatus(*status.Status) error })
	if ok && s.expired() && s.blocked.Load() > 0 {
		_ = transport.WriteStatus(status.Convert(errExpired)) // The client may be gone.
	}
}

var errExpired = status.FromContextError(context.DeadlineExceeded).Err()

type serverStream struct {
	grpc.ServerStream
	ctx       context.Context
	pacer     adapter.Pacer
	shortened bool
	// blocked counts the sends and receives under way, if the deadline is shortened.
	blocked atomic.Int32
}

func (s *serverStream) Context() context.Context { return s.ctx }

func (s *serverStream) SendMsg(m any) error { return s.transfer(grpc.ServerStream.SendMsg, m) }

func (s *serverStream) RecvMsg(m any) error {
	if err := s.transfer(grpc.ServerStream.RecvMsg, m); err != nil {
		return err
	}
	return pace(s.ctx, s.pacer)
}

func (s *serverStream) transfer(move func(grpc.ServerStream, any) error, m any) error {
	if !s.shortened {
		return move(s.ServerStream, m)
	}
	s.blocked.Add(1)
	defer s.blocked.Add(-1)
	if s.expired() {
		return errExpired
	}
	err := move(s.ServerStream, m)
	if err != nil && s.expired() { // The transport takes the end of the stream for a cancellation.
		return errExpired
	}
	return err
}

func (s *serverStream) expired() bool { return s.shortened && deadline.Expired(s.ctx) }

func pace(ctx context.Context, pacer adapter.Pacer) error {
	if pacer == nil {
		return nil
	}
	return status.FromContextError(pacer.Wait(ctx)).Err()
}
