package pipeline

import (
	"context"

	"github.com/spillway/spillway/config"
)

type priorityKey struct{}

// WithPriority returns a context whose calls have the program's own priority.
func WithPriority(ctx context.Context, p config.Priority) context.Context {
	return context.WithValue(ctx, priorityKey{}, min(max(p, config.Low), config.Critical))
}

// ProgramPriority returns 0 if the program has set none.
func ProgramPriority(ctx context.Context) config.Priority {
	p, _ := ctx.Value(priorityKey{}).(config.Priority)
	return p
}
