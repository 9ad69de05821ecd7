package policy

import (
	"context"
	"sync/atomic"
)

// scope is the context of a call being served. The calls made to serve it learn
// their priority from it, and it learns from them whether retrying is spent.
type scope struct {
	context.Context
	priority Priority
	// isRetry gives the calls made to serve this one a single attempt.
	isRetry bool
	// claims is set if the caller sent a priority or a name, which a proxy
	// might pass on as its own.
	claims bool
	// key is the idempotency key of a function call.
	key string
	// spent is set once a call below has failed for all the retrying it may have.
	spent atomic.Bool
}

type scopeKey struct{}

func (s *scope) Value(key any) any {
	if _, ok := key.(scopeKey); ok {
		return s
	}
	return s.Context.Value(key)
}

func scopeOf(ctx context.Context) *scope {
	s, _ := ctx.Value(scopeKey{}).(*scope)
	return s
}
