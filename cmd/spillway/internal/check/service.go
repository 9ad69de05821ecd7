package check

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/match"
	"github.com/spillway/spillway/internal/yamlfile/keys"
	"github.com/spillway/spillway/policy"
)

// service makes the checks that concern one rule or one file at a time.
func (c *checker) service(s *service, now time.Time) {
	for _, r := range s.outbound {
		if !r.exempt() {
			c.attempts(r)
			c.breaker(r)
			c.callerLimit(r)
			c.hedge(r)
			c.safety(r)
			c.order(r)
			c.replicas(r)
		}
		f := r.own.Fault
		if f != nil && !f.Off && !f.Until.IsZero() && !f.Until.After(now) {
			c.find(Expired, s.written.Locate(r.key+".fault.until"), "the fault ended at %s; remove it", f.Until.Format(time.RFC3339))
		}
	}
	for _, r := range s.inbound {
		c.callerKeys(r)
	}
	limited := map[string]bool{}
	for _, r := range slices.Concat(s.inbound, s.outbound) {
		limited[r.Name] = limited[r.Name] || len(r.Limits) > 0
		c.exemption(r)
	}
	for i, o := range s.written.Overrides {
		key := fmt.Sprintf("overrides[%d]", i)
		if !o.Until.After(now) {
			c.find(Expired, s.written.Locate(key+".until"), "the override ended at %s; remove it", o.Until.Format(time.RFC3339))
		}
		for j, name := range o.Rules {
			if !limited[name] {
				c.find(NoEffect, s.written.Locate(fmt.Sprintf("%s.rules[%d]", key, j)), "the rule %q has no limits to scale; give it one, or leave it out", name)
			}
		}
	}
	c.uncalled(s)
	c.fleetSize(s)
}

func (c *checker) hedge(r *rule) {
	if r.Hedge != nil && r.allows() > 0 && r.Hedge.After.Fixed >= r.allows() {
		place := r.place("hedge.after", func(w *policy.Rule) bool { return w.Hedge != nil && w.Hedge.After.Fixed != 0 })
		c.find(NoEffect, place, "no copy is ever sent for %v: the call times out at %v; hedge sooner", r, r.allows())
	}
}

func (c *checker) callerKeys(r *rule) {
	for _, l := range r.limits() {
		if len(r.service.written.Trust.Peers) == 0 && (l.Tier == policy.PerCaller || slices.Contains(l.Per, policy.PerCaller)) {
			c.find(NoEffect, r.service.written.Locate(l.key), "no caller's name is believed, so callers are told apart by address; list their networks under trust.peers")
		}
	}
}

// exemption finds settings on calls that no policy governs.
func (c *checker) exemption(r *rule) {
	for i, pattern := range r.GRPC {
		if match.Exempt(strings.TrimPrefix(pattern, "/")) && !r.exempt() {
			c.find(Unreachable, r.service.written.Locate(fmt.Sprintf("%s.grpc[%d]", r.key, i)), "nothing can reach this: gRPC health and reflection calls are always exempt; remove it")
		}
	}
	if !r.exempt() || r.isDefaults() {
		return
	}
	own := reflect.ValueOf(*r.own)
	for _, k := range keys.Of(own.Type()) {
		describes := slices.Contains([]string{"name", "http", "grpc", "func", "service", "calls", "exempt"}, k.Name)
		if !describes && !own.Field(k.Index).IsZero() {
			c.find(NoEffect, r.service.written.Locate(r.key+"."+k.Name), "has no effect, as the rule is exempt; remove one or the other")
		}
	}
}

// uncalled finds outbound rules that every inbound rule's `calls` leaves out.
func (c *checker) uncalled(s *service) {
	called, listed := map[*rule]bool{}, false
	for _, r := range s.inbound {
		listed = listed || r.Calls != nil
		for _, next := range r.next {
			called[next] = true
		}
	}
	for _, r := range s.outbound {
		if listed && !called[s.anyCall] && !called[r] && !r.isDefaults() {
			c.find(Unreachable, r.start(), "nothing can reach %v: no inbound rule has it in `calls`; add it to one, or to inbound.defaults.calls if background work uses it", r)
		}
	}
}
