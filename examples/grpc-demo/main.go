// Grpc-demo puts one policy on both ends of a gRPC call, then plays a short
// story: healthy traffic, bad requests, a burst, an outage and a recovery.
//
//	go run ./examples/grpc-demo
//
// It exports its traces if OTEL_EXPORTER_OTLP_ENDPOINT is set. Its service is
// the test service that comes with gRPC, so there is nothing to generate.
package main

import (
	"context"
	_ "embed"
	"errors"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/examples/internal/story"
	"github.com/spillway/spillway/grpcint"
	"github.com/spillway/spillway/policy"
)

//go:embed spillway.yaml
var policyFile []byte

func main() { story.Main(story.Demo{Policy: policyFile, Start: start}) }

func start(stage story.Stage) (story.Client, func(), error) {
	conn, err := grpc.NewClient(stage.Listener.Addr().String(), append(grpcint.DialOptions(stage.Engine),
		stage.Tracing.DialOption(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
	)...)
	if err != nil {
		return nil, nil, err
	}

	server := grpc.NewServer(append(grpcint.ServerOptions(stage.Engine), stage.Tracing.ServerOption())...)
	pb.RegisterTestServiceServer(server, service{catalog: stage.Catalog})
	go func() { _ = server.Serve(stage.Listener) }() // It ends when the server stops.

	client := pb.NewTestServiceClient(conn)
	get := func(ctx context.Context, product string) (string, error) {
		_, err := client.UnaryCall(ctx, &pb.SimpleRequest{Payload: &pb.Payload{Body: []byte(product)}})
		if errors.Is(err, policy.ErrRejected) {
			return "", err
		}
		return status.Code(err).String(), nil
	}
	return get, func() { conn.Close(); server.Stop() }, nil
}

type service struct {
	pb.UnimplementedTestServiceServer
	catalog *story.Catalog
}

func (s service) UnaryCall(_ context.Context, request *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	description, err := s.catalog.Describe(string(request.GetPayload().GetBody()))
	switch {
	case errors.Is(err, story.ErrNoProduct):
		return nil, status.Error(codes.NotFound, err.Error())
	case err != nil:
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	return &pb.SimpleResponse{Payload: &pb.Payload{Body: []byte(description)}}, nil
}
