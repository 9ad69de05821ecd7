package outbound

import (
	"hash/maphash"
	"time"

	"github.com/spillway/spillway/backend"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/engine/pipeline"
	"github.com/spillway/spillway/internal/engine/queueing"
	"github.com/spillway/spillway/internal/engine/replicas"
	"github.com/spillway/spillway/internal/fallback"
	"github.com/spillway/spillway/internal/retry/holdback"
	"github.com/spillway/spillway/observe"
)

// Env is what outbound calls need of their engine.
type Env struct {
	pipeline.Env
	// Queues is nil unless the spool keeps order.
	Queues   *queueing.Watcher
	Replicas replicas.List

	spool      backend.Spool
	classifier func(observe.Route, classify.Result, error) classify.Result
	seed       maphash.Seed
	holds      holdback.Table
	answers    *fallback.Cache
	flights    *fallback.Flights
}

// Init readies e. The spool and the classifier may be nil.
func (e *Env) Init(spool backend.Spool, classifier func(observe.Route, classify.Result, error) classify.Result, staleBytes int) {
	e.spool, e.classifier, e.seed = spool, classifier, maphash.MakeSeed()
	e.answers, e.flights = fallback.NewCache(staleBytes), fallback.NewFlights()
}

// callState is the part of a call that is the same whatever its transport.
type callState struct {
	pipeline.State
	engine *Env
	// due is the deadline, or deadline.Never, and bound says whose it is.
	due      time.Duration
	bound    classify.Bound
	priority config.Priority
	// serving is the scope of the call that this one is made for, or nil.
	serving *pipeline.Scope
}
