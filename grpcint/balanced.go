package grpcint

import (
	"context"

	"google.golang.org/grpc"

	"github.com/spillway/spillway/adapter"
	"github.com/spillway/spillway/grpcint/internal/lb"
)

// Balanced spreads a connection's calls over all the addresses of its target, and
// routes around those that fail or are slow. A rule's failover needs it too.
//
// It is a default service config, and those do not merge. If you have one of your
// own, leave this option out and add `"loadBalancingConfig": [{"spillway": {}}]`.
func Balanced() grpc.DialOption {
	return grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [{"` + lb.Name + `": {}}]}`)
}

// attemptContext returns the context to send an attempt with. slot then learns
// where it went, unless the call is exempt.
func attemptContext(ctx context.Context, slot *lb.Slot, method string, attempt *adapter.Attempt) context.Context {
	ctx = tell(ctx, attempt)
	if !attempt.Judged {
		return ctx
	}
	slot.Context, slot.Method, slot.Plan = ctx, method, attempt.Places
	return slot
}
