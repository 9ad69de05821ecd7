package concurrency

import (
	"container/heap"
	"hash/maphash"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/stats"
)

const (
	// maxTenants bounds the tenants that are remembered with no call waiting. To
	// make room, the lightest of evictionSample is forgotten.
	maxTenants     = 1024
	evictionSample = 8
	maxName        = 128
	// useMemory is how long use and demand count, and fadeEvery how often they fade.
	useMemory = 2 * time.Second
	fadeEvery = 100 * time.Millisecond
	// credit is how many calls one that has been idle may send ahead of the busy.
	credit = 16

	// A queue is no longer growing if it has not passed its greatest length for
	// levelFor, or has stayed closer to it over levelCalls than chance arrivals
	// would, as it does when each caller waits for an answer before it calls again.
	levelCalls = 48
	levelFor   = time.Second
)

var seed = maphash.MakeSeed()

// A waiter is a call in a queue.
type waiter struct {
	Call
	route *Route
	gate  *gate
	lane  *lane
	since time.Duration

	inGate, inLane link

	verdict Verdict
	permit  Permit
	decided chan struct{}
	notify  func()
}

func (w *waiter) decide(v Verdict) {
	w.verdict = v
	if w.notify != nil {
		w.notify()
	} else {
		close(w.decided)
	}
}

type link struct{ prev, next *waiter }

// A line holds waiters in order of arrival, by one of their links.
type line struct{ oldest, newest *waiter }

func inGate(w *waiter) *link { return &w.inGate }
func inLane(w *waiter) *link { return &w.inLane }

func (l *line) append(w *waiter, in func(*waiter) *link) {
	*in(w) = link{prev: l.newest}
	if l.newest != nil {
		in(l.newest).next = w
	} else {
		l.oldest = w
	}
	l.newest = w
}

func (l *line) unlink(w *waiter, in func(*waiter) *link) {
	prev, next := in(w).prev, in(w).next
	if prev != nil {
		in(prev).next = next
	} else {
		l.oldest = next
	}
	if next != nil {
		in(next).prev = prev
	} else {
		l.newest = prev
	}
}

// A share is what a priority, a tenant or a lane has had, in seconds of service.
type share struct {
	// tag orders turns, as in start-time fair queueing: the least goes next.
	tag float64
	// used and wanted fade.
	used, wanted float64
}

func (s *share) fade(keep float64) { s.used, s.wanted = s.used*keep, s.wanted*keep }

// A class is the tenants of one priority.
type class struct {
	share
	heaviest float64
}

// A tenant is one tenant's calls of one priority.
type tenant struct {
	share
	name     string
	priority int
	lanes    []*lane
	// laneTag is the tag of the lane last served.
	laneTag, refused float64
	// since is when its latest call began to wait, and index its place in turns.
	since          time.Duration
	waiting, index int
}

// A lane is a tenant's calls to one route.
type lane struct {
	share
	line
	tenant *tenant
	route  *Route
	// cost is what a call is expected to take.
	cost float64
	// fresh counts the calls that have asked to wait since freshAt.
	fresh   float64
	freshAt time.Duration
}

// A queue serves by priority, then the tenant and route that have used least.
// Within those it serves the oldest, unless it is growing without end: the
// oldest are then lost in any order, and the newest are served without delay.
type queue struct {
	line
	len     int
	turns   turns
	tenants map[uint64]*tenant
	classes [Priorities]class
	trend   trend

	emptyAt, fadedAt time.Duration
}

// arrive counts a call's demand.
func (q *queue) arrive(r *Route, c Call) *lane {
	t := q.tenant(c)
	i := slices.IndexFunc(t.lanes, func(ln *lane) bool { return ln.route == r })
	if i < 0 {
		i, t.lanes = len(t.lanes), append(t.lanes, &lane{tenant: t, route: r})
	}
	ln, class := t.lanes[i], &q.classes[c.Priority]
	ln.cost = max(r.usual.mean, worthRefusing.Seconds())
	ln.wanted += ln.cost
	t.wanted += ln.cost
	class.wanted += ln.cost
	if t.waiting == 0 {
		t.tag = max(t.tag, class.tag-credit*ln.cost)
	}
	if ln.oldest == nil {
		ln.tag = max(ln.tag, t.laneTag-credit*ln.cost)
	}
	return ln
}

func (q *queue) tenant(c Call) *tenant {
	key := maphash.String(seed, c.Tenant) + uint64(c.Priority)
	if t := q.tenants[key]; t != nil {
		return t
	}
	if q.tenants == nil {
		q.tenants = map[uint64]*tenant{}
	}
	if len(q.tenants) >= maxTenants+len(q.turns.tenants) {
		q.evict()
	}
	t := &tenant{name: strings.Clone(c.Tenant[:min(len(c.Tenant), maxName)]), priority: c.Priority}
	q.tenants[key] = t
	return t
}

func (q *queue) evict() {
	var lightest uint64
	least, seen := math.Inf(1), 0
	for key, t := range q.tenants {
		if t.waiting > 0 {
			continue
		}
		if t.wanted < least {
			lightest, least = key, t.wanted
		}
		seen++
		if seen == evictionSample {
			break
		}
	}
	delete(q.tenants, lightest)
}

func (q *queue) push(w *waiter, ln *lane) {
	if q.len == 0 {
		q.trend = trend{}
	}
	q.len++
	w.lane = ln
	q.append(w, inGate)
	ln.append(w, inLane)
	t := ln.tenant
	t.waiting++
	if t.waiting == 1 {
		t.since = w.since
		heap.Push(&q.turns, t)
	}
}

func (q *queue) remove(w *waiter) {
	q.len--
	q.unlink(w, inGate)
	w.lane.unlink(w, inLane)
	t := w.lane.tenant
	t.waiting--
	if t.waiting == 0 {
		heap.Remove(&q.turns, t.index)
	}
}

func (q *queue) order(newestFirst bool) {
	if q.turns.newestFirst != newestFirst {
		q.turns.newestFirst = newestFirst
		heap.Init(&q.turns)
	}
}

func (q *queue) next() *waiter {
	var next *lane
	for _, ln := range q.turns.tenants[0].lanes {
		if ln.oldest != nil && (next == nil || ln.tag < next.tag) {
			next = ln
		}
	}
	if q.turns.newestFirst && !q.withinShare(next) {
		return next.newest
	}
	return next.oldest
}

// serve charges a lane for a call that starts.
func (q *queue) serve(ln *lane) {
	t := ln.tenant
	class := &q.classes[t.priority]
	// The second term lets time pass when every call is from a new tenant.
	class.tag = max(class.tag+ln.cost/float64(len(q.tenants)+1), t.tag)
	t.laneTag = max(t.laneTag, ln.tag)
	for _, s := range [...]*share{&ln.share, &t.share, &class.share} {
		s.used += ln.cost
	}
	class.heaviest = max(class.heaviest, t.used)
	q.advance(ln, ln.cost)
}

// charge corrects a call's expected cost, once it has ended.
func (q *queue) charge(ln *lane, extra float64) {
	for _, s := range [...]*share{&ln.share, &ln.tenant.share, &q.classes[ln.tenant.priority].share} {
		s.used, s.wanted = max(s.used+extra, 0), max(s.wanted+extra, 0)
	}
	q.advance(ln, extra)
}

func (q *queue) advance(ln *lane, cost float64) {
	ln.tag += cost
	ln.tenant.tag += cost
	if ln.tenant.waiting > 0 {
		heap.Fix(&q.turns, ln.tenant.index)
	}
}

// withinShare reports whether a lane asks for less than its turns will give it,
// so that its calls have only to wait for them.
func (q *queue) withinShare(ln *lane) bool {
	t, spare := ln.tenant, 0.0
	for priority, class := range q.classes {
		spare += class.used
		if priority >= t.priority {
			spare -= class.wanted
		}
	}
	margin := 2 * ln.cost
	return spare > margin || t.wanted+margin < q.classes[t.priority].heaviest ||
		slices.ContainsFunc(t.lanes, func(other *lane) bool { return ln.wanted+margin < other.used })
}

func (q *queue) fade(now time.Duration) {
	if now-q.fadedAt < fadeEvery {
		return
	}
	keep := stats.Decay(min(now-q.fadedAt, 2*fadeEvery), useMemory)
	q.fadedAt = now
	for i := range q.classes {
		q.classes[i].fade(keep)
		q.classes[i].heaviest *= keep
	}
	for key, t := range q.tenants {
		t.fade(keep)
		t.refused *= keep
		t.lanes = slices.DeleteFunc(t.lanes, func(ln *lane) bool {
			ln.fade(keep)
			return ln.oldest == nil && ln.wanted < ln.cost/credit
		})
		if len(t.lanes) == 0 || t.waiting == 0 && len(q.tenants) > maxTenants+len(q.turns.tenants) {
			delete(q.tenants, key)
		}
	}
}

// turns is a heap of the tenants that have calls waiting.
type turns struct {
	tenants     []*tenant
	newestFirst bool
}

func (h *turns) Len() int { return len(h.tenants) }

func (h *turns) Less(i, j int) bool {
	a, b := h.tenants[i], h.tenants[j]
	switch {
	case a.priority != b.priority:
		return a.priority > b.priority
	case a.used > 0 || b.used > 0:
		if a.used == 0 || b.used == 0 {
			return a.used == 0
		}
		return a.tag < b.tag
	}
	return a.since > b.since == h.newestFirst
}

func (h *turns) Swap(i, j int) {
	h.tenants[i], h.tenants[j] = h.tenants[j], h.tenants[i]
	h.tenants[i].index, h.tenants[j].index = i, j
}

func (h *turns) Push(x any) {
	t := x.(*tenant)
	t.index, h.tenants = len(h.tenants), append(h.tenants, t)
}

func (h *turns) Pop() any {
	last := len(h.tenants) - 1
	h.tenants[last], h.tenants = nil, h.tenants[:last]
	return nil
}

// A trend says whether a queue is growing, since it was last empty.
type trend struct {
	// lost counts the calls that left unserved, as if they still waited.
	lost int
	high int
	// These are counted from highAt.
	highAt      time.Duration
	served, low int
	levelled    bool
}

func (t *trend) arrived(present int, now time.Duration) {
	present += t.lost
	if present > t.high {
		*t = trend{lost: t.lost, high: present, low: present, highAt: now}
	}
	t.low = min(t.low, present)
}

func (t *trend) growing(present int, now time.Duration) bool {
	chance := math.Sqrt(float64(t.served))
	shrunk := float64(t.high-present-t.lost) > 2.5*chance+crowd
	level := t.served >= levelCalls && float64(t.high-t.low) <= chance
	t.levelled = t.levelled || shrunk || level || now-t.highAt > levelFor
	return !t.levelled
}
