package admin

import (
	"testing"

	"github.com/spillway/spillway/policy"
)

// An engine gets into these states only with a full table, or after days.
func TestCountsThatRestartWrapOrShareAName(t *testing.T) {
	type callsByID = map[uint64]uint64
	for name, c := range map[string]struct{ before, after callsByID }{
		"restart": {callsByID{1: 500}, callsByID{2: 7}},
		"wrap":    {callsByID{1: 1<<32 - 3}, callsByID{1: 1<<32 + 4}},
		"shared":  {callsByID{1: 500, 2: 20}, callsByID{1: 502, 2: 25}},
	} {
		counts := c.before
		h := newHistory(func() (s policy.Status) {
			for id, n := range counts {
				s.Routes = append(s.Routes, policy.RouteStatus{ID: id, Calls: map[policy.Outcome]uint64{policy.OutcomeSuccess: n}})
			}
			return s
		})
		counts = c.after
		h.add()
		var all tally
		for _, p := range h.frames[0].points {
			all.add(&p.counts)
		}
		if all.calls() != 7 {
			t.Errorf("%s: got %d calls, want 7", name, all.calls())
		}
	}
}
