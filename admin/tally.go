package admin

import (
	"cmp"
	"slices"

	"github.com/spillway/spillway/observe"
	"github.com/spillway/spillway/policy"
)

// The places in a tally. The reasons follow, in their order.
const (
	okCalls = iota
	clientErrors
	errorCalls
	otherCalls
	rejectedCalls
	shadowRejects
	fallbacks
	retries
	faults
	// ignoredCalls are those of otherCalls that were not cancelled.
	ignoredCalls
	firstReason
)

var tallyNames = [firstReason]string{"ok", "client_errors", "errors", "other", "rejected", "shadowed", "fallbacks", "retries", "faults", "ignored"}

// tally holds a route's counts in little room. They wrap, which does no harm
// to the differences that are taken of them.
type tally [firstReason + len(observe.Reasons)]uint32

func tallyName(place int) string {
	if place < firstReason {
		return tallyNames[place]
	}
	return string(observe.Reasons[place-firstReason])
}

func tallyOf(r *policy.RouteStatus) (t tally) {
	for outcome, n := range r.Calls {
		t[placeOf(outcome)] += uint32(n)
	}
	for i, reason := range observe.Reasons {
		t[firstReason+i] = uint32(r.Rejects[reason])
	}
	for _, n := range r.Shadowed {
		t[shadowRejects] += uint32(n)
	}
	for _, n := range r.Fallbacks {
		t[fallbacks] += uint32(n)
	}
	t[retries], t[faults] = uint32(r.Retries), uint32(r.Faults)
	t[ignoredCalls] = uint32(r.Calls[policy.OutcomeIgnored])
	return t
}

func placeOf(outcome policy.Outcome) int {
	switch outcome {
	case policy.OutcomeSuccess:
		return okCalls
	case policy.OutcomeClientError:
		return clientErrors
	case policy.OutcomeFailure, policy.OutcomeTimeout:
		return errorCalls
	case policy.OutcomeRejected:
		return rejectedCalls
	}
	return otherCalls
}

func (t *tally) add(other *tally) {
	for i, n := range other {
		t[i] += n
	}
}

func (t tally) minus(earlier *tally) tally {
	for i, n := range earlier {
		t[i] -= n
	}
	return t
}

// sent counts the calls that were not refused.
func (t *tally) sent() uint32 { return t[okCalls] + t[clientErrors] + t[errorCalls] + t[otherCalls] }

func (t *tally) calls() uint32 { return t.sent() + t[rejectedCalls] }

// harmed counts the calls that failed or were refused.
func (t *tally) harmed() uint32 { return t[errorCalls] + t[rejectedCalls] }

func (t *tally) refused(reason policy.Reason) uint32 {
	return t[firstReason+slices.Index(observe.Reasons[:], reason)]
}

// reasons lists why calls were refused, the commonest first.
func (t *tally) reasons() (found []policy.Reason) {
	for i, reason := range observe.Reasons {
		if t[firstReason+i] > 0 {
			found = append(found, reason)
		}
	}
	slices.SortStableFunc(found, func(a, b policy.Reason) int { return cmp.Compare(t.refused(b), t.refused(a)) })
	return found
}

// rates gives the counts that are not zero, per second, by name.
func (t *tally) rates(seconds float64) map[string]float32 {
	rates := map[string]float32{}
	for place, n := range t {
		if n > 0 {
			rates[tallyName(place)] = rounded(float64(n) / seconds)
		}
	}
	return rates
}
