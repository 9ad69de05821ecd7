package grpcint

import (
	"context"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/deadline"
	"github.com/spillway/spillway/policy"
)

// StreamServerInterceptor puts the inbound policy on streams. A stream is one
// call, and holds its permits until its handler returns.
func StreamServerInterceptor(engine *policy.Engine) grpc.StreamServerInterceptor {
	return server{engine}.stream
}

func (s server) stream(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	ctx := stream.Context()
	call := policy.Call{Protocol: policy.GRPC, Method: methodName(info.FullMethod), Message: incoming{}, Stream: true}
	admission, refusal := s.engine.Admit(ctx, &call)
	if refusal.Rejection != nil {
		_, err := refuse(ctx, call.Method, refusal)
		return err
	}
	if admission == nil {
		return handler(srv, stream)
	}
	served := &serverStream{ServerStream: stream, ctx: admission.Context(), pacer: admission.Pacer(), shortened: admission.Shortened()}
	serve := func() (err error) {
		code := classify.NoStatus
		defer func() { admission.Done(code) }()
		code, err = answer(ctx, admission, handler(srv, served))
		if served.expired() {
			code, err = classify.DeadlineExceeded, errExpired
		}
		return err
	}
	if served.shortened {
		return served.until(s.engine, serve)
	}
	return serve()
}

// until ends the stream at a deadline that the transport does not know of.
// RecvMsg and SendMsg watch only the transport's, so nothing but returning from
// the interceptor frees a handler that is blocked in one. Any other is waited
// for, so that GracefulStop waits for it too.
func (s *serverStream) until(engine *policy.Engine, serve func() error) error {
	type ending struct {
		err      error
		panicked any
	}
	ended := make(chan ending, 1)
	go func() {
		var end ending
		defer func() {
			if end.panicked = recover(); end.panicked != nil {
				logPanic(s.ctx, engine, end.panicked)
			}
			ended <- end
		}()
		end.err = serve()
	}()

	at, _ := s.ctx.Deadline()
	timer := time.NewTimer(time.Until(at))
	defer timer.Stop()
	select {
	case end := <-ended:
		if end.panicked != nil {
			panic(end.panicked)
		}
		return end.err
	case <-timer.C:
		if <-s.ctx.Done(); s.blocked.Load() == 0 {
			<-ended
		}
		return errExpired
	}
}

var errExpired = status.FromContextError(context.DeadlineExceeded).Err()

type serverStream struct {
	grpc.ServerStream
	ctx       context.Context
	pacer     *policy.Pacer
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

func pace(ctx context.Context, pacer *policy.Pacer) error {
	if pacer == nil {
		return nil
	}
	return status.FromContextError(pacer.Wait(ctx)).Err()
}
