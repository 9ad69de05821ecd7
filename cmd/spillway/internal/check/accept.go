package check

import (
	"fmt"
	"slices"
	"strings"
)

// Accepted is a finding that its file accepts.
type Accepted struct {
	Finding
	Reason string `json:"reason"`
}

// acceptable holds the kinds of finding that a valid policy can have.
var acceptable = []Kind{Link, Timeout, Attempts, Amplification, Breaker, Limit, Unreachable, Priority, Expired, NoEffect}

// accept sets aside the findings that a service's file accepts.
func (c *checker) accept(s *service) {
	for i, a := range s.written.Accept {
		place := s.written.Locate(fmt.Sprintf("accept[%d].finding", i))
		if !slices.Contains(acceptable, Kind(a.Finding)) {
			c.find(Invalid, place, "%q is not a kind of finding that can be accepted; write one of %v", a.Finding, acceptable)
			continue
		}
		before := len(c.Accepted)
		c.Findings = slices.DeleteFunc(c.Findings, func(f Finding) bool {
			accepted := f.File == place.File && f.Kind == Kind(a.Finding) && (a.Rules == nil || s.writesIn(a.Rules, f.Key))
			if accepted {
				c.Accepted = append(c.Accepted, Accepted{f, a.Reason})
			}
			return accepted
		})
		if len(c.Accepted) == before {
			// It is no finding, as the one that it accepts may need a file that was not given.
			c.note(NoEffect, place, "these files have no such finding to accept; remove this, unless a check of other files has")
		}
	}
}

// writesIn reports whether a key lies within one of the named rules.
func (s *service) writesIn(names []string, key string) bool {
	return slices.ContainsFunc(slices.Concat(s.inbound, s.outbound), func(r *rule) bool {
		return slices.Contains(names, r.Name) && strings.HasPrefix(key+".", r.key+".")
	})
}
