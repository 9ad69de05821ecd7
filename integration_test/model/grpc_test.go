package model_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/spillway/spillway/grpcint"
	"github.com/spillway/spillway/policy"
)

var grpcKinds = []*kind{
	grpcKind("unary gRPC", grpcTransport{service: "Unary"}),
	grpcKind("unary gRPC", grpcTransport{service: "Unary"}),
	grpcKind("unary gRPC", grpcTransport{service: "Unary"}),
	grpcKind("gRPC server stream", grpcTransport{service: "ServerStream", serverStreams: true}),
	grpcKind("gRPC client stream", grpcTransport{service: "ClientStream", clientStreams: true}),
	grpcKind("gRPC bidi stream", grpcTransport{service: "Bidi", serverStreams: true, clientStreams: true}),
}

func grpcKind(name string, t grpcTransport) *kind {
	t.register()
	return &kind{name: name, protocol: overGRPC, transport: t, static: `"c3RhdGlj"`}
}

// grpcMethods are those of each service, with what repeating them does.
var grpcMethods = map[string]descriptorpb.MethodOptions_IdempotencyLevel{
	"Read":   descriptorpb.MethodOptions_NO_SIDE_EFFECTS,
	"Report": descriptorpb.MethodOptions_NO_SIDE_EFFECTS,
	"Write":  descriptorpb.MethodOptions_IDEMPOTENT,
	"Add":    descriptorpb.MethodOptions_IDEMPOTENCY_UNKNOWN,
}

// method names a request's gRPC method or function.
func (r request) method() string {
	switch {
	case r.op == add:
		return "Add"
	case !r.op.reads():
		return "Write"
	case r.endpoint == "reports":
		return "Report"
	}
	return "Read"
}

var grpcCodes = map[int]codes.Code{
	http.StatusBadRequest:          codes.InvalidArgument,
	http.StatusNotFound:            codes.NotFound,
	http.StatusPreconditionFailed:  codes.FailedPrecondition,
	http.StatusTooManyRequests:     codes.ResourceExhausted,
	http.StatusInternalServerError: codes.Internal,
	http.StatusBadGateway:          codes.Unavailable,
	http.StatusServiceUnavailable:  codes.Unavailable,
	http.StatusGatewayTimeout:      codes.DeadlineExceeded,
}

// errorFor is how a gRPC server or a function gives an HTTP status.
func errorFor(httpStatus int) error {
	s := status.New(grpcCodes[httpStatus], http.StatusText(httpStatus))
	if httpStatus == http.StatusTooManyRequests {
		s, _ = s.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(time.Second)})
	}
	return s.Err()
}

// statusOf returns the 4xx that an error stands for, or 0.
func statusOf(err error) int {
	for httpStatus, code := range grpcCodes {
		if httpStatus < http.StatusInternalServerError && code == status.Code(err) {
			return httpStatus
		}
	}
	return 0
}

// grpcTransport is a service whose methods all have one shape, and whose messages are bytes.
type grpcTransport struct {
	service                      string
	clientStreams, serverStreams bool
}

func (t grpcTransport) unary() bool { return !t.clientStreams && !t.serverStreams }

// register does what generated code does, so that Spillway can find the methods' options.
func (t grpcTransport) register() {
	path := "model/" + t.service + ".proto"
	_, err := protoregistry.GlobalFiles.FindFileByPath(path)
	if err == nil {
		return
	}
	service := &descriptorpb.ServiceDescriptorProto{Name: &t.service}
	for name, level := range grpcMethods {
		service.Method = append(service.Method, &descriptorpb.MethodDescriptorProto{
			Name: &name, InputType: new(".google.protobuf.BytesValue"), OutputType: new(".google.protobuf.BytesValue"),
			ClientStreaming: &t.clientStreams, ServerStreaming: &t.serverStreams,
			Options: &descriptorpb.MethodOptions{IdempotencyLevel: &level},
		})
	}
	file, err := protodesc.NewFile(&descriptorpb.FileDescriptorProto{
		Name: &path, Package: new("model"), Syntax: new("proto3"),
		Dependency: []string{wrapperspb.File_google_protobuf_wrappers_proto.Path()},
		Service:    []*descriptorpb.ServiceDescriptorProto{service},
	}, protoregistry.GlobalFiles)
	if err == nil {
		err = protoregistry.GlobalFiles.RegisterFile(file)
	}
	if err != nil {
		panic(err)
	}
}

func (t grpcTransport) serveStore(r *run, at *node) {
	t.listen(r, at, r.store.enter, r.store.at(at.addr))
}

func (t grpcTransport) serveGateway(r *run, at, next *node) {
	t.listen(r, at, func() func() { return func() {} }, t.dial(r, at, next))
}

func (t grpcTransport) listen(r *run, at *node, enter func() (leave func()), serve handler) {
	// answer serves a whole request. stream is nil unless the answer is one.
	answer := func(ctx context.Context, body []byte, stream grpc.ServerStream) (*wrapperspb.BytesValue, error) {
		md, _ := metadata.FromIncomingContext(ctx)
		req := requestFrom(func(name string) string { return strings.Join(md.Get(name), "") })
		req.decode(body)
		w := &grpcWire{ctx: ctx, stream: stream, run: r, at: at}
		err := serve(ctx, req, w)
		switch {
		case err != nil:
			return nil, err
		case w.status >= http.StatusBadRequest:
			return nil, errorFor(w.status)
		case w.ended, stream != nil && r.style.endsQuietly && ctx.Err() != nil:
			return wrapperspb.Bytes(w.body), nil
		case ctx.Err() != nil:
			return nil, status.FromContextError(ctx.Err()).Err()
		}
		return nil, errorFor(http.StatusBadGateway)
	}
	unary := func(ctx context.Context, in any) (any, error) {
		defer enter()()
		return answer(ctx, in.(*wrapperspb.BytesValue).Value, nil)
	}
	streaming := func(_ any, stream grpc.ServerStream) error {
		defer enter()()
		var body buffer
		err := receive(stream.RecvMsg, t.clientStreams, &body)
		if err != nil {
			return err
		}
		if t.serverStreams {
			_, err = answer(stream.Context(), body.body, stream)
			return err
		}
		reply, err := answer(stream.Context(), body.body, nil)
		if err != nil {
			return err
		}
		return stream.SendMsg(reply)
	}

	desc := &grpc.ServiceDesc{ServiceName: "model." + t.service}
	for name := range grpcMethods {
		if !t.unary() {
			desc.Streams = append(desc.Streams, grpc.StreamDesc{StreamName: name, Handler: streaming, ClientStreams: t.clientStreams, ServerStreams: t.serverStreams})
			continue
		}
		info := &grpc.UnaryServerInfo{FullMethod: "/" + desc.ServiceName + "/" + name}
		desc.Methods = append(desc.Methods, grpc.MethodDesc{
			MethodName: name,
			Handler: func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
				in := new(wrapperspb.BytesValue)
				err := decode(in)
				if err != nil {
					return nil, err
				}
				if intercept == nil {
					return unary(ctx, in)
				}
				return intercept(ctx, in, info, unary)
			},
		})
	}
	opts := []grpc.ServerOption{grpc.ReadBufferSize(0), grpc.WriteBufferSize(0)}
	if at.engine != nil {
		opts = append(opts, grpcint.ServerOptions(at.engine)...)
	}
	server := grpc.NewServer(opts...)
	server.RegisterService(desc, nil)
	listener := r.network.Listen(at.addr)
	go func() { _ = server.Serve(listener) }()
	r.cleanup(func() {
		r.network.Cut(at.addr)
		server.Stop()
	})
}

// receive gives w one message, or all of a stream's.
func receive(recv func(any) error, many bool, w responder) error {
	for {
		var message wrapperspb.BytesValue
		err := recv(&message)
		if many && errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = w.write(message.Value)
		}
		if err != nil || !many {
			return err
		}
	}
}

type grpcWire struct {
	buffer
	ctx    context.Context
	stream grpc.ServerStream
	run    *run
	at     *node
}

func (w *grpcWire) begin(status int, header http.Header) {
	w.status = status
	if header.Get(headerFallback) != "" {
		_ = grpc.SetHeader(w.ctx, metadata.Pairs(headerFallback, header.Get(headerFallback)))
	}
}

func (w *grpcWire) write(part []byte) error {
	if w.stream == nil {
		return w.buffer.write(part)
	}
	return w.stream.SendMsg(wrapperspb.Bytes(part))
}

func (w *grpcWire) end(trailer string) {
	w.ended = true
	if trailer != "" {
		_ = grpc.SetTrailer(w.ctx, metadata.Pairs(trailerName, trailer))
	}
}

func (w *grpcWire) cut() {
	from, _ := peer.FromContext(w.ctx)
	for _, conn := range w.run.network.Conns(w.at.addr) {
		if conn.RemoteAddr() == from.Addr {
			conn.Cut()
		}
	}
}

// credentialsBelow adds metadata to each attempt, after every interceptor.
type credentialsBelow struct{ worker bool }

func (credentialsBelow) RequireTransportSecurity() bool { return false }

func (c credentialsBelow) GetRequestMetadata(ctx context.Context, _ ...string) (map[string]string, error) {
	md := map[string]string{}
	for name, values := range headersBelow(ctx, c.worker) {
		md[name] = values[0]
	}
	return md, nil
}

func (grpcTransport) connect(r *run, from, to *node, worker bool) *grpc.ClientConn {
	opts := []grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithContextDialer(r.network.Dial),
		grpc.WithReadBufferSize(0), grpc.WithWriteBufferSize(0),
	}
	if r.gap > 0 { // gRPC's own jitter would make two runs lose different calls.
		steady := backoff.Config{BaseDelay: r.gap, Multiplier: 1, MaxDelay: r.gap}
		opts = append(opts, grpc.WithConnectParams(grpc.ConnectParams{Backoff: steady, MinConnectTimeout: patience}))
	}
	if worker || r.credential == addedBelow {
		opts = append(opts, grpc.WithPerRPCCredentials(credentialsBelow{worker}))
	}
	if from.engine != nil {
		opts = append(opts, grpcint.DialOptions(from.engine)...)
	}
	conn, err := grpc.NewClient("passthrough:///"+to.addr, append(opts, r.balancing(from, to)...)...)
	if err != nil {
		panic(err)
	}
	r.cleanup(func() { conn.Close() })
	return conn
}

func (t grpcTransport) replayer(r *run, from, to *node) policy.Replayer {
	return grpcint.Replayer(t.connect(r, from, to, true))
}

func (t grpcTransport) dial(r *run, from, to *node) handler {
	conn := t.connect(r, from, to, false)
	return func(ctx context.Context, req request, w responder) error {
		ctx, header := r.identify(ctx, req)
		md := metadata.MD{}
		for name, values := range header {
			md.Set(name, values...)
		}
		ctx = metadata.NewOutgoingContext(ctx, md)
		method := "/model." + t.service + "/" + req.method()
		if t.unary() {
			return invoke(ctx, conn, method, req.encode(), w)
		}
		return t.stream(ctx, conn, method, req.encode(), w)
	}
}

func invoke(ctx context.Context, conn *grpc.ClientConn, method string, body []byte, w responder) error {
	var reply wrapperspb.BytesValue
	var header, trailer metadata.MD
	err := conn.Invoke(ctx, method, wrapperspb.Bytes(body), &reply, grpc.Header(&header), grpc.Trailer(&trailer))
	clear(body) // The request is the caller's again.
	if err != nil {
		return err
	}
	return deliver(w, fallbackHeader(header), reply.Value, strings.Join(trailer.Get(trailerName), ""))
}

func fallbackHeader(md metadata.MD) http.Header {
	return http.Header{headerFallback: md.Get(headerFallback)}
}

func (t grpcTransport) stream(ctx context.Context, conn *grpc.ClientConn, method string, body []byte, w responder) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: t.clientStreams, ServerStreams: t.serverStreams}, method)
	if err != nil {
		return err
	}
	parts := [][]byte{body}
	if t.clientStreams {
		parts = [][]byte{body[:len(body)/2], body[len(body)/2:]}
	}
	for _, part := range parts {
		err = stream.SendMsg(wrapperspb.Bytes(part))
		if err != nil && !errors.Is(err, io.EOF) { // After io.EOF, the status comes from RecvMsg.
			return err
		}
	}
	_ = stream.CloseSend()
	begun := false
	err = receive(func(message any) error {
		err := stream.RecvMsg(message)
		if !begun && (err == nil || errors.Is(err, io.EOF)) {
			begun = true
			header, _ := stream.Header()
			w.begin(http.StatusOK, fallbackHeader(header))
		}
		return err
	}, t.serverStreams, w)
	if err == nil {
		w.end(strings.Join(stream.Trailer().Get(trailerName), ""))
	}
	return err
}
