package grpcint

import (
	"context"
	"net"
	"net/netip"
	"reflect"
	"strconv"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/spillway/spillway/adapter"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/wire/clientaddr"
	"github.com/spillway/spillway/policy"
	"google.golang.org/grpc"
)

const (
	keyPushback = "grpc-retry-pushback-ms"
	keyFallback = "x-fallback"
	// keyDownstream marks a failure that came of a refusal further down the chain.
	keyDownstream = "x-rejected-downstream"
	// errorDomain marks an ErrorInfo as one of our rejections.
	errorDomain = "spillway"
)

// incoming shows a server's call to the engine.
type incoming struct{ methods }

func (incoming) Values(ctx context.Context, name string) []string {
	return metadata.ValueFromIncomingContext(ctx, name)
}

func (incoming) Peer(ctx context.Context) netip.Addr {
	if p, ok := peer.FromContext(ctx); ok {
		if tcp, ok := p.Addr.(*net.TCPAddr); ok {
			return tcp.AddrPort().Addr().Unmap().WithZone("")
		}
		if p.Addr != nil { // as under Server.ServeHTTP
			return clientaddr.Of(p.Addr.String(), func() net.Addr { return p.LocalAddr })
		}
	}
	return netip.Addr{}
}

// outgoing shows a client's call to the engine.
type outgoing struct{ methods }

func (outgoing) Values(ctx context.Context, name string) []string {
	md, _ := metadata.FromOutgoingContext(ctx)
	return md.Get(name)
}

func (outgoing) Peer(context.Context) netip.Addr { return netip.Addr{} }

type methods struct{}

func (methods) Safety(method string) classify.Safety {
	if descriptor := findMethod(method); descriptor != nil {
		options, _ := descriptor.Options().(*descriptorpb.MethodOptions)
		switch options.GetIdempotencyLevel() {
		case descriptorpb.MethodOptions_NO_SIDE_EFFECTS:
			return classify.Reads
		case descriptorpb.MethodOptions_IDEMPOTENT:
			return classify.Idempotent
		}
	}
	return classify.Unsafe
}

// findMethod returns nil if the program does not link pkg.Service/Method.
func findMethod(method string) protoreflect.MethodDescriptor {
	found, _ := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(strings.Replace(method, "/", ".", 1)))
	descriptor, _ := found.(protoreflect.MethodDescriptor)
	return descriptor
}

func methodName(fullMethod string) string { return strings.TrimPrefix(fullMethod, "/") }

// tell adds what the peer is to know of an attempt. gRPC sends the deadline.
func tell(ctx context.Context, attempt *adapter.Attempt) context.Context {
	if attempt.Retry == 0 && attempt.Key == "" && attempt.Scrub == (adapter.Scrub{}) {
		return ctx
	}
	md, ok := metadata.FromOutgoingContext(ctx)
	if !ok {
		md = metadata.MD{}
	}
	if attempt.Scrub.Priority {
		md.Delete(policy.HeaderPriority)
	}
	if attempt.Scrub.Caller {
		md.Delete(policy.HeaderCaller)
	}
	if attempt.Scrub.Rest {
		md.Delete(policy.HeaderRetryAttempt)
	} else if attempt.Retry > 0 {
		md.Set(policy.HeaderRetryAttempt, strconv.Itoa(attempt.Retry))
	}
	if attempt.Key != "" {
		md.Set(policy.HeaderIdempotencyKey, attempt.Key)
	}
	if attempt.Priority != 0 {
		md.Set(policy.HeaderPriority, attempt.Priority.String())
	}
	if attempt.Caller != "" {
		md.Set(policy.HeaderCaller, attempt.Caller)
	}
	return metadata.NewOutgoingContext(ctx, md)
}

// statusOf reads an error as gRPC would before sending it.
func statusOf(err error) *status.Status {
	if s, ok := status.FromError(err); ok {
		return s
	}
	return status.FromContextError(err)
}

// result classifies how a call ended, with what its peer said about retrying.
func result(err error, trailer metadata.MD) classify.Result {
	if err == nil {
		return classify.Result{}
	}
	s := statusOf(err)
	signals := detailSignals(s)
	signals.Downstream = len(trailer[keyDownstream]) > 0
	if values := trailer[keyPushback]; len(values) > 0 {
		wait, ok := classify.Count(values[0], time.Millisecond)
		signals.Wait, signals.HasWait = max(signals.Wait, wait), true
		signals.Stop = !ok || len(values) > 1
	}
	code := classify.Status(s.Code())
	if !code.IsGRPC() {
		code = classify.Unknown
	}
	return classify.Answer(code, signals)
}

func detailSignals(s *status.Status) (signals classify.Signals) {
	for _, detail := range s.Details() {
		switch detail := detail.(type) {
		case *errdetails.RetryInfo:
			signals.Wait, signals.HasWait = max(detail.GetRetryDelay().AsDuration(), 0), true
		case *errdetails.ErrorInfo:
			if detail.GetDomain() == errorDomain {
				signals.Reason = strings.ToLower(detail.GetReason())
			}
		}
	}
	return signals
}

// sender describes whose quota a call spends. Credentials given to one call cannot
// be told apart without fetching them.
func sender(ctx context.Context, cc *grpc.ClientConn, opts []grpc.CallOption) (client string, md metadata.MD, ok bool) {
	md, _ = metadata.FromOutgoingContext(ctx)
	_, personal := option[grpc.PerRPCCredsCallOption](opts)
	return strconv.FormatUint(uint64(reflect.ValueOf(cc).Pointer()), 16), md, !personal
}
