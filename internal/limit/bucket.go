package limit

import (
	"math"
	"time"

	"golang.org/x/time/rate"
)

// anchor turns durations into the Times that x/time/rate wants. Any instant
// would do; one with a monotonic reading makes its arithmetic cheapest.
var anchor = time.Now()

func (m *meter) takeBucket(c Claim) Verdict {
	at := anchor.Add(c.Now)
	var wait time.Duration
	if !m.bucket.AllowN(at, c.Cost) {
		wait = m.bucketWait(c, m.burst())
		if wait > c.Patience {
			if m.scale < 1 { // By then, a bucket that is warming up will ask for more.
				wait = m.bucketWait(c, m.spec.Burst)
			}
			return Verdict{Wait: wait - c.Patience}
		}
		for owed, burst := c.Cost, m.burst(); owed > 0; owed -= burst {
			m.bucket.ReserveN(at, min(owed, burst))
		}
	}
	m.idleAt = max(m.idleAt, c.Now) + seconds(float64(c.Cost)/m.perSecond())
	return Verdict{OK: true, Wait: wait}
}

// bucketWait has a call dearer than the bucket wait for a full one. It then leaves a debt.
func (m *meter) bucketWait(c Claim, burst int) time.Duration {
	lacking := float64(min(c.Cost, burst)) - m.bucket.TokensAt(anchor.Add(c.Now))
	return max(seconds(lacking/m.perSecond()), 0)
}

// warmBucket follows a step of a warm-up, which has been making room since the
// last call.
func (m *meter) warmBucket(now time.Duration) {
	m.bucket.SetBurstAt(anchor.Add(m.last), m.burst())
	m.bucket.SetLimitAt(anchor.Add(now), rate.Limit(m.perSecond()))
}

// reloadBucket keeps what has been spent, but only up to the new burst: a deep cut
// would otherwise refuse every call until the old burst had been paid for at the
// new rate.
func (m *meter) reloadBucket(now time.Duration) {
	at, burst := anchor.Add(now), m.burst()
	tokens := m.bucket.TokensAt(at)
	left := max(tokens+float64(burst-m.bucket.Burst()), min(tokens, 0))
	m.bucket.SetLimitAt(at, rate.Limit(m.perSecond()))
	m.bucket.SetBurstAt(at, burst)
	m.bucket.ReserveN(at, int(math.Round(m.bucket.TokensAt(at)-left)))
	m.idleAt = now + seconds((float64(burst)-left)/m.perSecond())
}
