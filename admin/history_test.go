package admin

import (
	"testing"

	"github.com/spillway/spillway/policy"
)

// An engine gets into these states only with a full table, or after days.
func TestCountsThatRestartWrapOrShareAName(t *testing.T) {
	for name, c := range map[string]struct {
		before, after []uint64
		want          uint32
	}{
		"restart": {[]uint64{500}, []uint64{7}, 7},
		"wrap":    {[]uint64{1<<32 - 3}, []uint64{1<<32 + 4}, 7},
		"shared":  {[]uint64{500, 20}, []uint64{25, 502}, 7},
	} {
		counts := c.before
		h := newHistory(func() (s policy.Status) {
			for _, n := range counts {
				s.Routes = append(s.Routes, policy.RouteStatus{Calls: map[policy.Outcome]uint64{policy.OutcomeSuccess: n}})
			}
			return merged(s)
		})
		counts = c.after
		h.add()
		if points := h.frames[0].points; len(points) != 1 || points[0].counts.calls() != c.want {
			t.Errorf("%s: got %v, want %d calls", name, points, c.want)
		}
	}
}
