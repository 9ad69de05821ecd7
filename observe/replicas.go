package observe

import "time"

// ReplicaState is how a replica, or a whole place, is being used.
type ReplicaState string

// The states.
const (
	ReplicaServing ReplicaState = "serving"
	// ReplicaWarming is new or has returned, and its share of calls is growing.
	ReplicaWarming ReplicaState = "warming"
	// ReplicaSlow gets calls only when the others are crowded.
	ReplicaSlow ReplicaState = "slow"
	// ReplicaEjected gets only probes.
	ReplicaEjected ReplicaState = "ejected"
	// ReplicaDown has no gRPC connection, or fails its health check.
	ReplicaDown ReplicaState = "down"
)

// ReplicaStates lists every state.
var ReplicaStates = [...]ReplicaState{ReplicaServing, ReplicaWarming, ReplicaSlow, ReplicaEjected, ReplicaDown}

// ReplicaGroup is the replicas of one place, as one client sees them.
type ReplicaGroup struct {
	// Target is the host or gRPC target that the program calls. Place is the same,
	// or else a host that its calls fail over to.
	Target string `json:"target"`
	Place  string `json:"place"`
	// State is ejected or down while calls go to a later place.
	State    ReplicaState    `json:"state"`
	Replicas []ReplicaStatus `json:"replicas"`
}

// ReplicaStatus holds the counts and state of one replica.
type ReplicaStatus struct {
	Address  string       `json:"address"`
	State    ReplicaState `json:"state"`
	InFlight int          `json:"in_flight"`
	// Latency is its usual one, or 0 if that is not known.
	Latency time.Duration `json:"latency_ns"`
	// Calls counts the attempts that it answered or failed. Failures includes refusals.
	Calls     uint64 `json:"calls"`
	Failures  uint64 `json:"failures"`
	Ejections uint64 `json:"ejections"`
}

// ReplicaChange is the ejection or the return of a replica, or of a whole place.
type ReplicaChange struct {
	// Place is as in ReplicaGroup. Address is empty if the change is to all of it.
	Place, Address string
	Ejected        bool
}
