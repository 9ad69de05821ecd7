package limit

import "time"

// anchor turns durations into the Times that x/time/rate wants. Any instant
// would do; one with a monotonic reading makes its arithmetic cheapest.
var anchor = time.Now()

func (m *meter) takeBucket(c Claim) Verdict {
	at := anchor.Add(c.Now)
	var wait time.Duration
	if !m.bucket.AllowN(at, c.Cost) {
		// A call dearer than the bucket waits for a full one, and leaves a debt.
		burst := m.burst()
		wait = max(seconds((float64(min(c.Cost, burst))-m.bucket.TokensAt(at))/m.perSecond()), 0)
		if wait > c.Patience {
			return Verdict{Wait: wait - c.Patience}
		}
		for owed := c.Cost; owed > 0; owed -= burst {
			m.bucket.ReserveN(at, min(owed, burst))
		}
	}
	m.idleAt = max(m.idleAt, c.Now) + seconds(float64(c.Cost)/m.perSecond())
	return Verdict{OK: true, Wait: wait}
}
