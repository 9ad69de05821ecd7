package load

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"google.golang.org/grpc"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
)

// encodeBodies turns each call's JSON into the method's request message.
func (g *Generator) encodeBodies(ctx context.Context, conn *grpc.ClientConn, fullMethod, protoset string) error {
	service, _, _ := strings.Cut(fullMethod, "/")
	set := &descriptorpb.FileDescriptorSet{}
	if protoset != "" {
		if err := readProtoset(protoset, set); err != nil {
			return err
		}
	} else if err := askReflection(ctx, conn, service, set); err != nil {
		return fmt.Errorf("a JSON body needs server reflection or a protoset: %w", err)
	}
	files, err := protodesc.NewFiles(set)
	if err != nil {
		return err
	}
	found, _ := files.FindDescriptorByName(protoreflect.FullName(strings.Replace(fullMethod, "/", ".", 1)))
	method, ok := found.(protoreflect.MethodDescriptor)
	if !ok || method.IsStreamingClient() || method.IsStreamingServer() {
		return errors.New("there is no unary method of that name")
	}
	decoder := protojson.UnmarshalOptions{Resolver: dynamicpb.NewTypes(files)}
	for i, call := range g.calls {
		request := dynamicpb.NewMessage(method.Input())
		if err := decoder.Unmarshal(call.Body, request); err != nil {
			return fmt.Errorf("the body is not a %s: %w", method.Input().FullName(), err)
		}
		g.calls[i].Body, err = proto.Marshal(request)
		if err != nil {
			return err
		}
	}
	return nil
}

func readProtoset(path string, set *descriptorpb.FileDescriptorSet) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := proto.Unmarshal(data, set); err != nil {
		return fmt.Errorf("%s is not a descriptor set: %w", path, err)
	}
	return nil
}

// askReflection fetches the file that defines service, with its imports.
func askReflection(ctx context.Context, conn *grpc.ClientConn, service string, set *descriptorpb.FileDescriptorSet) error {
	stream, err := reflectionpb.NewServerReflectionClient(conn).ServerReflectionInfo(ctx)
	if err != nil {
		return err
	}
	// Recv reports why a Send failed.
	_ = stream.Send(&reflectionpb.ServerReflectionRequest{
		MessageRequest: &reflectionpb.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: service},
	})
	answer, err := stream.Recv()
	if err != nil {
		return err
	}
	if failure := answer.GetErrorResponse(); failure != nil {
		return errors.New(failure.GetErrorMessage())
	}
	for _, data := range answer.GetFileDescriptorResponse().GetFileDescriptorProto() {
		file := &descriptorpb.FileDescriptorProto{}
		if err := proto.Unmarshal(data, file); err != nil {
			return err
		}
		set.File = append(set.File, file)
	}
	return nil
}
