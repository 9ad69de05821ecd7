package outbound

import (
	"cmp"
	"context"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/engine/pipeline"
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
	rule := x.Plan.Rule
	if rule.Collapse != config.On || rule.SwitchedOff || x.Plan.State.Unshared.Load() || x.setDeadline() != nil {
		return false
	}
	for {
		flight, lead := x.engine.flights.Join(x.flightKey(r.key), x.Now())
		if lead {
			r.flight = flight
			now := x.Now()
			x.followed = flight.Start(x.Call.Ctx, now, x.due-now) || x.followed
			return false
		}
		result, err := x.await(flight)
		switch {
		case err != nil:
			*reply = failedWith[A](err)
		case result.Again:
			continue
		case result.Late:
			x.Plan.State.Unshared.Store(true)
			return false
		case !x.share(r, result.Entry, reply):
			return false
		}
		x.ReportEnded(&reply.Result, x.Now())
		return true
	}
}

// share gives a follower its leader's result, and reports false if it may not have it.
func (x *outbound[Q, A]) share(r *read[Q, A], entry *fallback.Entry, reply *contract.Reply[A]) bool {
	if entry == nil || !entry.Suits(x.Call.Ctx) || entry.Version != r.version {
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
		x.serving.Mark(pipeline.RetriesSpent)
	}
	*reply = shared
	return true
}

func (x *outbound[Q, A]) await(flight *fallback.Flight) (fallback.SharedResult, error) {
	limit := cmp.Or(x.backstop(), x.due-x.Began)
	ctx, cancel := context.WithDeadline(x.Call.Ctx, x.engine.Clock.Wall(x.Began).Add(limit))
	defer cancel()
	result := flight.Wait(ctx)
	x.followed = true
	return result, ctx.Err()
}

// wrote keeps later reads from joining those in flight, if the call may have changed
// something. It comes before the caller hears any part of the answer.
func (c *callState) wrote() {
	if !c.Plan.Reads() {
		c.engine.flights.Wrote()
	}
}

// flightKey parts the priorities where the peer sees them, and may refuse one.
func (c *callState) flightKey(key fallback.Key) fallback.Key {
	if c.Plan.Rule.Propagate == config.On {
		key[0] ^= byte(c.priority)
	}
	return key
}

// impatient reports whether the call's caller may be why it failed.
func (c *callState) impatient(result *classify.Result) bool {
	facts := classify.Facts{Result: *result, Bound: c.bound, Allowed: c.due - c.Began, Took: c.Now() - c.Began}
	return facts.Impatient()
}

// sharedFailure is what the followers get of a call that had no good answer. They
// share the dependency's errors, but not the leader's own impatience.
func (x *outbound[Q, A]) sharedFailure(r *read[Q, A], reply *contract.Reply[A]) fallback.SharedResult {
	if x.impatient(&reply.Result) {
		return fallback.SharedResult{Again: true}
	}
	lookups, personal := r.recorder.Recorded()
	if reply.Err == nil || reply.Rejection != nil || personal != nil {
		return fallback.SharedResult{}
	}
	return fallback.SharedResult{Entry: &fallback.Entry{Answer: failure{reply.Err, reply.Result}, Lookups: lookups, Version: r.version}}
}
