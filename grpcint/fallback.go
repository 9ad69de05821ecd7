package grpcint

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/spillway/spillway/adapter"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/wire/caching"
	"github.com/spillway/spillway/internal/wire/headers"
	"github.com/spillway/spillway/policy"
)

var errNotProto = errors.New("its messages are not protocol buffers")

// The packages whose call options are known.
var grpcPackage, ownPackage = reflect.TypeFor[grpc.EmptyCallOption]().PkgPath(), reflect.TypeFor[idempotentOption]().PkgPath()

// stored is a whole reply. It holds the connection because the key holds that
// one's address, which must not pass to another with other credentials.
type stored struct {
	cc              *grpc.ClientConn
	reply           []byte
	header, trailer headers.Frozen
}

func (unaryTransport) Identify(ctx context.Context, u unary, f adapter.Fingerprint) bool {
	req, isProto := u.req.(proto.Message)
	if !isProto || proto.Size(req) > adapter.MaxKept {
		return false
	}
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(req)
	client, md, known := sender(ctx, u.cc, u.opts)
	f.Add(client)
	f.AddBytes(encoded)
	f.AddHeaders(md)
	authority, _ := option[grpc.AuthorityOverrideCallOption](u.opts)
	f.Add(authority.Authority)
	for _, opt := range u.opts {
		if t := reflect.TypeOf(opt); t.PkgPath() != grpcPackage && t.PkgPath() != ownPackage {
			f.Doubt(t)
		}
	}
	return err == nil && known
}

func (unaryTransport) AsSent(u unary, _ *received) (unary, bool) { return u, false }

func (unaryTransport) Keep(u unary, answer *received, keep func(adapter.Kept)) {
	got := answer.reply
	if got == nil {
		got = u.reply
	}
	reply, isProto := got.(proto.Message)
	header := answer.header
	if isDefault := slices.Contains(header[keyFallback], string(policy.FallbackStatic)); isDefault || !isProto || proto.Size(reply) > adapter.MaxKept {
		keep(adapter.Kept{Inconclusive: isDefault})
		return
	}
	encoded, err := proto.MarshalOptions{UseCachedSize: true}.Marshal(reply)
	if err != nil {
		keep(adapter.Kept{})
		return
	}
	copied := &stored{u.cc, encoded, headers.Freeze(header), headers.Freeze(answer.trailer)}
	if copied.header.SetsCookie() || copied.trailer.SetsCookie() {
		keep(adapter.Kept{Why: caching.WhyCookie})
		return
	}
	keep(adapter.Kept{Copy: copied, Size: cap(encoded) + copied.header.Size() + copied.trailer.Size(), Age: caching.Age(header["age"])})
}

func (unaryTransport) Restore(u unary, kept adapter.Kept, served policy.Served) unaryReply {
	copied := kept.Copy.(*stored)
	reply, isProto := u.reply.(proto.Message)
	if !isProto {
		return unaryReply{Err: errNotProto}
	}
	got := &received{header: copied.header.Thaw(), trailer: copied.trailer.Thaw()}
	if served.Kind != "" {
		got.header.Set(keyFallback, string(served.Kind))
		got.header.Set("age", strconv.Itoa(int(served.Age/time.Second)))
	}
	return unaryReply{Answer: got, Err: proto.Unmarshal(copied.reply, reply)}
}

func (unaryTransport) Static(ctx context.Context, u unary, _ string, static *policy.Static, cause error) (unaryReply, bool, error) {
	own, hasOwn := option[defaultOption](u.opts)
	if !hasOwn && static == nil {
		return unaryReply{}, false, nil
	}
	like, isProto := u.reply.(proto.Message)
	if !isProto {
		return unaryReply{}, false, errNotProto
	}
	reply := like.ProtoReflect().New().Interface()
	var err error
	if hasOwn {
		reply, err = own.answer(ctx, cause)
		if err != nil || reply == nil {
			return unaryReply{}, false, nil
		}
	} else {
		err = decodeStatic(static, reply)
	}
	if got, want := reply.ProtoReflect().Descriptor(), like.ProtoReflect().Descriptor(); got != want {
		err = fmt.Errorf("the default is a %s, and the method replies with a %s", got.FullName(), want.FullName())
	}
	return unaryReply{Answer: &received{reply: reply, header: marked(policy.FallbackStatic)}}, true, err
}

func marked(kind policy.FallbackKind) metadata.MD { return metadata.MD{keyFallback: {string(kind)}} }

func (unaryTransport) Queued(ctx context.Context, u unary) (policy.QueuedCall, error) {
	req, isProto := u.req.(proto.Message)
	if !isProto {
		return policy.QueuedCall{}, errNotProto
	}
	md, _ := metadata.FromOutgoingContext(ctx)
	if slices.ContainsFunc(u.opts, func(opt grpc.CallOption) bool { _, ok := opt.(grpc.PerRPCCredsCallOption); return ok }) {
		// The call has credentials of its own, which its queue must list.
		md = metadata.Join(md)
		md["authorization"] = nil
	}
	body, err := proto.Marshal(req)
	return policy.QueuedCall{Target: queuedTarget(u.cc), Method: u.method, Header: md, Body: body}, err
}

// queuedTarget names a connection without the credentials of its resolver.
func queuedTarget(cc *grpc.ClientConn) string {
	target, err := url.Parse(cc.Target())
	if err != nil || target.User == nil && target.RawQuery == "" {
		return cc.Target()
	}
	query := target.Query()
	maps.DeleteFunc(query, func(name string, _ []string) bool { return headers.DoubtfulParameter(name) })
	target.User, target.RawQuery = nil, query.Encode()
	return target.String()
}

func (unaryTransport) SpellKey(key string) string { return key }

func (unaryTransport) Accepted(unary) unaryReply {
	return unaryReply{Answer: &received{header: marked(policy.FallbackQueued)}, Err: queued{}}
}

// Replayer replays each queued gRPC call on the connection that has its target,
// and makes a dead letter of one that has none. They should have DialOptions,
// and must add any credentials, since none are stored.
func Replayer(conns ...*grpc.ClientConn) policy.Replayer {
	return policy.NewReplayer(policy.GRPC, func(ctx context.Context, call policy.QueuedCall) (classify.Result, error) {
		i := slices.IndexFunc(conns, func(conn *grpc.ClientConn) bool { return queuedTarget(conn) == call.Target })
		if i < 0 {
			return classify.Result{Class: classify.ClientError, Status: classify.NoStatus}, fmt.Errorf("this worker has no connection to %q", call.Target)
		}
		md := metadata.MD(call.Header).Copy()
		md.Set(policy.HeaderIdempotencyKey, call.Key)
		// An Empty carries any message's bytes unchanged, as unknown fields.
		req := new(emptypb.Empty)
		req.ProtoReflect().SetUnknown(call.Body)
		var header, trailer metadata.MD
		err := conns[i].Invoke(metadata.NewOutgoingContext(ctx, md), call.Method, req, new(emptypb.Empty),
			Idempotent(), grpc.Header(&header), grpc.Trailer(&trailer))
		if slices.Contains(header[keyFallback], string(policy.FallbackStatic)) {
			return classify.Result{Class: classify.Ignored, Status: classify.NoStatus}, errors.New("the dependency refused, with a default answer")
		}
		return result(err, trailer), err
	})
}
