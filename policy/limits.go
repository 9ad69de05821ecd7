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
	// name and number keep the limit's state across reloads, so they leave the
	// count out.
	number                     int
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

func (e *Engine) compileLimits(next *compiled, limits []Limit, owner string, scale float64, shadow bool) []rateLimit {
	// Sorting keeps a list that is reordered from swapping its limits' state.
	limits = slices.Clone(limits)
	slices.SortStableFunc(limits, func(a, b Limit) int { return cmp.Compare(a.Rate.Per, b.Rate.Per) })

	compiled := make([]rateLimit, len(limits))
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
				Generation: next.generation, Since: e.now(),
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
			c.name += ", cluster by " + l.Rate.Per.String()
		}
		if len(l.Tiers) > 0 {
			c.tierKey, c.tiers = compileKey(l.Tier), map[string]*allowance{}
			for value, tier := range l.Tiers {
				c.tiers[tierName(l.Tier, value)] = allow("="+value, tier.Rate, tier.Burst)
			}
		}
	}
	var before []rateLimit
	if last := e.current.Load(); last != nil {
		before = last.limitsOf[owner]
	}
	if number(compiled, before); len(compiled) > 0 {
		next.limitsOf[owner] = compiled
	}
	return compiled
}

// number tells apart the limits that have the same name. Each takes the number,
// and so the state, of one in the policy before: of the same period if it can.
// Cluster limits go by period and order, on which all instances agree.
func number(limits, before []rateLimit) {
	claim := func(l *rateLimit, n int) {
		if l.number == 0 && !slices.ContainsFunc(limits, func(o rateLimit) bool { return o.name == l.name && o.number == n }) {
			l.number = n
		}
	}
	for _, anyPeriod := range []bool{false, true} {
		for i := range limits {
			for _, old := range before {
				if l := &limits[i]; !l.cluster && old.name == l.name && (anyPeriod || old.rate.Per == l.rate.Per) {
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
			if l.number > 1 {
				l.name += fmt.Sprintf(" #%d", l.number)
			}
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
