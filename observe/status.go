package observe

import (
	"time"

	"github.com/spillway/spillway/config"
)

// Status is a snapshot of an engine. Its counts only grow, except that a route
// that was dropped as idle starts again from zero.
type Status struct {
	At       time.Time       `json:"at"`
	Service  string          `json:"service"`
	Policy   PolicyStatus    `json:"policy"`
	Switches map[string]bool `json:"switches"`
	ReadOnly bool            `json:"read_only"`
	// Overrides names those in force now.
	Overrides []string      `json:"overrides"`
	Shedder   ShedderStatus `json:"shedder"`
	// Store is nil without WithStore.
	Store *StoreStatus `json:"store,omitempty"`
	// Queues is empty without WithSpool.
	Queues []QueueStatus `json:"queues,omitempty"`
	Routes []RouteStatus `json:"routes"`
	// Replicas holds the targets whose calls are balanced, and their places to fail over to.
	Replicas []ReplicaGroup `json:"replicas,omitempty"`
	// Unmatched lists the rules that look mistyped.
	Unmatched []UnmatchedRule `json:"unmatched,omitempty"`
	// Trips holds the latest hundred, newest first.
	Trips []Trip `json:"trips"`
}

// PolicyStatus describes the policy in force.
type PolicyStatus struct {
	// Source is the Document's name, or "code" for one given to New or Apply.
	Source  string    `json:"source"`
	Version string    `json:"version"`
	Since   time.Time `json:"since"`
	// Error is why the latest policy offered was refused. A good one clears it.
	Error   string    `json:"error,omitempty"`
	ErrorAt time.Time `json:"error_at,omitzero"`
}

// ShedderStatus describes the adaptive shedder.
type ShedderStatus struct {
	// Level is the share of calls that it has lately refused, from 0 to 1.
	Level float64 `json:"level"`
	// Limit is the calls in flight that it allows, or 0 while it sets no bound.
	Limit int `json:"limit"`
	// Waiting is the calls in its queues.
	Waiting int `json:"waiting"`
	// Tenants are those that ask for most, while calls are being held back.
	Tenants []TenantStatus `json:"tenants,omitempty"`
}

// TenantStatus is one tenant's part in an overload, over the last few seconds.
type TenantStatus struct {
	// Name is as in KeyStatus.
	Name string `json:"name"`
	// Used and Wanted are its shares of time in service and of demand, from 0 to 1.
	Used    float64 `json:"used"`
	Wanted  float64 `json:"wanted"`
	Waiting int     `json:"waiting"`
	// Refused is its calls refused each second.
	Refused float64 `json:"refused_per_second"`
}

// ConcurrencyStatus describes a concurrency limit that is holding calls back.
// Routes that wait for one bottleneck share it.
type ConcurrencyStatus struct {
	// Limit is the calls in flight that it allows, or 0 while it is still rising.
	Limit   int `json:"limit"`
	Waiting int `json:"waiting"`
	// Refused is the share of calls that it has lately refused, from 0 to 1.
	Refused float64 `json:"refused"`
}

// StoreStatus describes the store of cluster limits.
type StoreStatus struct {
	// Error is why limits have fallen back. It is empty while the store works.
	Error     string `json:"error,omitempty"`
	Instances int    `json:"instances"`
}

// Route is the unit that has its own breaker, limiter and counts.
type Route struct {
	Service   string           `json:"service,omitempty"`
	Direction config.Direction `json:"direction"`
	Protocol  config.Protocol  `json:"protocol"`
	// Rule is "default" where none matched.
	Rule string `json:"rule"`
	// Target is the host or gRPC target of an outbound call.
	Target string `json:"target,omitempty"`
	// Method is the HTTP method, pkg.Service/Method, or the name given to Do.
	// It is "_OTHER" for unknown HTTP methods and once the table is full.
	Method string `json:"method"`
	// Pattern is the path pattern that an HTTP call matched, if any.
	Pattern string `json:"pattern,omitempty"`
}

// RouteStatus holds the counts and state of one route.
type RouteStatus struct {
	// ID stays the same when a reload renames the route's rule or service, and is
	// new when its counts start again.
	ID uint64 `json:"id"`
	Route
	// Calls, Rejects, Shadowed and Fallbacks omit zero counts.
	Calls     map[Outcome]uint64      `json:"calls"`
	Rejects   map[Reason]uint64       `json:"rejects,omitempty"`
	Shadowed  map[Reason]uint64       `json:"shadowed,omitempty"`
	Fallbacks map[FallbackKind]uint64 `json:"fallbacks,omitempty"`
	Retries   uint64                  `json:"retries"`
	Hedges    uint64                  `json:"hedges"`
	Faults    uint64                  `json:"faults"`
	InFlight  int                     `json:"in_flight"`
	// Waiting is the calls queued for a limit.
	Waiting int `json:"waiting"`
	// P50, P99 and P999 are the latency of recent attempts that were not refused.
	P50  time.Duration `json:"p50_ns"`
	P99  time.Duration `json:"p99_ns"`
	P999 time.Duration `json:"p999_ns"`
	// Breaker is empty for a route without one. Forced marks a pinned state.
	Breaker  BreakerState    `json:"breaker,omitempty"`
	Forced   bool            `json:"forced,omitempty"`
	Bulkhead *BulkheadStatus `json:"bulkhead,omitempty"`
	// Concurrency is nil while no calls are held back. Of a route's learned
	// endpoints, it is the one that refuses most.
	Concurrency *ConcurrencyStatus `json:"concurrency,omitempty"`
	Limits      []LimitStatus      `json:"limits,omitempty"`
	// NotQueued is zero unless a write has failed and could not be queued.
	NotQueued NotQueued `json:"not_queued,omitzero"`
}

// BulkheadStatus is a bulkhead's use. With per, it is that of the fullest key.
type BulkheadStatus struct {
	Pool  string `json:"pool,omitempty"`
	Max   int    `json:"max"`
	InUse int    `json:"in_use"`
}

// Trip is one opening of a breaker.
type Trip struct {
	Route
	BreakerChange
}
