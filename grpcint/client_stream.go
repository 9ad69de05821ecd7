package grpcint

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/spillway/spillway/adapter"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/grpcint/internal/lb"
	"github.com/spillway/spillway/policy"
)

// StreamClientInterceptor puts the outbound policy on streams. A stream is one
// call, and holds its permit until it is read to its end or cancelled. A server
// stream is retried until its first message; client and bidi streams never are.
func StreamClientInterceptor(engine *policy.Engine) grpc.StreamClientInterceptor {
	return client{engine}.stream
}

func (c client) stream(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, streamer grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	var call adapter.Call
	describe(&call, cc, method, opts)
	// gRPC would run the caller's OnFinish for each attempt.
	_, watched := option[grpc.OnFinishCallOption](opts)
	call.Stream, call.Once, call.SelfBounded = true, desc.ClientStreams || watched, hasServiceTimeout(ctx, cc, method)

	s := &clientStream{desc: desc, cc: cc, method: method, streamer: streamer, opts: opts}
	reply := adapter.Send(ctx, c.engine, &call, s, streamTransport{})
	if reply.Err != nil {
		err := replyError(&reply)
		if !s.opened {
			finish(opts, err)
		}
		return nil, err
	}
	if reply.Permit == nil {
		return reply.Answer, nil
	}
	s.pacer = reply.Permit.Pacer()
	s.follow(&reply)
	return s, nil
}

type streamReply = adapter.Reply[*opened]

// opened is one attempt's stream.
type opened struct {
	grpc.ClientStream
	// ctx stands in for Context(), which would end gRPC's transparent retries.
	ctx  context.Context
	slot lb.Slot
}

type permitted struct {
	*opened
	permit adapter.Permit[*opened]
}

// clientStream is a stream, across its attempts.
type clientStream struct {
	desc     *grpc.StreamDesc
	cc       *grpc.ClientConn
	method   string
	streamer grpc.Streamer
	opts     []grpc.CallOption
	pacer    adapter.Pacer
	current  atomic.Pointer[permitted]
	opened   bool
	// request is a server stream's one message, once it has been sent.
	request atomic.Pointer[any]

	// The rest belong to the receiver. failure is the error that ended the stream.
	answered bool
	failure  error
}

func (s *clientStream) follow(reply *streamReply) {
	reply.Permit.Watch()
	s.current.Store(&permitted{reply.Answer, reply.Permit})
}

type streamTransport struct{}

func (streamTransport) Send(ctx context.Context, s *clientStream, attempt adapter.Attempt) streamReply {
	s.opened = true
	o := &opened{ctx: ctx, slot: lb.Slot{Stream: true}}
	defer o.slot.Drop()
	stream, err := s.streamer(attemptContext(ctx, &o.slot, s.method, &attempt), s.desc, s.cc, s.method, append(slices.Clip(s.opts), grpc.OnFinish(s.finished))...)
	if request := s.request.Load(); err == nil && request != nil {
		err = stream.SendMsg(*request)
		if err == nil {
			err = stream.CloseSend()
		}
	}
	if err != nil {
		r := streamReply{Err: err, Result: result(err, nil), Replica: o.slot.Take()}
		r.Unsigned = stream == nil
		r.Result.Unsent = stream == nil && r.Result.Status == classify.Unavailable
		r.CallersFault = refusedMetadata(ctx, &r.Result, stream != nil)
		return r
	}
	o.ClientStream = stream
	return streamReply{Answer: o, Open: true, Unanswered: true, Replica: o.slot.Take()}
}

func (streamTransport) Fail(_ *clientStream, fault classify.Status) streamReply {
	return injected[*opened](fault)
}

// finished frees a stream whose connection was closed while nobody was reading.
func (s *clientStream) finished(err error) {
	if c := s.current.Load(); c != nil && status.Code(err) == codes.Canceled && c.ctx.Err() == nil {
		go func() { _ = c.permit.End(result(err, nil), err) }() // gRPC may hold its locks here.
	}
}

func (s *clientStream) SendMsg(m any) error {
	c := s.current.Load()
	if err := pace(c.ctx, s.pacer); err != nil {
		return io.EOF // The stream has ended, and RecvMsg has its status.
	}
	err := c.SendMsg(m)
	if err != nil && !errors.Is(err, io.EOF) {
		_ = c.permit.End(classify.Result{Class: classify.Ignored, Status: classify.Status(status.Code(err))}, err)
	} else if !s.desc.ClientStreams {
		request := m
		if message, ok := m.(proto.Message); ok { // Its owner may go on to reuse it.
			request = proto.Clone(message)
		}
		s.request.Store(&request)
	}
	return err
}

func (s *clientStream) RecvMsg(m any) error {
	for s.failure == nil {
		c := s.current.Load()
		if !s.answered {
			c.permit.Waiting(true)
		}
		switch err := c.RecvMsg(m); {
		case err == nil, errors.Is(err, io.EOF):
			if !s.answered {
				s.answered = true
				c.permit.Answered()
			}
			// After a single reply, nobody will read an EOF.
			if err != nil || !s.desc.ServerStreams {
				_ = c.permit.End(classify.Result{}, nil)
			}
			return err
		case s.answered || s.request.Load() == nil:
			_ = c.permit.End(result(err, c.Trailer()), err)
			return err
		default:
			if reply := c.permit.Retry(result(err, c.Trailer()), err); reply.Open {
				s.follow(&reply)
			} else {
				s.failure = replyError(&reply)
			}
		}
	}
	return s.failure
}

// Header ends retrying, since its caller would miss a later attempt's.
func (s *clientStream) Header() (metadata.MD, error) {
	s.request.Store(nil)
	return s.current.Load().Header()
}

func (s *clientStream) Trailer() metadata.MD     { return s.current.Load().Trailer() }
func (s *clientStream) CloseSend() error         { return s.current.Load().CloseSend() }
func (s *clientStream) Context() context.Context { return s.current.Load().Context() }
