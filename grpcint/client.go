package grpcint

import (
	"context"
	"reflect"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"

	"github.com/spillway/spillway/adapter"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/grpcint/internal/lb"
	"github.com/spillway/spillway/policy"
)

// UnaryClientInterceptor puts the outbound policy on unary calls. Interceptors
// after it run once for each attempt. In a chain of your own, add
// grpc.WithDisableRetry too.
func UnaryClientInterceptor(engine *policy.Engine) grpc.UnaryClientInterceptor {
	adapter.Require(engine, policy.GRPC, checkStatics)
	return client{engine}.unary
}

func (c client) unary(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoker grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	u := unary{method, req, reply, cc, invoker, opts}
	var call adapter.Call
	describe(&call, cc, method, opts)
	call.Borrows, call.SelfBounded = true, hasServiceTimeout(ctx, cc, method)
	if _, ok := reply.(proto.Message); !ok && reflect.ValueOf(reply).Kind() != reflect.Pointer {
		call.Once = true // There is no making a second reply for a second attempt.
	}
	r := adapter.Send(ctx, c.engine, &call, u, unaryTransport{})
	var err error
	if r.Err != nil {
		err = replyError(&r)
	}
	u.deliver(r.Answer, err)
	finish(opts, err)
	return err
}

func describe(call *adapter.Call, cc *grpc.ClientConn, method string, opts []grpc.CallOption) {
	call.Protocol, call.Target, call.Method, call.Message = policy.GRPC, cc.Target(), methodName(method), outgoing{}
	for _, opt := range opts {
		switch opt.(type) {
		case idempotentOption:
			call.Idempotent = true
		case defaultOption:
			call.HasDefault = true
		}
	}
}

// hasServiceTimeout reports whether a service config bounds a call that has no deadline.
func hasServiceTimeout(ctx context.Context, cc *grpc.ClientConn, method string) bool {
	_, bounded := ctx.Deadline()
	return !bounded && cc.GetMethodConfig(method).Timeout != nil
}

// unary is a call, across its attempts.
type unary struct {
	method     string
	req, reply any
	cc         *grpc.ClientConn
	invoker    grpc.UnaryInvoker
	opts       []grpc.CallOption
}

// received is all that one attempt writes. Attempts that race each have their
// own, and only the one that the caller gets is copied to the caller's pointers.
type received struct {
	// reply is nil if the attempt wrote to the caller's.
	reply           any
	header, trailer metadata.MD
	// peer is nil unless someone needs it.
	peer *peer.Peer
	// opts saves an allocation in most calls.
	opts [1]grpc.CallOption
	slot lb.Slot
}

type unaryReply = adapter.Reply[*received]

type unaryTransport struct{}

func (unaryTransport) Sender(ctx context.Context, u unary) (string, map[string][]string, bool) {
	return sender(ctx, u.cc, u.opts)
}

func (unaryTransport) Send(ctx context.Context, u unary, attempt adapter.Attempt) (r unaryReply) {
	got, reply := new(received), u.reply
	r.Answer = got
	if attempt.Racing {
		got.reply = newLike(u.reply)
		reply = got.reply
	}
	opts := append(got.opts[:0], grpc.Trailer(&got.trailer))
	if _, asked := option[grpc.PeerCallOption](u.opts); asked || attempt.Unsent {
		got.peer = new(peer.Peer)
		opts = append(opts, grpc.Peer(got.peer))
	}
	for _, opt := range u.opts {
		switch opt.(type) {
		case grpc.HeaderCallOption:
			opts = append(opts, grpc.Header(&got.header))
		case grpc.TrailerCallOption, grpc.PeerCallOption, grpc.OnFinishCallOption:
		default:
			opts = append(opts, opt)
		}
	}
	if attempt.Keeping {
		opts = append(opts, grpc.Header(&got.header))
	}

	defer got.slot.Drop()
	err := u.invoker(attemptContext(ctx, &got.slot, u.method, &attempt), u.method, u.req, reply, u.cc, opts...)
	r.Replica = got.slot.Take()
	if err == nil {
		return r
	}
	r.Err, r.Result = err, result(err, got.trailer)
	// gRPC gives trailers, if only empty ones, to any call that had a stream.
	r.Unsigned = got.trailer == nil
	r.CallersFault = refusedMetadata(ctx, &r.Result, got.trailer != nil) || r.Result.Status == classify.Internal && unencodable(u.req)
	// gRPC names the peer as soon as it has a stream to it.
	r.Result.Unsent = r.Result.Status == classify.Unavailable && got.peer != nil && got.peer.Addr == nil
	r.Unreachable = r.Result.Status == classify.Unavailable && r.Replica == nil && u.cc.GetState() == connectivity.TransientFailure
	return r
}

// unencodable is true of a request with a user's invalid UTF-8, for one.
func unencodable(req any) bool {
	m, ok := req.(proto.Message)
	if !ok {
		return false
	}
	_, err := proto.Marshal(m)
	return err != nil
}

// refusedMetadata reports whether gRPC would not send a call's metadata, which is
// malformed or too large for the peer. It says so with INTERNAL, before any stream.
func refusedMetadata(ctx context.Context, result *classify.Result, hadStream bool) bool {
	if result.Status != classify.Internal || hadStream {
		return false
	}
	_, ok := metadata.FromOutgoingContext(ctx)
	return ok
}

func (unaryTransport) Fail(_ unary, fault classify.Status) unaryReply {
	return injected[*received](fault)
}

// deliver writes the call's one answer through the caller's pointers.
func (u *unary) deliver(got *received, err error) {
	if got == nil {
		return
	}
	if got.reply != nil && err == nil {
		assign(u.reply, got.reply)
	}
	for _, opt := range u.opts {
		switch opt := opt.(type) {
		case grpc.HeaderCallOption:
			*opt.HeaderAddr = got.header
		case grpc.TrailerCallOption:
			*opt.TrailerAddr = got.trailer
		case grpc.PeerCallOption:
			if got.peer != nil {
				*opt.PeerAddr = *got.peer
			}
		}
	}
}

// finish runs the caller's OnFinish options, where gRPC has not been given them.
func finish(opts []grpc.CallOption, err error) {
	for _, opt := range opts {
		if opt, ok := opt.(grpc.OnFinishCallOption); ok {
			opt.OnFinish(err)
		}
	}
}

func option[T grpc.CallOption](opts []grpc.CallOption) (found T, ok bool) {
	for _, opt := range slices.Backward(opts) {
		found, ok = opt.(T)
		if ok {
			break
		}
	}
	return found, ok
}

// newLike returns an empty reply of the same type, for any codec.
func newLike(reply any) any {
	if m, ok := reply.(proto.Message); ok {
		return m.ProtoReflect().New().Interface()
	}
	return reflect.New(reflect.TypeOf(reply).Elem()).Interface()
}

func assign(to, from any) {
	if m, ok := to.(proto.Message); ok {
		proto.Reset(m)
		proto.Merge(m, from.(proto.Message))
		return
	}
	reflect.ValueOf(to).Elem().Set(reflect.ValueOf(from).Elem())
}
