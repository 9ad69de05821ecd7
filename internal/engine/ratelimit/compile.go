package ratelimit

import (
	"cmp"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/engine/callkey"
	"github.com/spillway/spillway/internal/limit"
)

// Limit is a config.Limit in the form that calls read.
type Limit struct {
	// name and number keep the limit's state across reloads, so they leave the
	// count out.
	number                                       int
	name                                         string
	perMethod, perRule, cluster, shadow, headers bool
	// keys are the parts of Per that differ from call to call.
	keys []callkey.Key
	// shown are those of keys whose values Status may show.
	shown   []callkey.Key
	tierKey callkey.Key
	tiers   map[string]*allowance
	// own is set if the program has rates for the keys that no tier lists.
	own *ownRates
	// label is what Status calls it.
	label string
	// base is the allowance of a call that has no tier.
	base *allowance
	// onFailure is what a cluster limit does while the store is away.
	onFailure config.Cluster
}

// allowance is the rate of a limit, or of one of its tiers.
type allowance struct {
	tier      string
	algorithm config.Algorithm
	rate      config.Rate
	spec      limit.Spec
	// share is this instance's part of a cluster limit, for when the store is away.
	share atomic.Pointer[share]
}

// Owner describes the rule or section that a list of limits belongs to.
type Owner struct {
	Name string
	// Scale is what the overrides in force multiply its limits by.
	Scale   float64
	Shadow  bool
	Cluster config.Cluster
	// Shown are the keys whose values Status may show.
	Shown []callkey.Key
	// Generation counts the policies before this one, and Before holds the owner's
	// limits in the last.
	Generation uint64
	Before     []Limit
}

var algorithms = map[config.Algorithm]limit.Algorithm{
	config.TokenBucket: limit.Bucket, config.LeakyBucket: limit.Bucket,
	config.SlidingWindow: limit.SlidingWindow, config.FixedWindow: limit.FixedWindow,
}

// Compile puts resolved limits in the form that calls read.
func (m *Meters) Compile(limits []config.Limit, owner Owner) []Limit {
	// Sorting keeps a list that is reordered from swapping its limits' state.
	limits = slices.Clone(limits)
	slices.SortStableFunc(limits, func(a, b config.Limit) int { return cmp.Compare(a.Rate.Per, b.Rate.Per) })

	compiled := make([]Limit, len(limits))
	for i := range limits {
		compiled[i] = m.compile(&limits[i], &owner)
	}
	number(compiled, owner.Before)
	return compiled
}

func (m *Meters) compile(l *config.Limit, owner *Owner) Limit {
	c := Limit{
		name: owner.Name, cluster: l.Scope == config.ClusterWide, shadow: owner.Shadow, onFailure: owner.Cluster,
		base: m.allow(l, owner, "", config.Tier{Rate: l.Rate, Burst: l.Burst}),
		own:  m.ownRates(*l, *owner), headers: l.Headers == config.On,
	}
	for _, key := range slices.Sorted(slices.Values(l.Per)) {
		c.name += " per " + string(key)
		switch key {
		case config.PerMethod:
			c.perMethod = true
		case config.PerRule:
			c.perRule = true
		default:
			c.keys = append(c.keys, callkey.Compile(key))
		}
	}
	c.label = labelOf(l, c.base.rate)
	c.shown = slices.DeleteFunc(slices.Clone(c.keys), func(k callkey.Key) bool { return !slices.Contains(owner.Shown, k) })
	if len(l.Per) == 0 {
		c.name += " all calls"
	}
	if c.cluster {
		c.name += ", cluster by " + l.Rate.Per.String()
	}
	if len(l.Tiers) > 0 {
		c.tierKey, c.tiers = callkey.Compile(l.Tier), map[string]*allowance{}
		for value, tier := range l.Tiers {
			c.tiers[value] = m.allow(l, owner, "="+value, tier)
		}
	}
	return c
}

func (m *Meters) allow(l *config.Limit, owner *Owner, name string, tier config.Tier) *allowance {
	// An override that shrinks the burst must not shut out a call that fitted.
	rate, burst, overdraft := tier.Rate, tier.Burst, tier.Burst
	if l.Algorithm == config.LeakyBucket {
		overdraft = max(burst, int(math.Ceil(rate.Count)))
	} else {
		burst = max(int(math.Round(float64(burst)*owner.Scale)), 1)
	}
	rate.Count *= owner.Scale
	clock := m.settings.Clock
	return &allowance{tier: name, algorithm: l.Algorithm, rate: rate, spec: limit.Spec{
		Algorithm: algorithms[l.Algorithm], PerSecond: rate.PerSecond(), Burst: burst, Overdraft: overdraft,
		MaxWait: l.MaxWait, WarmUp: l.WarmUp, Phase: time.Duration(clock.Origin().UnixNano()),
		Generation: owner.Generation, Since: clock.Now(),
	}}
}

// number tells apart the limits that have the same name. Each takes the number,
// and so the state, of one in the policy before: of the same period if it can.
// Cluster limits go by period and order, on which all instances agree.
func number(limits, before []Limit) {
	claim := func(l *Limit, n int) {
		if l.number == 0 && !slices.ContainsFunc(limits, func(o Limit) bool { return o.name == l.name && o.number == n }) {
			l.number = n
		}
	}
	for _, anyPeriod := range []bool{false, true} {
		for i := range limits {
			for _, old := range before {
				if l := &limits[i]; !l.cluster && old.name == l.name && (anyPeriod || old.base.rate.Per == l.base.rate.Per) {
					claim(l, old.number)
				}
			}
		}
	}
	for i := range limits {
		for n := 1; limits[i].number == 0; n++ {
			claim(&limits[i], n)
		}
	}
}
