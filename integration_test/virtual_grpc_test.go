package integration_test

import (
	"context"
	"testing"

	"google.golang.org/grpc"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/spillway/spillway/grpcint"
	"github.com/spillway/spillway/internal/testserver/memnet"
	"github.com/spillway/spillway/policy"
)

// memoryGRPC serves unary calls and server streams over connections in memory. Either
// side may lack an engine.
func memoryGRPC(t *testing.T, client, server *policy.Engine, handle func(context.Context, *pb.SimpleRequest) error, opts ...grpc.DialOption) pb.TestServiceClient {
	var serverOptions []grpc.ServerOption
	if server != nil {
		serverOptions = grpcint.ServerOptions(server)
	}
	s := grpc.NewServer(serverOptions...)
	pb.RegisterTestServiceServer(s, &service{
		unary: func(ctx context.Context, r *pb.SimpleRequest) (*pb.SimpleResponse, error) {
			return new(pb.SimpleResponse), handle(ctx, r)
		},
		output: func(stream pb.TestService_StreamingOutputCallServer) error { return handle(stream.Context(), nil) },
	})
	var network memnet.Network
	listener := network.Listen(siteAddress)
	go func() { _ = s.Serve(listener) }()
	t.Cleanup(s.Stop)
	return pb.NewTestServiceClient(dial(t, client, siteAddress, append(opts, grpc.WithContextDialer(network.Dial))...))
}
