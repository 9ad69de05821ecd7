package pipeline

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

// Scope is the context of a call being served. The calls made to serve it learn
// from it what is propagated, and leave marks on it of what became of them.
type Scope struct {
	context.Context
	passed Propagated
	// unread is the message, if what it propagates is still in its headers. Most of
	// that is never asked for, and gRPC takes long to find that an entry is absent.
	unread contract.Message
	plan   *route.Plan
	marks  atomic.Uint32
}

// Mark is something that has happened in a scope.
type Mark uint32

const (
	// RetriesSpent says that a call has failed for all the retrying it may have.
	RetriesSpent Mark = 1 << iota
	// RefusedDownstream says that a call was refused, here or by its peer.
	RefusedDownstream
	// Served says that the call being served has ended.
	Served
)

// Propagated is what a call passes on to those made to serve it.
type Propagated struct {
	Priority config.Priority
	// IsRetry gives each of them a single attempt.
	IsRetry bool
	// claims is nil unless the caller sent a priority or a name.
	claims *claims
}

// claims are what a caller said of itself, which a proxy might pass on as its own.
type claims struct{ priority, caller []string }

type scopeKey struct{}

// Open makes s the scope of an inbound call.
func (s *Scope) Open(c *State) {
	s.Context = c.Call.Ctx
	if c.Call.FixedHeaders && c.Call.Message != nil {
		s.unread, s.plan, s.passed.Priority = c.Call.Message, c.Plan, rulePriority(c.Plan)
	} else {
		s.passed = readPropagated(&c.Call, c.Plan)
	}
}

// NewScope returns a scope for the program's own code to make calls in.
func NewScope(ctx context.Context, p Propagated) *Scope { return &Scope{Context: ctx, passed: p} }

func (s *Scope) Value(key any) any {
	switch key.(type) {
	case scopeKey:
		return s
	case priorityKey:
		if s.passed.Priority != 0 { // It has taken any outer one into account.
			return nil
		}
	}
	return s.Context.Value(key)
}

// ScopeOf returns nil if ctx serves no call. The methods of nil do nothing.
func ScopeOf(ctx context.Context) *Scope {
	s, _ := ctx.Value(scopeKey{}).(*Scope)
	return s
}

// Mark records that m has happened.
func (s *Scope) Mark(m Mark) {
	if s != nil {
		s.marks.Or(uint32(m))
	}
}

// Has reports whether m has happened.
func (s *Scope) Has(m Mark) bool { return s != nil && Mark(s.marks.Load())&m != 0 }

// End keeps work that outlives the call from being taken for part of a retry.
func (s *Scope) End() { s.Mark(Served) }

// Read returns what the call passes on.
func (s *Scope) Read() Propagated {
	switch {
	case s == nil:
		return Propagated{}
	case s.unread != nil:
		return readPropagated(&callkey.Call{Message: s.unread, Ctx: s.Context, Settings: &s.plan.Keys}, s.plan)
	}
	return s.passed
}

// readPropagated gives an inbound call its rule's priority, unless the caller asks
// for less, or is trusted, or the program has set one.
func readPropagated(call *callkey.Call, plan *route.Plan) Propagated {
	attempt := call.First(contract.HeaderRetryAttempt)
	p := Propagated{Priority: rulePriority(plan), IsRetry: attempt != "" && attempt != "0", claims: readClaims(call)}
	if p.claims != nil && len(p.claims.priority) > 0 {
		if asked, ok := config.ParsePriority(p.claims.priority[0]); ok && (asked < p.Priority || call.Trusted()) {
			p.Priority = asked
		}
	}
	p.Priority = cmp.Or(ProgramPriority(call.Ctx), p.Priority)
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

// ExemptScope returns the context of an exempt call. It carries only what its caller
// claimed, so that a proxy does not pass that on as its own.
func (c *State) ExemptScope() context.Context {
	claims := readClaims(&c.Call)
	if claims == nil {
		return c.Call.Ctx
	}
	return &Scope{Context: c.Call.Ctx, passed: Propagated{claims: claims}}
}

// CopiedIn tells the copies of a caller's claims from the program's own headers.
func (p Propagated) CopiedIn(call *callkey.Call) contract.Scrub {
	c := p.claims
	if c == nil {
		return contract.Scrub{}
	}
	copied := func(name string, claimed []string) bool {
		return slices.ContainsFunc(call.Values(name), func(value string) bool { return headers.Listed(claimed, value) })
	}
	return contract.Scrub{Priority: copied(contract.HeaderPriority, c.priority), Caller: copied(contract.HeaderCaller, c.caller)}
}
