package observe

import "time"

// QueueStatus describes one queue of the policy.
type QueueStatus struct {
	Name string `json:"name"`
	// Error is why writes are not being queued. It is empty while they can be.
	Error string `json:"error,omitempty"`
}

// NotQueued is the last failed write of a route that could not be queued.
type NotQueued struct {
	At  time.Time `json:"at"`
	Why string    `json:"why"`
}
