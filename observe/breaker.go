package observe

import "time"

// BreakerState is the state of one breaker.
type BreakerState string

// The states, in the order that a recovery passes through them.
const (
	StateOpen     BreakerState = "open"
	StateHalfOpen BreakerState = "half_open"
	StateRamping  BreakerState = "ramping"
	StateClosed   BreakerState = "closed"
)

// BreakerChange is one change of a breaker's state.
type BreakerChange struct {
	At   time.Time    `json:"at"`
	From BreakerState `json:"from"`
	To   BreakerState `json:"to"`

	// The rest describe a trip.

	// Cause is the policy key whose condition was met, such as failure_ratio,
	// or "probe_failed".
	Cause       string        `json:"cause,omitempty"`
	Calls       int           `json:"calls"`
	Failures    int           `json:"failures"`
	Slow        int           `json:"slow"`
	Consecutive int           `json:"consecutive"`
	OpenFor     time.Duration `json:"open_for_ns"`
}
