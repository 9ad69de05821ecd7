package route

import (
	"sync/atomic"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/concurrency"
	"github.com/spillway/spillway/internal/deadline"
	"github.com/spillway/spillway/internal/fallback"
	"github.com/spillway/spillway/internal/match/endpoint"
	"github.com/spillway/spillway/internal/retry"
	"github.com/spillway/spillway/observe"
)

// State is what is known of one route: one method on one target. It outlives any
// policy.
type State struct {
	id   uint64
	key  key
	plan atomic.Pointer[Plan]
	// swept is the count of calls at the last sweep.
	swept atomic.Uint64

	Safety classify.Safety
	Counts Counts
	// Endpoint is the route's own. Its Latency also counts the calls of those learned.
	Endpoint
	learned endpoint.Tree[Endpoint]
	// gates are the learned endpoints of an inbound route.
	gates endpoint.Tree[concurrency.Route]
	// Unshared is set while its answers cannot be shared, so that reads do not
	// wait for each other in vain.
	Unshared atomic.Bool
	// NotQueued is the last write that its queue did not take.
	NotQueued atomic.Pointer[observe.NotQueued]
	// Limited is the time until which a provider's rate limit may cover some of its calls.
	Limited deadline.Latest
	// NextWarning keeps warnings about this route from flooding the log.
	NextWarning atomic.Int64
}

// Target is the state of one dependency, across its methods.
type Target struct {
	Budget  retry.Budget
	Silence retry.Silence
	Limiter concurrency.Limiter
	// Gate is for the routes that are Pooled.
	Gate concurrency.Route
	// ReadBelow is learned only by an engine that can queue calls.
	ReadBelow fallback.ContextKeys
}

// Counts are what Status reports of a route.
type Counts struct {
	InFlight, Waiting atomic.Int64
	// Calls is indexed by classify.Class, and leaves out those that were refused.
	Calls [classify.Ignored + 1]atomic.Uint64
	// These are indexed as observe.Reasons and observe.FallbackKinds are.
	Rejects, Shadowed       [len(observe.Reasons)]atomic.Uint64
	Fallbacks               [len(observe.FallbackKinds)]atomic.Uint64
	Retries, Hedges, Faults atomic.Uint64
}

func (c *Counts) total() uint64 { return sum(c.Calls[:]) + sum(c.Rejects[:]) }

func sum(counters []atomic.Uint64) (total uint64) {
	for i := range counters {
		total += counters[i].Load()
	}
	return total
}
