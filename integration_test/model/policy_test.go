package model_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// setting is a key of a rule, and the values that a draw may give it.
type setting struct {
	key    string
	chance float64
	values []string
	// harmless says that it gives no leave to fail a call to a healthy dependency.
	harmless bool
}

var (
	limitValues = []string{
		"[{rate: 3/s}]",
		"[{rate: 20/s, burst: 2, per: 'header:X-User'}]",
		"[{rate: 50/s, algorithm: leaky_bucket, max_wait: 200ms}]",
		"[{rate: 4/s, algorithm: sliding_window}, {rate: 100/s, burst: 1, max_wait: 30ms}]",
		"[{rate: 3/s, algorithm: fixed_window, per: rule}]",
	}
	bulkheadValues = []string{"{max: 1}", "{max: 2}"}
	timeoutValues  = []string{"60ms", "300ms", "2s"}
)

const (
	// staticAnswer and queueing stand for values that depend on the kind of call.
	staticAnswer = "STATIC"
	queueing     = "queue: {keep: [X-User]}"
	faultEnd     = ", until: 2001-01-01T00:00:00Z}" // A bubble's clock begins in 2000.
)

var outboundSettings = []setting{
	{key: "timeout", chance: 0.25, values: timeoutValues},
	{key: "attempt_timeout", chance: 0.25, values: []string{"25ms", "50ms"}},
	{key: "retry", chance: 0.35, harmless: true, values: []string{
		"off", "{attempts: 5, budget: off}", "{backoff: off}", "{unsent: true}", "{attempts: 2, backoff: 2ms}",
	}},
	{key: "hedge", chance: 0.2, harmless: true, values: []string{"{after: 2ms}", "{after: 15ms}", "{after: p95}"}},
	{key: "collapse", chance: 0.35, harmless: true, values: []string{"on"}},
	{key: "fallback", chance: 0.5, harmless: true, values: []string{
		"{stale: 1m}", "{stale: 1m}", "{" + staticAnswer + "}", "{stale: 1m, " + staticAnswer + "}",
		"{" + queueing + "}", "{" + queueing + "}", "{stale: 1m, " + queueing + "}",
	}},
	{key: "breaker", chance: 0.3, harmless: true, values: []string{
		"off", "{consecutive_failures: 1, open_for: 30ms}", "{consecutive_failures: 2, open_for: 200ms, probes: 1, ramp_up: off}",
		"{min_calls: 3, failure_ratio: 30%, window: 1s}",
	}},
	{key: "limits", chance: 0.15, values: limitValues},
	{key: "bulkhead", chance: 0.2, values: bulkheadValues},
	{key: "switch", chance: 0.04, values: []string{"feature"}},
	{key: "propagate", chance: 0.1, harmless: true, values: []string{"on"}},
	{key: "fault", chance: 0.08, values: []string{
		"{drop: on, ratio: 40%" + faultEnd, "{delay: 40ms, ratio: 50%" + faultEnd,
	}},
}

var inboundSettings = []setting{
	{key: "timeout", chance: 0.3, values: timeoutValues},
	{key: "limits", chance: 0.2, values: limitValues},
	{key: "bulkhead", chance: 0.25, values: bulkheadValues},
	{key: "switch", chance: 0.04, values: []string{"feature"}},
	{key: "message_rate", chance: 0.05, values: []string{"100/s"}},
	{key: "fallback", chance: 0.05, harmless: true, values: []string{"{" + staticAnswer + "}"}},
}

// hop is one service on the way of a call.
type hop struct {
	name string
	// versions holds its first policy and its reloads. It is empty if the service never has Spillway.
	versions []version
	// quota, if above 0, is how many calls it admits in all, under every version.
	quota int
}

// version is a policy, and when it is put in force.
type version struct {
	at                time.Duration
	inbound, outbound map[string]string
	// strict says that some setting is not harmless.
	strict bool
	text   string
}

// drawHops draws the services, with policies whose reloads come within span.
func (d *draw) drawHops(dice dice, span time.Duration) {
	d.layOut(dice)
	gentle := dice.chance(0.3)
	for i, h := range d.hops {
		calls, serves := i < len(d.hops)-1, i > 0
		if serves && (d.kind.protocol == inProcess || dice.chance(0.25)) {
			continue
		}
		if !calls && !gentle && !d.shadow && dice.chance(0.2) {
			h.quota = 2 + dice.IntN(8)
		}
		var at time.Duration
		for range pick(dice, 1, 1, 1, 2, 3) {
			v := version{at: at}
			if serves {
				v.inbound = v.draw(dice, inboundSettings, gentle)
			}
			if calls {
				v.outbound = v.draw(dice, outboundSettings, gentle)
			}
			if serves && strings.Contains(v.outbound["fallback"], queueing) {
				delete(v.outbound, "fallback") // Only the callers' service has a worker.
			}
			v.text = d.spell(h, v)
			h.versions = append(h.versions, v)
			at += ms + dice.upTo(span)
		}
	}
}

// layOut draws the services that a call passes through.
func (d *draw) layOut(dice dice) {
	d.hops = []*hop{{name: "client"}, {name: "store"}}
	if d.kind.protocol != inProcess && dice.chance(0.3) {
		d.hops = slices.Insert(d.hops, 1, &hop{name: "gateway"})
	}
}

func (v *version) draw(dice dice, from []setting, gentle bool) map[string]string {
	rule := map[string]string{}
	for _, s := range from {
		if dice.chance(s.chance) && (s.harmless || !gentle) {
			rule[s.key] = pick(dice, s.values...)
			v.strict = v.strict || !s.harmless
		}
	}
	return rule
}

// spell writes a version as a policy file.
func (d *draw) spell(h *hop, v version) string {
	defaults := func(rule map[string]string) string {
		var keys []string
		for _, key := range slices.Sorted(maps.Keys(rule)) {
			keys = append(keys, key+": "+rule[key])
		}
		if d.shadow {
			keys = append(keys, "mode: shadow")
		}
		return strings.ReplaceAll("defaults: {"+strings.Join(keys, ", ")+"}", staticAnswer, "static: {body: '"+d.kind.static+"'}")
	}
	text := "{service: " + h.name
	if v.inbound["switch"] != "" || v.outbound["switch"] != "" {
		text += ", switches: {feature: off}"
	}
	if v.inbound != nil {
		text += ", inbound: {" + when(h.quota > 0, fmt.Sprintf("limits: [{rate: %d/300d}], ", h.quota)) + defaults(v.inbound) + "}"
	}
	if v.outbound != nil {
		text += ", outbound: {" + defaults(v.outbound) + when(d.rulesFor(h) != "", ", rules: ["+d.rulesFor(h)+"]") + "}"
	}
	return text + "}"
}

// ever reports whether any version of the hop's policy meets a condition.
func (h *hop) ever(holds func(version) bool) bool { return slices.ContainsFunc(h.versions, holds) }

func (h *hop) strict() bool { return h.quota > 0 || h.ever(func(v version) bool { return v.strict }) }

func (h *hop) String() string {
	if h.versions == nil {
		return fmt.Sprintf("The %s has no Spillway.\n", h.name)
	}
	var b strings.Builder
	for _, v := range h.versions {
		fmt.Fprintf(&b, "From %v the %s has the policy %s\n", v.at, h.name, v.text)
	}
	return b.String()
}
