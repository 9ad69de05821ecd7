package engine

import (
	"cmp"
	"context"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/fallback"
)

// failure is a leader's error, as its followers get it.
type failure struct {
	err    error
	result classify.Result
}

// follow waits for an identical read in flight, and reports whether that
// settled the call. If not, the caller makes it, leading r.flight if that is set.
func (x *outbound[Q, A]) follow(r *read[Q, A], reply *contract.Reply[A]) bool {
	rule := x.plan.Rule
	if rule.Collapse != config.On || rule.SwitchedOff || x.plan.State.Unshared.Load() || x.setDeadline() != nil {
		return false
	}
	for {
		flight, lead := x.engine.answers.Join(x.flightKey(r.key))
		if lead {
			r.flight = flight
			return false
		}
		landing, err := x.await(flight)
		switch {
		case err != nil:
			*reply = failedWith[A](err)
		case landing.Again:
			continue
		case landing.Late:
			x.plan.State.Unshared.Store(true)
			return false
		case !x.share(r, landing.Entry, reply):
			return false
		}
		x.reportEnded(&reply.Result, x.now())
		return true
	}
}

// share gives a follower its leader's result, and reports false if it may not have it.
func (x *outbound[Q, A]) share(r *read[Q, A], entry *fallback.Entry, reply *contract.Reply[A]) bool {
	if entry == nil || !entry.Suits(x.call.Ctx) || entry.Version != r.version {
		return false
	}
	f, failed := entry.Answer.(failure)
	shared := contract.Reply[A]{Err: f.err, Result: f.result}
	if !failed {
		shared = r.keeper.Restore(x.request, contract.Kept{Copy: entry.Answer}, contract.Served{})
		if shared.Err != nil {
			return false
		}
	}
	if failed || shared.Result.Class > classify.ClientError {
		x.serving.mark(retriesSpent)
	}
	*reply = shared
	return true
}

func (x *outbound[Q, A]) await(flight *fallback.Flight) (fallback.Landing, error) {
	limit := cmp.Or(x.backstop(), x.due-x.began)
	ctx, cancel := context.WithDeadline(x.call.Ctx, x.engine.clock.Wall(x.began).Add(limit))
	defer cancel()
	landing := flight.Wait(ctx)
	x.followed = true
	return landing, ctx.Err()
}

// flightKey parts the priorities where the peer sees them, and may refuse one.
func (c *callState) flightKey(key fallback.Key) fallback.Key {
	if c.plan.Rule.Propagate == config.On {
		key[0] ^= byte(c.priority)
	}
	return key
}

// impatient reports whether the call's caller may be why it failed.
func (c *callState) impatient(result *classify.Result) bool {
	facts := classify.Facts{Result: *result, Bound: c.bound, Allowed: c.due - c.began, Took: c.now() - c.began}
	return facts.Impatient()
}

// landing is what the followers get of a call that had no good answer. They
// share the dependency's errors, but not the leader's own impatience.
func (x *outbound[Q, A]) landing(r *read[Q, A], reply *contract.Reply[A]) fallback.Landing {
	if x.impatient(&reply.Result) {
		return fallback.Landing{Again: true}
	}
	seen, found := r.witness.Testify()
	if reply.Err == nil || reply.Rejection != nil || found != nil {
		return fallback.Landing{}
	}
	return fallback.Landing{Entry: &fallback.Entry{Answer: failure{reply.Err, reply.Result}, Seen: seen, Version: r.version}}
}
