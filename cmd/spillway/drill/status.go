package drill

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/spillway/spillway/policy"
)

// reading is what a status page said of a dependency's rule at one moment.
type reading struct {
	at time.Time
	// breaker is the worst state among the rule's methods.
	breaker policy.BreakerState
	// sent counts the attempts begun, and hurt the calls that met a fault.
	sent, hurt int64
}

func (r reading) closed() bool { return r.breaker == policy.StateClosed }

// worstFirst orders the breaker's states.
var worstFirst = []policy.BreakerState{policy.StateOpen, policy.StateHalfOpen, policy.StateRamping, policy.StateClosed}

// readStatus asks the page that admin.Handler serves about dep's rule.
func readStatus(ctx context.Context, client *http.Client, dep Dependency) (reading, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, dep.Status, nil)
	if err != nil {
		return reading{}, err
	}
	req.URL.RawQuery = url.Values{"format": {"json"}, "policy": {"no"}, "q": {dep.Rule}}.Encode()
	resp, err := client.Do(req)
	if err != nil {
		return reading{}, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return reading{}, fmt.Errorf("it answered %s", resp.Status)
	}
	var page struct {
		Format int
		Groups []struct{ Methods []policy.RouteStatus }
	}
	if err := json.NewDecoder(resp.Body).Decode(&page); err != nil || page.Format != 1 {
		return reading{}, errors.New("its answer is not that of admin.Handler")
	}
	r := reading{at: time.Now(), breaker: policy.StateClosed}
	for _, group := range page.Groups {
		for _, route := range group.Methods {
			if route.Direction == policy.Outbound && route.Rule == dep.Rule {
				r.add(route)
			}
		}
	}
	return r, nil
}

func (r *reading) add(route policy.RouteStatus) {
	for outcome, calls := range route.Calls {
		if outcome != policy.OutcomeRejected {
			r.sent += int64(calls)
		}
	}
	r.sent += int64(route.InFlight) + int64(route.Retries+route.Hedges)
	r.hurt += int64(route.Calls[policy.OutcomeFailure] + route.Calls[policy.OutcomeTimeout] + route.Faults + route.Retries)
	if rank := slices.Index(worstFirst, route.Breaker); rank >= 0 && rank < slices.Index(worstFirst, r.breaker) {
		r.breaker = route.Breaker
	}
}

// readings are in order of time.
type readings []reading

func (rs readings) between(from, to time.Time) readings {
	return slices.DeleteFunc(slices.Clone(rs), func(r reading) bool { return r.at.Before(from) || r.at.After(to) })
}

// rate returns the attempts a second from the first reading to the last.
func (rs readings) rate() float64 {
	if len(rs) < 2 {
		return 0
	}
	first, last := rs[0], rs[len(rs)-1]
	return float64(last.sent-first.sent) / last.at.Sub(first.at).Seconds()
}

// peak returns the highest rate over a second, or over all if that is shorter.
func (rs readings) peak() float64 {
	peak := rs.rate()
	for i, first := range rs {
		if n := slices.IndexFunc(rs[i:], func(r reading) bool { return r.at.Sub(first.at) >= time.Second }); n >= 0 {
			peak = max(peak, rs[i:i+n+1].rate())
		}
	}
	return peak
}
