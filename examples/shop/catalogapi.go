package main

import (
	"context"
	"unicode/utf8"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// The catalog's methods each take a product's id, and return its fields. This
// file stands in for what protoc would generate.
const (
	methodProduct = "/shop.Catalog/Product"
	methodQuote   = "/shop.Catalog/Quote"
)

func registerCatalog(server *grpc.Server, c *catalog) {
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: "shop.Catalog",
		HandlerType: (*any)(nil),
		Methods: []grpc.MethodDesc{
			{MethodName: "Product", Handler: unaryHandler(methodProduct, c.product)},
			{MethodName: "Quote", Handler: unaryHandler(methodQuote, c.quote)},
		},
	}, c)
}

func unaryHandler(name string, method func(ctx context.Context, id string) (*structpb.Struct, error)) grpc.MethodHandler {
	handle := func(ctx context.Context, id any) (any, error) {
		return method(ctx, id.(*wrapperspb.StringValue).GetValue())
	}
	return func(server any, ctx context.Context, decode func(any) error, interceptor grpc.UnaryServerInterceptor) (any, error) {
		id := new(wrapperspb.StringValue)
		if err := decode(id); err != nil {
			return nil, err
		}
		if interceptor == nil {
			return handle(ctx, id)
		}
		return interceptor(ctx, id, &grpc.UnaryServerInfo{Server: server, FullMethod: name}, handle)
	}
}

type catalogClient struct{ *grpc.ClientConn }

func (c catalogClient) call(ctx context.Context, method, id string, opts ...grpc.CallOption) (*structpb.Struct, error) {
	// gRPC would call this an internal error, which counts against the catalog.
	if !utf8.ValidString(id) {
		return nil, status.Error(codes.NotFound, "there is no such product")
	}
	fields := new(structpb.Struct)
	return fields, c.Invoke(ctx, method, wrapperspb.String(id), fields, opts...)
}
