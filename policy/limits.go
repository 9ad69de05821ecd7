package policy

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"math"
	"net/textproto"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/internal/limit"
)

// rateLimit is a Limit in the form that calls read.
type rateLimit struct {
	// name keeps the limit's state across reloads, so it leaves the rate out.
	name                       string
	perMethod, cluster, shadow bool
	// keys are the parts of Per that differ from call to call.
	keys    []callKey
	tierKey callKey
	tiers   map[string]*allowance
	*allowance
}

// allowance is the rate of a limit, or of one of its tiers.
type allowance struct {
	tier      string
	algorithm Algorithm
	rate      Rate
	spec      limit.Spec
	// share is this instance's part of a cluster limit, for when the store is away.
	share atomic.Pointer[share]
}

// limiter is the state behind one name. A keyed limit keeps its meters in the
// engine's table, and uses this one for keys that find no room there.
type limiter struct {
	limit.Limiter
	spent atomic.Uint64
}

// boundLimit is a rateLimit as one route sees it.
type boundLimit struct {
	*rateLimit
	name  string
	seed  uint64
	state *limiter
}

var algorithms = map[Algorithm]limit.Algorithm{
	TokenBucket: limit.Bucket, LeakyBucket: limit.Bucket,
	SlidingWindow: limit.SlidingWindow, FixedWindow: limit.FixedWindow,
}

func (e *Engine) compileLimits(limits []Limit, owner string, scale float64, shadow bool) []rateLimit {
	// Limits with the same keys are told apart by their place, shortest period
	// first, so that reordering the list does not swap their state.
	limits = slices.Clone(limits)
	slices.SortStableFunc(limits, func(a, b Limit) int { return cmp.Compare(a.Rate.Per, b.Rate.Per) })

	compiled := make([]rateLimit, len(limits))
	seen := map[string]int{}
	for i, l := range limits {
		allow := func(tier string, rate Rate, burst int) *allowance {
			rate.Count *= scale
			// An override that shrinks the burst must not shut out a call that fitted.
			overdraft := burst
			if l.Algorithm == LeakyBucket {
				overdraft = max(burst, int(math.Ceil(rate.Count/scale)))
			} else {
				burst = max(int(math.Round(float64(burst)*scale)), 1)
			}
			return &allowance{tier: tier, algorithm: l.Algorithm, rate: rate, spec: limit.Spec{
				Algorithm: algorithms[l.Algorithm], PerSecond: rate.PerSecond(), Burst: burst, Overdraft: overdraft,
				MaxWait: l.MaxWait, WarmUp: l.WarmUp, Phase: time.Duration(e.origin.UnixNano()),
			}}
		}
		c := &compiled[i]
		*c = rateLimit{name: owner, cluster: l.Scope == ClusterWide, shadow: shadow, allowance: allow("", l.Rate, l.Burst)}
		for _, key := range slices.Sorted(slices.Values(l.Per)) {
			c.name += " per " + string(key)
			c.perMethod = c.perMethod || key == PerMethod
			if key != PerMethod && key != PerRule {
				c.keys = append(c.keys, compileKey(key))
			}
		}
		if len(l.Per) == 0 {
			c.name += " all calls"
		}
		if c.cluster {
			c.name += ", cluster"
		}
		if seen[c.name]++; seen[c.name] > 1 {
			c.name += fmt.Sprintf(" #%d", seen[c.name])
		}
		if len(l.Tiers) > 0 {
			c.tierKey, c.tiers = compileKey(l.Tier), map[string]*allowance{}
			for value, tier := range l.Tiers {
				c.tiers[value] = allow("="+value, tier.Rate, tier.Burst)
			}
		}
	}
	return compiled
}

func compileKey(key Key) callKey {
	kind, name, _ := strings.Cut(string(key), ":")
	if kind == "header" {
		name = textproto.CanonicalMIMEHeaderKey(name)
	}
	return callKey{kind, name}
}

// bindLimits puts a route's limits in the order that calls meet them: the
// narrowest first, so that an abusive key is refused before it touches a shared
// budget, and those that may need the network last.
func (e *Engine) bindLimits(info *Route, own, sectionWide []rateLimit) []boundLimit {
	var bound []boundLimit
	for list, limits := range [][]rateLimit{own, sectionWide} {
		for i := range limits {
			l := boundLimit{rateLimit: &limits[i], name: limits[i].name}
			if list == 1 && strings.Contains(l.name, " per "+string(PerRule)) {
				l.name += " [" + info.Rule + "]"
			}
			if l.perMethod {
				l.name += " [" + strings.Join(strings.Fields(info.Method+" "+info.Target+" "+info.Pattern), " ") + "]"
			}
			l.seed, l.state = maphash.String(e.seed, l.name), e.limiters.Get(l.name)
			if l.cluster {
				l.name = info.Service + " " + l.name
			}
			bound = append(bound, l)
		}
	}
	slices.SortStableFunc(bound, func(a, b boundLimit) int { return cmp.Compare(a.width(), b.width()) })
	return bound
}

func (l *rateLimit) width() (width int) {
	if l.cluster {
		width += 4
	}
	if len(l.keys) == 0 {
		width += 2
	}
	if !l.perMethod {
		width++
	}
	return width
}
