// Package policytest tests a program under its real policy file, with no server:
//
//	engine := policytest.Open(t, "spillway.yaml")
//	policytest.RejectOutbound(t, engine, "prices", policy.BreakerOpen)
//
// Inside [testing/synctest.Test], timeouts, retries, rate limits and breakers run
// on the bubble's clock, so a test of an hour takes no time. Open the engine inside
// the bubble, and reach HTTP servers through [net/http/httptest.NewTestServer].
package policytest

import (
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/engine"
	"github.com/spillway/spillway/observe"
	"github.com/spillway/spillway/policy"
)

// Open returns an engine that enforces a policy file until the test ends.
//
// It needs no Redis. It is the only instance, so cluster limits are local, and
// queued calls go to a [Spool] unless policy.WithSpool gives another.
func Open(t testing.TB, path string, opts ...policy.Option) *policy.Engine {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	cfg, err := policy.ParseFile(path, text)
	if err != nil {
		t.Fatal(err)
	}
	for _, section := range []config.Section{cfg.Inbound, cfg.Outbound} {
		makeLocal(section.Limits)
		for _, rule := range rulesOf(section) {
			makeLocal(rule.Limits)
		}
	}
	e, err := policy.New(cfg, append([]policy.Option{policy.WithSpool(new(Spool))}, opts...)...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { e.Close() })
	return e
}

func makeLocal(limits []config.Limit) {
	for i := range limits {
		if limits[i].Scope == config.ClusterWide {
			limits[i].Scope = config.Local
		}
	}
}

func rulesOf(section config.Section) []config.Rule {
	return append([]config.Rule{section.Defaults}, section.Rules...)
}

// RejectInbound refuses every call that an inbound rule governs, until stop is
// called or the test ends. Callers get what they would for a real rejection with
// that reason: the status and headers, or the rule's static fallback.
//
// rule is the rule's name, its first pattern if it has none, or "default".
func RejectInbound(t testing.TB, e *policy.Engine, rule string, reason policy.Reason) (stop func()) {
	t.Helper()
	return reject(t, e, config.Inbound, e.Config().Resolved().Inbound, rule, reason)
}

// RejectOutbound is [RejectInbound] for the calls that the program makes. None is
// sent. The rule's fallback answers if it can, and if not the error is a *[policy.Rejection].
func RejectOutbound(t testing.TB, e *policy.Engine, rule string, reason policy.Reason) (stop func()) {
	t.Helper()
	return reject(t, e, config.Outbound, e.Config().Resolved().Outbound, rule, reason)
}

func reject(t testing.TB, e *policy.Engine, direction config.Direction, section config.Section, rule string, reason policy.Reason) (stop func()) {
	t.Helper()
	var names []string
	for _, r := range rulesOf(section) {
		if r.Exempt != config.On {
			names = append(names, r.Name)
		}
	}
	if !slices.Contains(names, rule) {
		t.Fatalf("policytest: no %s rule %q can refuse a call; those that can are %q", direction, rule, names)
	}
	if !slices.Contains(observe.Reasons[:], reason) {
		t.Fatalf("policytest: %q is no reason; the reasons are %q", reason, observe.Reasons)
	}
	core := (*engine.Engine)(e)
	core.Force(direction, rule, rejection(rule, reason))
	stop = sync.OnceFunc(func() { core.Force(direction, rule, nil) })
	t.Cleanup(stop)
	return stop
}

// retryAfter is the wait that a forced rejection advises, if a real one advises any.
const retryAfter = time.Second

func rejection(rule string, reason policy.Reason) *policy.Rejection {
	r := &policy.Rejection{Reason: reason, Rule: rule, RetryAfter: retryAfter}
	switch reason {
	case policy.RateLimited:
		r.Rate = policy.Rate{Count: 1, Per: retryAfter}
	case policy.SwitchedOff, policy.ReadOnly, policy.DeadlineTooShort:
		r.RetryAfter = 0
	}
	return r
}
