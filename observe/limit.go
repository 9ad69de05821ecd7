package observe

import (
	"time"

	"github.com/spillway/spillway/config"
)

// LimitStatus is the use of a limit that applies to a route.
type LimitStatus struct {
	// Name is the same for routes that share the limit. Label is for people, as in
	// "50/s per ip".
	Name  string `json:"name"`
	Label string `json:"label"`
	// PerSecond is the rate in force, overrides included.
	PerSecond float64 `json:"per_second"`
	// Keyed says that each client has that rate, while Spent covers them all.
	Keyed  bool         `json:"keyed"`
	Scope  config.Scope `json:"scope"`
	Shadow bool         `json:"shadow,omitempty"`
	// Spent counts the tokens that this instance has taken.
	Spent uint64 `json:"spent"`
	// RefusedAt is about when it last refused a call, or would have in shadow mode.
	RefusedAt time.Time `json:"refused_at,omitzero"`
	// Room is nil for a cluster limit. If the limit is Keyed, it is that of the one
	// among Keys that has least.
	Room *Room `json:"room,omitempty"`
	// Keys holds those that have lately made most calls or, for an inbound limit
	// with no keys, the callers. Routes share it, so it must not be changed.
	Keys []KeyStatus `json:"keys,omitempty"`
}

// Room is how many tokens a limit could grant at once, now and when it is full.
type Room struct {
	Left int `json:"left"`
	Size int `json:"size"`
}

// KeyStatus is one key's part in a limit's recent calls.
type KeyStatus struct {
	// Name is an address, a caller's name or a value that the policy's show_keys
	// allows. Any other value is # and the start of its SHA-256.
	Name string `json:"name"`
	// Share is of all the calls, and Refused is of the key's own, from 0 to 1.
	Share   float64 `json:"share"`
	Refused float64 `json:"refused"`
}
