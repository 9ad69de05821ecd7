package integration_test

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/policy"
)

func TestAStreamIsNotRetriedAfterAMessage(t *testing.T) {
	var hits atomic.Int64
	c := (&service{output: func(s pb.TestService_StreamingOutputCallServer) error {
		hits.Add(1)
		_ = s.Send(payload("one"))
		return status.Error(codes.Unavailable, "gone")
	}}).connect(t, outbound(t, retrying), nil)
	text, err := invoke(t.Context(), serverStream, c)
	equal(t, "messages", text, "one")
	equal(t, "code", status.Code(err), codes.Unavailable)
	equal(t, "attempts", hits.Load(), 1)
}

func TestAStreamOutlivesItsAttemptTimeout(t *testing.T) {
	each(t, grpcKinds[1:], func(t *testing.T, k kind) {
		l := connect(t, k, outbound(t, "attempt_timeout: 400ms"), engine(t, "{}"), func(served) answer {
			time.Sleep(500 * time.Millisecond)
			return answer{status: 200}
		})
		equal(t, "error", l.call(t.Context()).err, nil)
	})
}

func TestEveryEndingIsRecordedOnce(t *testing.T) {
	each(t, kinds, func(t *testing.T, k kind) {
		client, server := outbound(t, "retry: off, bulkhead: {max: 1}"), inbound(t, "bulkhead: {max: 9}")
		l := connect(t, k, client, server, func(s served) answer { return answer{status: []int{200, 404, 500}[s.n-1], body: "x"} })
		for range 3 {
			l.call(t.Context())
		}
		for _, e := range []*policy.Engine{client, server} {
			eventually(t, "calls have ended", func() bool { return len(onlyRoute(t, e).Calls) == 3 })
			for _, outcome := range []policy.Outcome{policy.OutcomeSuccess, policy.OutcomeClientError, policy.OutcomeFailure} {
				equal(t, string(outcome), onlyRoute(t, e).Calls[outcome], 1)
			}
		}
	})
}

func TestAnAbandonedStreamGivesItsPermitBack(t *testing.T) {
	e := outbound(t, "bulkhead: {max: 1}")
	addr := grpcServer(t, nil, func(g *grpc.Server) {
		pb.RegisterTestServiceServer(g, &service{duplex: func(s pb.TestService_FullDuplexCallServer) error { <-s.Context().Done(); return nil }})
	})
	conn := dial(t, e, addr)
	c := pb.NewTestServiceClient(conn)
	ctx, cancel := context.WithCancel(t.Context())
	_, err := c.FullDuplexCall(ctx)
	equal(t, "first", err, nil)
	_, err = c.FullDuplexCall(ctx)
	equal(t, "second", refusal(err), policy.BulkheadFull)
	equal(t, "its code", status.Code(err), codes.Unavailable)
	cancel()
	eventually(t, "cancelling frees it", func() bool { return onlyRoute(t, e).Calls[policy.OutcomeCanceled] == 1 })

	_, err = c.FullDuplexCall(t.Context())
	equal(t, "third", err, nil)
	conn.Close()
	eventually(t, "closing the connection frees it", func() bool { return idle(e) })
}

func TestAnInboundTimeoutFreesAHandlerBlockedInRecv(t *testing.T) {
	c := (&service{duplex: func(s pb.TestService_FullDuplexCallServer) error {
		_, err := s.Recv()
		return err
	}}).connect(t, nil, inbound(t, "timeout: 20ms"))
	_, err := invoke(t.Context(), bidi, c)
	equal(t, "code", status.Code(err), codes.DeadlineExceeded)
}

func TestMessagesArePaced(t *testing.T) {
	for _, engines := range [][2]*policy.Engine{{outbound(t, "message_rate: 100/s"), nil}, {nil, inbound(t, "message_rate: 100/s")}} {
		c := (&service{input: func(s pb.TestService_StreamingInputCallServer) error {
			for n := int32(0); ; n++ {
				if _, err := s.Recv(); errors.Is(err, io.EOF) {
					return s.SendAndClose(&pb.StreamingInputCallResponse{AggregatedPayloadSize: n})
				} else if err != nil {
					return err
				}
			}
		}}).connect(t, engines[0], engines[1])
		began := time.Now()
		stream, err := c.StreamingInputCall(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		for range 11 {
			equal(t, "send", stream.Send(new(pb.StreamingInputCallRequest)), nil)
		}
		reply, _ := stream.CloseAndRecv()
		equal(t, "messages", reply.GetAggregatedPayloadSize(), 11)
		if took := time.Since(began); took < 100*time.Millisecond {
			t.Errorf("11 messages at 100/s took only %v", took)
		}
	}
}

func TestAPanicInAGRPCHandlerIsContained(t *testing.T) {
	each(t, grpcKinds, func(t *testing.T, k kind) {
		for _, settings := range []string{"bulkhead: {max: 1}", "bulkhead: {max: 1}, timeout: 1m"} {
			l := connect(t, k, nil, inbound(t, settings), func(served) answer { panic("secret") })
			for range 2 {
				equal(t, "status", status.Convert(l.call(t.Context()).err).String(), status.New(codes.Internal, "internal error").String())
			}
		}
	})
}

func TestAStreamWhoseHeaderWasAskedForIsNotRetried(t *testing.T) {
	var hits atomic.Int64
	c := (&service{output: func(pb.TestService_StreamingOutputCallServer) error {
		hits.Add(1)
		return status.Error(codes.Unavailable, "down")
	}}).connect(t, outbound(t, "idempotent: true"), nil)
	stream, err := c.StreamingOutputCall(t.Context(), new(pb.StreamingOutputCallRequest))
	if err == nil {
		_, _ = stream.Header()
		_, err = stream.Recv()
	}
	equal(t, "code", status.Code(err), codes.Unavailable)
	equal(t, "attempts", hits.Load(), 1)
}

func TestARetriedStreamSendsWhatItWasGiven(t *testing.T) {
	var n atomic.Int64
	addr := grpcServer(t, nil, func(*grpc.Server) {}, grpc.UnknownServiceHandler(func(_ any, st grpc.ServerStream) error {
		req := new(pb.StreamingOutputCallRequest)
		_ = st.RecvMsg(req)
		if n.Add(1) == 1 {
			return status.Error(codes.Unavailable, "once")
		}
		return st.SendMsg(payload(string(req.Payload.Body)))
	}))
	c := pb.NewTestServiceClient(dial(t, outbound(t, "reads: true"), addr))
	req := &pb.StreamingOutputCallRequest{Payload: &pb.Payload{Body: []byte("alice")}}
	stream, err := c.StreamingOutputCall(t.Context(), req)
	req.Payload.Body = []byte("bob")
	text, _ := readAll(stream, err)
	equal(t, "answer", text, "alice")
}

func TestGracefulStopWaitsForAHandlerPastItsTimeout(t *testing.T) {
	var saved atomic.Bool
	s := &service{output: func(s pb.TestService_StreamingOutputCallServer) error {
		<-s.Context().Done()
		time.Sleep(100 * time.Millisecond)
		saved.Store(true)
		return nil
	}}
	_, err := invoke(t.Context(), serverStream, s.connect(t, nil, inbound(t, "timeout: 50ms")))
	equal(t, "code", status.Code(err), codes.DeadlineExceeded)
	s.server.GracefulStop()
	equal(t, "its work is saved", saved.Load(), true)
}

func TestBlockedHandlerHearsTheDeadline(t *testing.T) {
	heard := make(chan error, 1)
	s := &service{duplex: func(s pb.TestService_FullDuplexCallServer) error { _, err := s.Recv(); heard <- err; return err }}
	stream, _ := s.connect(t, nil, inbound(t, "timeout: 100ms")).FullDuplexCall(t.Context())
	_, err := stream.Recv()
	equal(t, "client's code", status.Code(err), codes.DeadlineExceeded)
	equal(t, "handler's code", status.Code(<-heard), codes.DeadlineExceeded)
}
