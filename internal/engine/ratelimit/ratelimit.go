// Package ratelimit applies a policy's rate limits to calls. It names each limit,
// finds a call's key and tier, and reserves from the local meters of package limit
// or from the cluster's store.
package ratelimit

import (
	"context"
	"hash/maphash"
	"sync/atomic"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/backend"
	"github.com/spillway/spillway/internal/deadline"
	"github.com/spillway/spillway/internal/engine/shared"
	"github.com/spillway/spillway/internal/limit"
	"github.com/spillway/spillway/internal/stats"
)

// Settings are what the limits need of their engine.
type Settings struct {
	Clock *deadline.Clock
	// Cost is the program's price of a call. It may be nil.
	Cost   func(context.Context, contract.Call) int
	Quotas Quotas
	// Store may be nil. Stopped is closed once it has been stopped.
	Store   backend.Store
	Stopped <-chan struct{}
	// StoreChanged is told when cluster limits fall back, and with nil when they return.
	StoreChanged func(context.Context, error)
}

// Meters holds the state of all of an engine's limits, which outlives any policy.
type Meters struct {
	settings Settings
	seed     maphash.Seed
	named    shared.Registry[string, Meter]
	heaviest shared.Registry[string, stats.Heaviest]
	keyed    limit.Table
	// storeFailed is when the store last failed, or 0 while it works.
	storeFailed atomic.Int64
}

// New returns meters that have spent nothing.
func New(settings Settings) *Meters { return &Meters{settings: settings, seed: maphash.MakeSeed()} }

// Meter is the state behind one limit's name. A keyed limit keeps its keys in the
// shared table, and uses this for those that find no room there.
type Meter struct {
	limit.Limiter
	spent atomic.Uint64
	// refusedAt is about when it last refused, or 0.
	refusedAt atomic.Int64
}
