package ratelimit

import (
	"cmp"
	"encoding/binary"
	"hash/maphash"
	"slices"
	"time"

	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/engine/callkey"
	"github.com/spillway/spillway/internal/limit"
)

// Reservation is what a call took from one limit, in case it must be given back.
type Reservation struct {
	bound     *Bound
	allowance *allowance
	// key is the hash of a key in the shared table, or 0.
	key uint64
	// text is a cluster limit's key, and stored is set if the store granted it.
	text   string
	stored bool
	cost   int
	// left is what the store said of a limit that it granted.
	left limit.Left
}

// Demand is what a call asks of its limits.
type Demand struct {
	Now time.Duration
	// Patience is the longest that it can queue.
	Patience time.Duration
	// RuleCost is its price, unless the call or the program names another.
	RuleCost int
	// Shadowed says that shadow mode has reported the call already, so that limits
	// in shadow mode pass it over.
	Shadowed bool
}

// Decision is the limits' answer.
type Decision struct {
	// Wait is how long the call must queue. If it is Refused, Wait is the time
	// until it could pass, or zero if it never can, and Rate is the limit's.
	Refused bool
	Wait    time.Duration
	Rate    config.Rate
	// Shadowed says that a limit in shadow mode would have refused it for ShadowWait.
	Shadowed   bool
	ShadowWait time.Duration
}

// Reserve takes the call's cost from each limit, and appends what it took to held.
// A refusal takes nothing. Otherwise Commit or Refund must follow.
func (m *Meters) Reserve(call *callkey.Call, limits []Bound, demand Demand, held []Reservation) ([]Reservation, Decision) {
	var d Decision
	cost := m.cost(call, demand.RuleCost)
	for i := range limits {
		shadow := limits[i].limit.shadow
		if shadow && (demand.Shadowed || d.Shadowed) {
			continue
		}
		held = append(held, Reservation{})
		earlier, r := held[:len(held)-1], &held[len(held)-1]
		m.prepare(r, call, &limits[i], cost, demand)
		key := r.key // take forgets one that finds no room.
		verdict := m.take(r, call, demand)
		m.record(r.bound, key, call, !verdict.OK, demand.Now)
		switch {
		case !verdict.OK && shadow:
			d.Shadowed, d.ShadowWait = true, verdict.Wait
			held = m.RefundShadowed(earlier, demand.Now)
		case !verdict.OK:
			m.Refund(earlier, demand.Now)
			d.Refused, d.Wait, d.Rate = true, verdict.Wait, r.allowance.rate
			m.longestWait(&d, call, limits[i+1:], cost, demand)
			return nil, d
		case !shadow:
			d.Wait = max(d.Wait, verdict.Wait)
		}
	}
	return held, d
}

func (m *Meters) cost(call *callkey.Call, ruleCost int) int {
	cost := max(call.Cost, 0)
	if cost == 0 && m.settings.Cost != nil {
		cost = max(m.settings.Cost(call.Ctx, call.Call), 0)
	}
	return cmp.Or(cost, ruleCost, 1)
}

// prepare works out what a call would take from a limit, and under which key.
func (m *Meters) prepare(r *Reservation, call *callkey.Call, b *Bound, cost int, demand Demand) {
	l := b.limit
	r.bound, r.allowance, r.cost = b, l.base, cost
	if l.tiers != nil {
		r.allowance = cmp.Or(l.tier(call), l.base)
	}
	if l.own != nil && r.allowance == l.base {
		r.allowance = cmp.Or(l.own.of(call, demand), l.base)
	}
	if tier := r.allowance.tier; len(l.keys) > 0 || tier != "" {
		var buffer [128]byte
		key := call.Append(append(binary.AppendUvarint(buffer[:0], uint64(len(tier))), tier...), l.keys)
		r.key = max(maphash.Bytes(m.seed, key)^b.seed, 1)
		if l.cluster {
			r.text = string(key)
		}
	} else if b.transient {
		r.key = max(b.seed, 1)
	}
}

// tier returns the allowance that the limit lists for a call, or nil.
func (l *Limit) tier(call *callkey.Call) *allowance {
	const ipv6Network = 64
	if l.tierKey.Kind == config.PerIP {
		client := call.Client()
		if own := l.tiers[client.String()]; own != nil || !client.Is6() {
			return own
		}
		network, _ := client.Prefix(ipv6Network) // IPv6 always has one.
		return l.tiers[network.String()]
	}
	named := l.tiers[call.Value(l.tierKey)]
	if l.tierKey.Kind == config.PerMethod && call.Settings.Pattern != "" {
		return cmp.Or(l.tiers[call.Method+" "+call.Settings.Pattern], named)
	}
	return named
}

func (r *Reservation) claim(spec *limit.Spec, demand Demand) limit.Claim {
	return limit.Claim{Spec: spec, Now: demand.Now, Cost: r.cost, Patience: max(min(spec.MaxWait, demand.Patience), 0)}
}

func (m *Meters) take(r *Reservation, call *callkey.Call, demand Demand) limit.Verdict {
	spec := &r.allowance.spec
	if r.bound.limit.cluster {
		verdict, local := m.takeShared(call.Ctx, r, demand.Now)
		if local == nil {
			return verdict
		}
		spec = local
	}

	claim := r.claim(spec, demand)
	if r.key != 0 {
		if verdict, ok := m.keyed.Take(r.key, claim); ok {
			return verdict
		}
		r.key = 0
	}
	return r.bound.Meter.Take(claim)
}

// longestWait lengthens a refusal's wait to that of any local limit which the call
// did not reach, and which would refuse it for longer.
func (m *Meters) longestWait(d *Decision, call *callkey.Call, rest []Bound, cost int, demand Demand) {
	for i := range rest {
		if rest[i].limit.shadow || rest[i].limit.cluster || d.Wait == 0 {
			continue
		}
		var r Reservation
		m.prepare(&r, call, &rest[i], cost, Demand{Now: demand.Now})
		var wait time.Duration
		if claim := r.claim(&r.allowance.spec, demand); r.key != 0 {
			wait = m.keyed.Peek(r.key, claim)
		} else {
			wait = r.bound.Meter.Peek(claim)
		}
		if wait > d.Wait {
			d.Wait, d.Rate = wait, r.allowance.rate
		}
	}
}

// Refund gives back what Reserve took at the given time.
func (m *Meters) Refund(held []Reservation, at time.Duration) {
	for i := range held {
		switch r := &held[i]; {
		case r.stored:
			m.settings.Store.Refund(r.quota(m.settings.Clock.Wall(at)))
		case r.key != 0:
			m.keyed.Refund(r.key, r.cost, at)
		default:
			r.bound.Meter.Refund(r.cost, at)
		}
	}
}

// RefundShadowed does for limits in shadow mode what a refusal would have done,
// and returns the other reservations.
func (m *Meters) RefundShadowed(held []Reservation, at time.Duration) []Reservation {
	for i := range held {
		if held[i].bound.limit.shadow {
			m.Refund(held[i:i+1], at)
		}
	}
	return slices.DeleteFunc(held, func(r Reservation) bool { return r.bound.limit.shadow })
}

// Commit counts reservations as spent. It waits until nothing can be given back,
// since counts only grow.
func Commit(held []Reservation) {
	for i := range held {
		held[i].bound.Meter.spent.Add(uint64(held[i].cost))
	}
}
