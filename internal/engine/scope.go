package engine

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/engine/callkey"
	"github.com/spillway/spillway/internal/engine/route"
	"github.com/spillway/spillway/internal/wire/headers"
)

// scope is the context of a call being served. The calls made to serve it learn
// from it what is propagated, and leave marks on it of what became of them.
type scope struct {
	context.Context
	propagated propagated
	// unread is the call, if what it propagates is still in its headers. Most of
	// that is never asked for, and gRPC takes long to find that an entry is absent.
	unread *Admission
	marks  atomic.Uint32
}

// mark is something that has happened in a scope.
type mark uint32

const (
	// retriesSpent says that a call has failed for all the retrying it may have.
	retriesSpent mark = 1 << iota
	// refusedDownstream says that a call was refused, here or by its peer.
	refusedDownstream
	// served says that the call being served has ended.
	served
)

// propagated is what a call passes on to those made to serve it.
type propagated struct {
	priority config.Priority
	// isRetry gives each of them a single attempt.
	isRetry bool
	// claims is nil unless the caller sent a priority or a name.
	claims *claims
}

// claims are what a caller said of itself, which a proxy might pass on as its own.
type claims struct{ priority, caller []string }

type scopeKey struct{}

func (s *scope) Value(key any) any {
	switch key.(type) {
	case scopeKey:
		return s
	case priorityKey:
		if s.propagated.priority != 0 { // It has taken any outer one into account.
			return nil
		}
	}
	return s.Context.Value(key)
}

// scopeOf returns nil if ctx serves no call. The methods of nil do nothing.
func scopeOf(ctx context.Context) *scope {
	s, _ := ctx.Value(scopeKey{}).(*scope)
	return s
}

func (s *scope) mark(m mark) {
	if s != nil {
		s.marks.Or(uint32(m))
	}
}

func (s *scope) has(m mark) bool { return s != nil && mark(s.marks.Load())&m != 0 }

// end keeps work that outlives the call from being taken for part of a retry.
func (s *scope) end() { s.mark(served) }

func (s *scope) read() propagated {
	switch {
	case s == nil:
		return propagated{}
	case s.unread != nil:
		plan := s.unread.plan
		return readPropagated(&callkey.Call{Call: contract.Call{Message: s.unread.message}, Ctx: s.Context, Settings: &plan.Keys}, plan)
	}
	return s.propagated
}

// readPropagated gives an inbound call its rule's priority, unless the caller asks
// for less, or is trusted, or the program has set one.
func readPropagated(call *callkey.Call, plan *route.Plan) propagated {
	attempt := call.First(contract.HeaderRetryAttempt)
	p := propagated{priority: rulePriority(plan), isRetry: attempt != "" && attempt != "0", claims: readClaims(call)}
	if p.claims != nil && len(p.claims.priority) > 0 {
		if asked, ok := config.ParsePriority(p.claims.priority[0]); ok && (asked < p.priority || call.Trusted()) {
			p.priority = asked
		}
	}
	p.priority = cmp.Or(programPriority(call.Ctx), p.priority)
	return p
}

func readClaims(call *callkey.Call) *claims {
	priority, caller := call.Values(contract.HeaderPriority), call.Values(contract.HeaderCaller)
	if len(priority)+len(caller) == 0 {
		return nil
	}
	return &claims{priority, caller}
}

func rulePriority(plan *route.Plan) config.Priority { return cmp.Or(plan.Rule.Priority, config.Normal) }

// exemptScope returns the context of an exempt call. It carries only what its caller
// claimed, so that a proxy does not pass that on as its own.
func (c *callState) exemptScope() context.Context {
	claims := readClaims(&c.call)
	if claims == nil {
		return c.call.Ctx
	}
	return &scope{Context: c.call.Ctx, propagated: propagated{claims: claims}}
}

// copiedIn tells the copies of a caller's claims from the program's own headers.
func (c *claims) copiedIn(call *callkey.Call) contract.Scrub {
	if c == nil {
		return contract.Scrub{}
	}
	copied := func(name string, claimed []string) bool {
		return slices.ContainsFunc(call.Values(name), func(value string) bool { return headers.Listed(claimed, value) })
	}
	return contract.Scrub{Priority: copied(contract.HeaderPriority, c.priority), Caller: copied(contract.HeaderCaller, c.caller)}
}
