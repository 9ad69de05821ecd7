package ratelimit

import (
	"time"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/internal/limit"
)

// Headroom describes the limit that has least left, of those that an admitted call
// took from and that have `headers`. It returns nil if there is none.
func (m *Meters) Headroom(held []Reservation, rule string, now time.Duration) (least *contract.Headroom) {
	for i := range held {
		r := &held[i]
		if !r.bound.limit.headers || r.bound.limit.shadow || r.cost == 0 {
			continue
		}
		left := m.left(r, now)
		if least == nil || left.Tokens < least.Remaining {
			least = &contract.Headroom{Rule: rule, Rate: r.allowance.rate, Remaining: left.Tokens, Refill: left.Refill}
		}
	}
	return least
}

func (m *Meters) left(r *Reservation, now time.Duration) limit.Left {
	switch {
	case r.stored:
		return r.left
	case r.key != 0:
		return m.keyed.Left(r.key, now)
	}
	return r.bound.Meter.Left(now)
}
