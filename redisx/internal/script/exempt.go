package script

import "context"

type exemptKey struct{}

// WithExempt marks the commands sent under ctx as ones that redisx.Hook leaves
// alone. A limit that was kept through the hook would have to ask itself.
func WithExempt(ctx context.Context) context.Context {
	return context.WithValue(ctx, exemptKey{}, struct{}{})
}

// Exempt reports whether ctx comes from WithExempt.
func Exempt(ctx context.Context) bool { return ctx.Value(exemptKey{}) != nil }
