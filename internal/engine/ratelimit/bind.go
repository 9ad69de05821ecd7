package ratelimit

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/stats"
	"github.com/spillway/spillway/observe"
)

// Bound is a Limit as one route sees it.
type Bound struct {
	limit *Limit
	name  string
	seed  uint64
	// Meter stays alive for as long as anyone holds it.
	Meter *Meter
	// heaviest is nil if there is nothing to tell its calls apart by.
	heaviest *stats.Heaviest
	// transient is set if the Meter is not the route's own, so that what it spends
	// is kept in the table of keys.
	transient bool
}

// Bind puts a route's limits in the order that calls meet them: the narrowest
// first, so that an abusive key is refused before it touches a shared budget, and
// those that may need the network last.
func (m *Meters) Bind(route *observe.Route, own, sectionWide []Limit) []Bound {
	var bound []Bound
	for i := range own {
		bound = append(bound, m.bind(route, &own[i], false))
	}
	for i := range sectionWide {
		bound = append(bound, m.bind(route, &sectionWide[i], sectionWide[i].perRule))
	}
	slices.SortStableFunc(bound, func(a, b Bound) int { return cmp.Compare(a.limit.width(), b.limit.width()) })
	return bound
}

// BindTransient is Bind for a route that nobody holds beyond one call. It is counted
// in common, the same limits as bound to a route that lasts.
func (m *Meters) BindTransient(route *observe.Route, own, sectionWide []Limit, common []Bound) []Bound {
	bound := m.Bind(route, own, sectionWide)
	for i := range bound {
		bound[i].Meter, bound[i].heaviest, bound[i].transient = common[i].Meter, common[i].heaviest, bound[i].limit.perMethod
	}
	return bound
}

func (m *Meters) bind(route *observe.Route, l *Limit, nameRule bool) Bound {
	name := l.name
	if l.number > 1 {
		name += fmt.Sprintf(" #%d", l.number)
	}
	if nameRule {
		name += " [" + route.Rule + "]"
	}
	if l.perMethod {
		name += " [" + strings.Join(strings.Fields(route.Method+" "+route.Target+" "+route.Pattern), " ") + "]"
	}
	b := Bound{limit: l, name: name, seed: maphash.String(m.seed, name), Meter: m.named.Get(name)}
	if len(l.keys) > 0 || route.Direction == config.Inbound {
		// Names that were kept must go when the policy stops showing them.
		b.heaviest = m.heaviest.Get(fmt.Sprint(name, l.shown))
	}
	if l.cluster {
		b.name = route.Service + " " + name
	}
	return b
}

func (l *Limit) width() (width int) {
	const local, keyed, perMethod = 4, 2, 1
	if l.cluster {
		width += local
	}
	if len(l.keys) == 0 {
		width += keyed
	}
	if !l.perMethod {
		width += perMethod
	}
	return width
}

// Owed reports whether the route alone has spent from the limit, and must be
// remembered for that.
func (b Bound) Owed(now time.Duration) bool { return b.limit.perMethod && !b.Meter.Idle(now) }
