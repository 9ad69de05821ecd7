package grpcint_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/spillway/spillway/grpcint"
	"github.com/spillway/spillway/policy"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// connect serves every method with handler, with the policy on both ends.
func connect(cfg policy.Config, handler grpc.StreamHandler) (conn *grpc.ClientConn, stop func()) {
	engine := must(policy.New(cfg))
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	server := grpc.NewServer(append(grpcint.ServerOptions(engine), grpc.UnknownServiceHandler(handler))...)
	go server.Serve(listener) //nolint:errcheck // it ends with Stop
	conn = must(grpc.NewClient(listener.Addr().String(),
		append(grpcint.DialOptions(engine), grpc.WithTransportCredentials(insecure.NewCredentials()))...))
	return conn, func() {
		conn.Close()
		server.Stop()
		engine.Close()
	}
}

func Example() {
	cfg := must(policy.Parse([]byte(`outbound: {defaults: {breaker: {force: open}}}`)))
	conn, stop := connect(cfg, nil)
	defer stop()

	err := conn.Invoke(context.Background(), "/shop.Catalog/Get", new(emptypb.Empty), new(emptypb.Empty))
	if rejection, ok := errors.AsType[*policy.Rejection](err); ok {
		fmt.Println(status.Code(err), rejection.Reason)
	}
	// Output: Unavailable breaker_open
}

var declareService = sync.OnceValue(func() error {
	const types = `input_type: ".google.protobuf.Empty" output_type: ".google.protobuf.Empty"`
	file := new(descriptorpb.FileDescriptorProto)
	if err := prototext.Unmarshal([]byte(`name: "levels.proto" package: "levels" dependency: "google/protobuf/empty.proto"
		service { name: "Store"
			method { name: "Get" `+types+` options { idempotency_level: NO_SIDE_EFFECTS } }
			method { name: "Put" `+types+` options { idempotency_level: IDEMPOTENT } }
			method { name: "Add" `+types+` } }`), file); err != nil {
		return err
	}
	return protoregistry.GlobalFiles.RegisterFile(must(protodesc.NewFile(file, protoregistry.GlobalFiles)))
})

func TestIdempotencyLevelsAreRead(t *testing.T) {
	if err := declareService(); err != nil {
		t.Fatal(err)
	}
	for readOnly, attempts := range map[bool]map[string]int64{
		false: {"Get": 3, "Put": 3, "Add": 1, "Unknown": 1},
		true:  {"Get": 3, "Put": 0, "Add": 0, "Unknown": 0},
	} {
		var hits atomic.Int64
		conn, stop := connect(policy.Config{ReadOnly: readOnly}, func(any, grpc.ServerStream) error {
			hits.Add(1)
			return status.Error(codes.Unavailable, "down")
		})
		for method, want := range attempts {
			_ = conn.Invoke(t.Context(), "/levels.Store/"+method, new(emptypb.Empty), new(emptypb.Empty))
			if got := hits.Swap(0); got != want {
				t.Errorf("read-only %v: %s reached the handler %d times, want %d", readOnly, method, got, want)
			}
		}
		stop()
	}
}

func TestACallWithNoReplyMessageIsNotHedged(t *testing.T) {
	cfg := policy.Config{Outbound: policy.Section{Defaults: policy.Rule{
		Idempotent: policy.On, Hedge: &policy.Hedge{After: policy.Delay{Fixed: time.Millisecond}},
	}}}
	conn, stop := connect(cfg, func(any, grpc.ServerStream) error { return status.Error(codes.NotFound, "") })
	defer stop()
	if err := conn.Invoke(t.Context(), "/a.B/C", new(emptypb.Empty), nil); status.Code(err) != codes.NotFound {
		t.Errorf("error = %v, want NotFound", err)
	}
}
