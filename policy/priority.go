package policy

import (
	"context"

	"github.com/spillway/spillway/internal/engine/pipeline"
)

// WithPriority returns a context whose calls have a priority, which says who is
// served first under overload.
//
// Set ahead of the middleware or interceptor, it is the inbound call's, whatever
// its rule and its caller say. An outbound call takes it unless its rule has a
// priority of its own.
func WithPriority(ctx context.Context, priority Priority) context.Context {
	return pipeline.WithPriority(ctx, priority)
}
