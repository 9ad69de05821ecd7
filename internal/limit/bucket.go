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
		if wait = m.bucketWait(c); wait > c.Patience {
			if m.scale < 1 { // By then, a bucket that is warming up will ask for more.
				wait = seconds((float64(min(c.Cost, m.spec.Burst)) - m.bucket.TokensAt(at)) / m.perSecond())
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
func (m *meter) bucketWait(c Claim) time.Duration {
	lacking := float64(min(c.Cost, m.burst())) - m.bucket.TokensAt(anchor.Add(c.Now))
	return max(seconds(lacking/m.perSecond()), 0)
}

// resizeBucket follows a new rate and burst. A reload keeps what has been spent,
// but only up to the new burst: a deep cut would otherwise refuse every call
// until the old burst had been paid for at the new rate.
func (m *meter) resizeBucket(now time.Duration, reloaded bool) {
	at, burst := anchor.Add(now), m.burst()
	if !reloaded { // A warm-up has been making room since the last call.
		m.bucket.SetBurstAt(anchor.Add(m.last), burst)
	}
	tokens := m.bucket.TokensAt(at)
	left := max(tokens+float64(burst-m.bucket.Burst()), min(tokens, 0))
	m.bucket.SetLimitAt(at, rate.Limit(m.perSecond()))
	m.bucket.SetBurstAt(at, burst)
	if reloaded && m.spec.Algorithm == Bucket {
		m.bucket.ReserveN(at, int(math.Round(m.bucket.TokensAt(at)-left)))
		m.idleAt = now + seconds((float64(burst)-left)/m.perSecond())
	}
}
