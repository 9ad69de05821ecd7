package policy

import (
	"context"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/deadline"
	"github.com/spillway/spillway/internal/fallback"
)

// failure is a leader's error, as its followers get it.
type failure struct {
	err    error
	result classify.Result
}

// follow waits for an identical read in flight, and reports whether that
// settled the call. If not, the caller makes it, leading r.flight if that is set.
func (x *exchange[Q, A]) follow(understudy Understudy[Q, A], r *read, reply *Reply[A]) bool {
	if x.setDeadline() != nil {
		return false
	}
	for {
		flight, lead := x.engine.answers.Join(x.flightKey(r))
		if lead {
			r.flight = flight
			return false
		}
		landing, err := x.await(flight)
		switch e := landing.Entry; {
		case err != nil:
			*reply = Reply[A]{Err: err, Result: classify.Error(err)}
		case landing.Again:
			continue
		case landing.Late:
			x.unshared.Store(true)
			return false
		case e == nil || !e.Suits(x.ctx) || e.Version != r.version:
			return false
		default:
			if f, failed := e.Answer.(failure); failed {
				*reply = Reply[A]{Err: f.err, Result: f.result}
				x.spendRetries()
			} else if *reply = understudy.Restore(x.payload, Kept{Copy: e.Answer}, Served{}); reply.Err != nil {
				*reply = Reply[A]{}
				return false
			} else if reply.Result.Class > classify.ClientError {
				x.spendRetries()
			}
		}
		x.reportEnded(&reply.Result, x.engine.now())
		return true
	}
}

func (o *outbound) await(flight *fallback.Flight) (fallback.Landing, error) {
	limit := o.due - o.began
	if o.due == never && o.rule.Timeout != Off {
		limit = deadline.Default
	}
	ctx, cancel := context.WithDeadline(o.ctx, o.engine.wall(o.began).Add(limit))
	defer cancel()
	landing := flight.Wait(ctx)
	o.waited = true
	return landing, ctx.Err()
}

// flightKey parts the priorities where the peer sees them, and may refuse one.
func (o *outbound) flightKey(r *read) fallback.Key {
	key := r.key
	if o.rule.Propagate == On {
		key[0] ^= byte(o.priority)
	}
	return key
}

// impatient reports whether the call's caller may be why it failed.
func (o *outbound) impatient(result *classify.Result) bool {
	if result.Class == classify.Timeout && result.Retry { // attempt_timeout is the same for all
		return false
	}
	return result.Class == classify.Cancelled ||
		result.Class > classify.ClientError && !o.own &&
			(result.Class == classify.Timeout || o.due != never && outOfTime(result, o.engine.now()-o.began, o.due-o.began))
}

// landing is what the followers get of a call that had no good answer. They
// share the dependency's errors, but not the leader's own impatience.
func (x *exchange[Q, A]) landing(r *read, reply *Reply[A]) fallback.Landing {
	if x.impatient(&reply.Result) {
		return fallback.Landing{Again: true}
	}
	seen, found := r.witness.Testify()
	if reply.Err == nil || reply.Rejection != nil || found != nil {
		return fallback.Landing{}
	}
	return fallback.Landing{Entry: &fallback.Entry{Answer: failure{reply.Err, reply.Result}, Seen: seen, Version: r.version}}
}
