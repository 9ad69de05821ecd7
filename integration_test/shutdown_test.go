package integration_test

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/httpmw"
)

// A server that is draining keeps its protection, and its handlers their time.

func TestGracefulStopWaitsForAHandlerThatWasBlockedAtItsTimeout(t *testing.T) {
	large := payload(string(make([]byte, 1<<20)))
	for name, block := range map[string]func(pb.TestService_FullDuplexCallServer) error{
		"Recv": func(s pb.TestService_FullDuplexCallServer) error { _, err := s.Recv(); return err },
		"Send": func(s pb.TestService_FullDuplexCallServer) (err error) {
			for err == nil {
				err = s.Send(large)
			}
			return err
		},
	} {
		var saved atomic.Bool
		freed := make(chan error)
		s := &service{duplex: func(s pb.TestService_FullDuplexCallServer) error {
			err := block(s)
			freed <- err
			time.Sleep(200 * time.Millisecond)
			saved.Store(true)
			return err
		}}
		stream, err := s.connect(t, nil, inbound(t, "timeout: 100ms")).FullDuplexCall(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		equal(t, name+": the handler's code", status.Code(<-freed), codes.DeadlineExceeded)
		_, err = readAll(stream, nil)
		equal(t, name+": the client's code", status.Code(err), codes.DeadlineExceeded)
		s.server.GracefulStop()
		equal(t, name+": its work is saved", saved.Load(), true)
	}
}

func TestSheddingAndLimitsGoOnAfterClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := engine(t, "inbound: {rules: {http: /limited, limits: {rate: 1/h}}}")
		h := httpmw.Middleware(e)(newBottleneck())
		e.Close()
		equal(t, "statuses under a limit", [...]int{hit(h, "/limited", "").Code, hit(h, "/limited", "").Code}, [...]int{200, 429})
		flood := httpCrowd(2000, h, "/")
		surge(flood)
		flood.wantGoodput(t, 360)
		equal(t, "calls are shed", flood.shed.Load() > 0, true)
	})
}
