package limit

import (
	"math"
	"slices"
	"time"
)

// A sliding window merges the calls of each 1/grain of its length, and holds
// them until the last one has left. So it never admits more than its count,
// and falls short of its rate by at most 1/grain.
const (
	fineGrain   = 100
	coarseGrain = 4
)

// window is a log of what was admitted, oldest first.
type window struct {
	marks []mark
	used  int
}

type mark struct {
	expires time.Duration
	cost    int
}

func (m *meter) length() time.Duration {
	return max(time.Duration(math.Round(float64(m.spec.Burst)/m.spec.PerSecond*float64(time.Second))), fineGrain)
}

func (m *meter) takeWindow(c Claim, grain time.Duration) Verdict {
	gone := 0
	for ; gone < len(m.marks) && m.marks[gone].expires <= c.Now; gone++ {
		m.used -= m.marks[gone].cost
	}
	m.marks = slices.Delete(m.marks, 0, gone)

	if wait := m.windowWait(c); wait > 0 {
		return Verdict{Wait: wait}
	}

	length := m.length()
	expires := m.expiry(c.Now, length)
	if n := len(m.marks); n > 0 && m.marks[n-1].expires/(length/grain) >= expires/(length/grain) {
		m.marks[n-1] = mark{max(expires, m.marks[n-1].expires), m.marks[n-1].cost + c.Cost}
	} else {
		m.marks = append(m.marks, mark{expires, c.Cost})
	}
	m.used += c.Cost
	m.idleAt = max(m.idleAt, expires)
	return Verdict{OK: true}
}

// windowWait returns the time until enough calls have left the window.
func (m *meter) windowWait(c Claim) (wait time.Duration) {
	excess := m.used + c.Cost - max(m.burst(), c.Cost)
	for i := 0; excess > 0 && i < len(m.marks); i++ {
		excess, wait = excess-m.marks[i].cost, m.marks[i].expires-c.Now
	}
	return max(wait, 0)
}

// expiry is when a call admitted at the given time stops counting.
func (m *meter) expiry(at, length time.Duration) time.Duration {
	if m.spec.Algorithm == FixedWindow {
		return at + length - (at+m.spec.Phase)%length
	}
	return at + length
}

func (m *meter) refundWindow(cost int, at time.Duration) {
	expires := m.expiry(at, m.length())
	if expires <= m.last {
		return
	}
	for i := range m.marks {
		if mark := &m.marks[i]; mark.expires >= expires {
			back := min(cost, mark.cost)
			mark.cost, m.used, cost = mark.cost-back, m.used-back, cost-back
		}
	}
}
