package model_test

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway/policy"
)

// report says how a rule was broken.
type report func(format string, args ...any)

// rules must hold in every run, with Spillway and without.
var rules = []struct {
	name  string
	check func(*run, report)
}{
	{"a call that is not idempotent arrives at most once", eachCall(arrivesOnce)},
	{"what arrives is the bytes that were sent", arrivesIntact},
	{"a write is made as its own user", eachCall(keepsItsUser)},
	{"a write that succeeded was applied", eachCall(successWasApplied)},
	{"a write that was refused was not applied", eachCall(refusalWasNotApplied)},
	{"a write that was queued is delivered", eachCall(queuedIsDelivered)},
	{"no write undoes one that was acknowledged after it", eachCall(writesKeepOrder)},
	{"a body is whole or an error", eachCall(bodyIsWhole)},
	{"no answer crosses users or questions", eachCall(answerIsOwn)},
	{"an answer that must not be shared is not", eachCall(privateIsNotShared)},
	{"a read sees the writes that had finished", eachCall(readSeesWrites)},
	{"permits return exactly once", permitsReturn},
	{"a bulkhead holds", bulkheadHolds},
	{"a refused call spends nothing", quotaIsExact},
	{"a context's deadline never changes", eachCall(deadlineStands)},
	{"a deadline is shorter downstream", eachCall(deadlineShrinks)},
	{"a call ends by its deadline", eachCall(endsInTime)},
	{"a healthy dependency never trips a breaker", healthyNeverTrips},
	{"a healthy dependency answers every call", eachCall(healthyAnswers)},
	{"shadow mode refuses nothing", shadowRefusesNothing},
	{"no call is lost to another's trouble", eachCall(bystanderIsServed)},
	{"a failure costs at most a quarter more calls", lossIsBounded},
	{"a flood costs no goodput", floodCostsNoGoodput},
	{"a retry or a hedge goes to another replica", eachCall(retryGoesElsewhere)},
	{"calls stay in a first place that is well", callsStayHome},
	{"no call is left in flight to a replica", replicasAreLetGo},
	{"a bad replica or place is routed around, and opens no breaker", faultIsRoutedAround},
}

func eachCall(check func(*run, *call, report)) func(*run, report) {
	return func(r *run, report report) {
		for _, c := range r.calls {
			check(r, c, report)
		}
	}
}

func (c *call) fallback() string {
	if errors.Is(c.err, policy.ErrQueued) {
		return string(policy.FallbackQueued)
	}
	return c.header.Get(headerFallback)
}

func (c *call) queued() bool { return c.fallback() == string(policy.FallbackQueued) }

// answered says that the caller was given, as a success, an answer that the dependency once made.
func (c *call) answered() bool {
	return c.err == nil && c.status/100 == 2 && (c.fallback() == "" || c.fallback() == string(policy.FallbackStale))
}

// succeeded is answered, with no fallback.
func (c *call) succeeded() bool { return c.answered() && c.fallback() == "" }

// decided says that the caller heard the dependency's verdict, be it yes or no.
func (c *call) decided() bool {
	return c.succeeded() || c.status == http.StatusNotFound || c.status == http.StatusPreconditionFailed
}

// firstWrite returns the call's place among the writes that were applied, or 0.
func (c *call) firstWrite() (place int) {
	for _, a := range c.arrivals {
		if a.write != 0 && (place == 0 || a.write < place) {
			place = a.write
		}
	}
	return place
}

func arrivesOnce(_ *run, c *call, report report) {
	if c.op == add && len(c.arrivals) > 1 {
		report("%v arrived %d times", c.request, len(c.arrivals))
	}
}

func arrivesIntact(r *run, report report) {
	for _, a := range r.store.arrivals {
		if a.garbled {
			report("at %v, %v arrived with other bytes", a.at, a.request)
		}
	}
}

func keepsItsUser(_ *run, c *call, report report) {
	for _, a := range c.arrivals {
		if a.user != c.user && !a.garbled {
			report("%v arrived as %s", c.request, a.user)
		}
	}
}

func successWasApplied(_ *run, c *call, report report) {
	if !c.op.reads() && c.succeeded() && c.firstWrite() == 0 {
		report("%v was told %d", c.request, c.status)
	}
}

func refusalWasNotApplied(_ *run, c *call, report report) {
	if (c.status/100 == 4 || errors.Is(c.err, policy.ErrRejected)) && !c.queued() && c.firstWrite() != 0 {
		report("%v was applied, and was told %s", c.request, c.outcome())
	}
}

func queuedIsDelivered(r *run, c *call, report report) {
	quotaMayBeSpent := r.hops[len(r.hops)-1].quota > 0
	if c.queued() && !quotaMayBeSpent && !slices.ContainsFunc(c.arrivals, func(a *arrival) bool { return a.verdict != 0 }) {
		report("%v was never worked on", c.request)
	}
}

// writesKeepOrder goes by when an attempt arrives. No client can keep a dependency from
// finishing late an attempt that it already holds.
func writesKeepOrder(r *run, later *call, report report) {
	ordered := func(c *call) bool { return !c.op.reads() && c.op != add && (c.succeeded() || c.queued()) }
	if !ordered(later) || later.firstWrite() == 0 {
		return
	}
	// A reload that turns the queue off also gives up its order.
	if r.hops[0].ever(func(v version) bool { return !strings.Contains(v.outbound["fallback"], queueing) }) && r.spool.used {
		return
	}
	// Shadow mode sends a write that can neither go behind nor be refused.
	if slices.ContainsFunc(r.nodes[0].status.Routes, func(s policy.RouteStatus) bool { return s.Shadowed[policy.OutOfOrder] > 0 }) {
		return
	}
	last := later.arrivals[len(later.arrivals)-1]
	for _, earlier := range r.calls {
		if !ordered(earlier) || earlier.key != later.key || earlier.returnedNth > later.beganNth {
			continue
		}
		for _, a := range earlier.arrivals {
			if a.write != 0 && a.at > last.at {
				report("%v was acknowledged before %v began, and applied after it", earlier.request, later.request)
			}
		}
	}
}

func bodyIsWhole(r *run, c *call, report report) {
	if !c.answered() {
		return
	}
	_, whole := decodeAnswer(c.body)
	if !whole {
		report("%v got %d bytes that begin %.30q, and no error", c.request, len(c.body), c.body)
	}
	if whole && r.style.trailer && r.kind.protocol != inProcess && c.trailer != trailerValue {
		report("%v lost its trailer", c.request)
	}
}

// answer returns the whole answer that the call got, if it got one.
func (c *call) answer() (answer, bool) {
	a, whole := decodeAnswer(c.body)
	return a, whole && c.answered()
}

func answerIsOwn(_ *run, c *call, report report) {
	a, ok := c.answer()
	if ok && (a.user != c.user || a.op != c.op || a.key != c.key || !c.op.reads() && a.to != c.id) {
		report("%v got the answer to #%d, %s %s by %s", c.request, a.to, a.op, a.key, a.user)
	}
}

func privateIsNotShared(r *run, c *call, report report) {
	private := r.style.setsCookie || slices.Contains([]string{"private", "no-store", "no-cache"}, r.style.cacheControl)
	a, ok := c.answer()
	if ok && private && r.kind.protocol == overHTTP && a.to != c.id {
		report("%v got the answer to #%d", c.request, a.to)
	}
}

func readSeesWrites(r *run, read *call, report report) {
	a, ok := read.answer()
	if !ok || !read.succeeded() {
		return
	}
	for _, write := range r.calls {
		if write.succeeded() && write.returnedNth < read.beganNth && write.firstWrite() > a.writes {
			report("%v missed %v", read.request, write.request)
		}
	}
}

func permitsReturn(r *run, report report) {
	for _, n := range r.nodes {
		for _, route := range n.status.Routes {
			if route.InFlight != 0 || route.Waiting != 0 || route.Bulkhead != nil && route.Bulkhead.InUse != 0 {
				report("the %s's %v is left with %d in flight, %d waiting and the bulkhead %+v", n.name, route.Route, route.InFlight, route.Waiting, route.Bulkhead)
			}
		}
	}
	client := r.nodes[0]
	if r.protected && client.made.Load() != client.ended.Load() {
		report("%d calls were made, and the engine ended %d", client.made.Load(), client.ended.Load())
	}
}

func bulkheadHolds(r *run, report report) {
	store := r.hops[len(r.hops)-1]
	if !r.protected || r.shadow || len(store.versions) != 1 || r.spool.used {
		return
	}
	places := slices.Index(bulkheadValues, store.versions[0].inbound["bulkhead"]) + 1
	if places > 0 && r.store.busiest > places {
		report("%d handlers ran at once", r.store.busiest)
	}
}

func quotaIsExact(r *run, report report) {
	quota := r.hops[len(r.hops)-1].quota
	if r.protected && quota > 0 && r.store.entered != quota {
		report("a quota of %d admitted %d calls, and %d more when it was used up afterwards", quota, r.store.entered-r.quotaLeft, r.quotaLeft)
	}
}

func deadlineStands(_ *run, c *call, report report) {
	for _, a := range c.arrivals {
		if !a.deadline.Equal(a.lastDeadline) || a.overran {
			report("%v had the deadline %v, then %v%s", c.request, a.deadline, a.lastDeadline, when(a.overran, ", and outlived it"))
		}
	}
}

func deadlineShrinks(r *run, c *call, report report) {
	// Over HTTP only Spillway carries a deadline, and a hop without it may hold a call back unseen.
	carried := r.kind.protocol != overHTTP || !slices.ContainsFunc(r.nodes, func(n *node) bool { return n.engine == nil })
	if c.timeout == 0 || !r.protected || !carried {
		return
	}
	// net/http sends a request again by itself if it loses the connection, with the timeout that it first had.
	if r.kind.protocol == overHTTP && slices.ContainsFunc(r.troubles, trouble.breaksConnections) {
		return
	}
	for _, a := range c.arrivals {
		if !a.replay && (a.deadline.IsZero() || !a.deadline.Before(c.deadline)) {
			report("%v had until %v, and the dependency until %v", c.request, c.deadline.Sub(r.began), a.deadline.Sub(r.began))
		}
	}
}

// uploadTime bounds what a slowReader takes over the largest body. net/http waits for a Read to return.
const uploadTime = 25 * ms

func endsInTime(_ *run, c *call, report report) {
	for _, limit := range []time.Duration{c.timeout, c.cancelAfter, patience} {
		if limit > 0 && c.returned-c.began > limit+uploadTime {
			report("%v took %v", c.step, c.returned-c.began)
		}
	}
}

func healthyNeverTrips(r *run, report report) {
	caller, store := r.nodes[len(r.nodes)-2], r.nodes[len(r.nodes)-1]
	slowed := store.ever(func(v version) bool {
		return strings.Contains(v.inbound["limits"], "max_wait") || v.inbound["message_rate"] != ""
	})
	if r.troubles != nil || slowed || caller.ever(func(v version) bool { return v.outbound["fault"] != "" }) {
		return
	}
	for _, trip := range caller.status.Trips {
		report("the %s's breaker for %v opened by %s", caller.name, trip.Route, trip.Cause)
	}
}

// ample is a timeout that a healthy call is far from needing.
const ample = 400 * ms

func healthyAnswers(r *run, c *call, report report) {
	if r.troubles != nil || r.protected && slices.ContainsFunc(r.hops, (*hop).strict) {
		return
	}
	patient := func(c *call) bool { return (c.timeout == 0 || c.timeout >= ample) && c.cancelAfter == 0 && !c.abandons }
	// An impatient caller's write may be queued, and one that cannot go behind it must not overtake it.
	if rejection, ok := errors.AsType[*policy.Rejection](c.err); ok && rejection.Reason == policy.OutOfOrder && r.spool.used {
		return
	}
	if patient(c) && !c.decided() && !c.queued() {
		report("%v got %s", c.step, c.outcome())
	}
}

func shadowRefusesNothing(r *run, report report) {
	if !r.shadow {
		return
	}
	for _, n := range r.nodes {
		for _, route := range n.status.Routes {
			for reason, count := range route.Rejects {
				if reason != policy.DeadlineTooShort {
					report("the %s refused %d calls as %s", n.name, count, reason)
				}
			}
		}
	}
	for _, c := range r.calls {
		rejection, ok := errors.AsType[*policy.Rejection](c.err)
		if ok && rejection.Reason != policy.DeadlineTooShort {
			report("%v got %v", c.request, c.err)
		}
	}
}
