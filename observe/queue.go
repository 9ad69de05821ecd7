package observe

// QueueStatus describes one queue of the policy.
type QueueStatus struct {
	Name string `json:"name"`
	// Error is why writes are not being queued. It is empty while they can be.
	Error string `json:"error,omitempty"`
}
