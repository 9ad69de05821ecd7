package balance

import "slices"

// Settings are what a rule says of where its calls go.
type Settings struct {
	Rule string
	// DNS says that the replicas are the host's addresses, and Replicas lists them.
	DNS      bool
	Replicas []string
	// Failover lists the other places, in order.
	Failover []string
}

// Equal reports whether s and t say the same.
func (s *Settings) Equal(t *Settings) bool {
	return s.DNS == t.DNS && slices.Equal(s.Replicas, t.Replicas) && slices.Equal(s.Failover, t.Failover)
}

// Plan is where one call may go, and where it has been.
type Plan struct {
	*Settings
	Trail Trail
}

// Named reports whether the rule names replicas or other places.
func (s *Settings) Named() bool { return s.DNS || len(s.Replicas) > 0 || len(s.Failover) > 0 }
