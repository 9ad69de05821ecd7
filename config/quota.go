package config

import (
	"fmt"
	"math"
	"slices"
	"time"
)

// The bounds of a rate that a program gives.
const (
	shortestQuotaPeriod = time.Millisecond
	longestQuotaPeriod  = 366 * 24 * time.Hour
)

// QuotaKey returns the key whose value Quota looks up: the first of Per that is not
// PerMethod or PerRule. It is "" if there is none.
func (l *Limit) QuotaKey() Key {
	i := slices.IndexFunc(l.Per, func(k Key) bool { return k != PerMethod && k != PerRule })
	if i < 0 {
		return ""
	}
	return l.Per[i]
}

// Filled returns a tier with the burst that it has under l.
func (l *Limit) Filled(t Tier) Tier {
	if l.Algorithm == SlidingWindow || l.Algorithm == FixedWindow {
		t.Burst = 0
	}
	return Tier{t.Rate, l.burstOf(t)}
}

// Validate checks a tier that a program has looked up.
func (t Tier) Validate() error {
	switch {
	case !(t.Rate.Count > 0 && t.Rate.Count <= math.MaxInt32):
		return fmt.Errorf("its rate's count is %v, and must be above 0 and at most %d", t.Rate.Count, math.MaxInt32)
	case t.Rate.Per < shortestQuotaPeriod || t.Rate.Per > longestQuotaPeriod:
		return fmt.Errorf("its rate's period is %v, and must be from 1ms to a year", t.Rate.Per)
	case t.Burst < 0 || t.Burst > math.MaxInt32:
		return fmt.Errorf("its burst is %d, and must be from 0 to %d", t.Burst, math.MaxInt32)
	}
	return nil
}

func (v *ruleValidator) quota(key string, l Limit) {
	switch {
	case l.Quota == "":
	case l.QuotaKey() == "":
		v.refuse(key, "needs a key to look up; give the limit one, as in `per: header:X-Tenant`")
	case v.env.HasQuota == nil || !v.env.HasQuota(l.Quota):
		v.refuse(key, "the program has no such quota; give the engine policy.WithQuota(%q, fn)", l.Quota)
	}
}
