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

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/policy"
)

// StreamClientInterceptor puts the outbound policy on streams. A stream is one
// call, and holds its permits until it is read to its end or cancelled. A server
// stream is retried until its first message; client and bidi streams never are.
func StreamClientInterceptor(engine *policy.Engine) grpc.StreamClientInterceptor {
	return client{engine}.stream
}

func (c client) stream(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, streamer grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	var call policy.Call
	describe(&call, cc, method, opts)
	// gRPC would run the caller's OnFinish for each attempt.
	_, watched := option[grpc.OnFinishCallOption](opts)
	call.Stream, call.Once = true, desc.ClientStreams || watched

	s := &clientStream{desc: desc, cc: cc, method: method, streamer: streamer, opts: opts}
	reply := policy.Send(ctx, c.engine, &call, s, streamCarrier{})
	if reply.Err != nil {
		err := replyError(&reply)
		if !s.opened {
			finish(opts, err)
		}
		return nil, err
	}
	if reply.Lease == nil {
		return reply.Answer, nil
	}
	s.pacer = reply.Lease.Pacer()
	s.follow(&reply)
	return s, nil
}

type streamReply = policy.Reply[*opened]

// opened is one attempt's stream.
type opened struct {
	grpc.ClientStream
	// ctx stands in for Context(), which would end gRPC's transparent retries.
	ctx context.Context
}

type leased struct {
	*opened
	lease policy.Lease[*opened]
}

// clientStream is a stream, across its attempts.
type clientStream struct {
	desc     *grpc.StreamDesc
	cc       *grpc.ClientConn
	method   string
	streamer grpc.Streamer
	opts     []grpc.CallOption
	pacer    *policy.Pacer
	current  atomic.Pointer[leased]
	opened   bool
	// request is a server stream's one message, once it has been sent.
	request atomic.Pointer[any]

	// The rest belong to the receiver. failure is the error that ended the stream.
	answered bool
	failure  error
}

func (s *clientStream) follow(reply *streamReply) {
	reply.Lease.Watch()
	s.current.Store(&leased{reply.Answer, reply.Lease})
}

type streamCarrier struct{}

func (streamCarrier) Send(ctx context.Context, s *clientStream, attempt policy.Attempt) streamReply {
	s.opened = true
	stream, err := s.streamer(tell(ctx, &attempt), s.desc, s.cc, s.method, append(slices.Clip(s.opts), grpc.OnFinish(s.finished))...)
	if request := s.request.Load(); err == nil && request != nil {
		if err = stream.SendMsg(*request); err == nil {
			err = stream.CloseSend()
		}
	}
	if err != nil {
		r := streamReply{Err: err, Result: result(err, nil)}
		r.Result.Unsent = stream == nil && r.Result.Status == classify.Unavailable
		if stream == nil && r.Result.Status == classify.Internal && hasMetadata(ctx) {
			r.Result.Class = classify.Ignored
		}
		return r
	}
	return streamReply{Answer: &opened{stream, ctx}, Open: true}
}

func (streamCarrier) Fail(_ *clientStream, fault classify.Status) streamReply {
	return injected[*opened](fault)
}

func (streamCarrier) Discard(*opened) {}

// finished frees a stream whose connection was closed while nobody was reading.
func (s *clientStream) finished(err error) {
	if c := s.current.Load(); c != nil && status.Code(err) == codes.Canceled && c.ctx.Err() == nil {
		go c.lease.End(result(err, nil), err) // gRPC may hold its locks here.
	}
}

func (s *clientStream) SendMsg(m any) error {
	c := s.current.Load()
	if err := pace(c.ctx, s.pacer); err != nil {
		return io.EOF // The stream has ended, and RecvMsg has its status.
	}
	err := c.SendMsg(m)
	if err != nil && !errors.Is(err, io.EOF) {
		c.lease.End(classify.Result{Class: classify.Ignored, Status: classify.Status(status.Code(err))}, err)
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
			c.lease.Waiting(true)
		}
		switch err := c.RecvMsg(m); {
		case err == nil, errors.Is(err, io.EOF):
			if !s.answered {
				s.answered = true
				c.lease.Answered()
			}
			// After a single reply, nobody will read an EOF.
			if err != nil || !s.desc.ServerStreams {
				c.lease.End(classify.Result{}, nil)
			}
			return err
		case s.answered || s.request.Load() == nil:
			c.lease.End(result(err, c.Trailer()), err)
			return err
		default:
			if reply := c.lease.Retry(result(err, c.Trailer()), err); reply.Open {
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
