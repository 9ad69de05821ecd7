package policy

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"github.com/spillway/spillway/internal/deadline"
	"github.com/spillway/spillway/internal/wire/headers"
)

// scope is the context of a call being served. The calls made to serve it learn
// their terms from it, and it learns from them whether retrying is spent.
type scope struct {
	context.Context
	// admission is nil for the scope of a function, which has a plain deadline.
	admission *Admission
	known     terms
	// unread is set if the terms are still in the call's metadata. Most are never
	// asked for, and gRPC takes long to find that an entry is absent.
	unread bool
	// spent is set once a call below has failed for all the retrying it may have.
	spent atomic.Bool
}

// terms are what a call passes on to those made to serve it.
type terms struct {
	priority Priority
	// isRetry gives each of them a single attempt.
	isRetry bool
	// claims is nil unless the caller sent a priority or a name.
	claims *claims
}

// claims are what a caller said of itself, which a proxy might pass on as its own.
type claims struct{ priority, caller []string }

// scrubbed tells the copies of a caller's claims from the program's own headers.
func (r *request) scrubbed() Scrub {
	if r.rule.Propagate == On {
		return Scrub{true, true}
	}
	if r.claims == nil {
		return Scrub{}
	}
	copied := func(name string, claimed []string) bool {
		return slices.ContainsFunc(r.call.values(r.ctx, name), func(value string) bool { return headers.Listed(claimed, value) })
	}
	return Scrub{copied(HeaderPriority, r.claims.priority), copied(HeaderCaller, r.claims.caller)}
}

func (s *scope) terms() terms {
	switch {
	case s == nil:
		return terms{}
	case s.unread:
		a := s.admission
		r := request{progress: progress{plan: a.plan, ctx: s.Context}, call: Call{Message: a.message}}
		return r.readTerms()
	}
	return s.known
}

// watchdog returns what bounds the wait for the inbound call's answer, or nil.
func (s *scope) watchdog() *deadline.Watchdog {
	if s == nil || s.admission == nil {
		return nil
	}
	return s.admission.watchdog
}

// readTerms gives an inbound call its rule's priority, unless the caller asks for
// less, or is trusted.
func (r *request) readTerms() terms {
	attempt := r.call.header(r.ctx, HeaderRetryAttempt)
	t := terms{priority: r.rulePriority(), isRetry: attempt != "" && attempt != "0"}
	asked, caller := r.call.values(r.ctx, HeaderPriority), r.call.values(r.ctx, HeaderCaller)
	if len(asked)+len(caller) > 0 {
		t.claims = &claims{asked, caller}
	}
	if len(asked) > 0 {
		if priority, ok := ParsePriority(asked[0]); ok && (priority < t.priority || r.trusted()) {
			t.priority = priority
		}
	}
	return t
}

func (r *request) rulePriority() Priority { return cmp.Or(r.rule.Priority, Normal) }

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
