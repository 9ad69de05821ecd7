package config

import (
	"cmp"
	"encoding/json"
	"maps"
	"math"
	"mime"
	"regexp"
	"slices"
	"strings"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/match"
	"github.com/spillway/spillway/internal/yamlfile/decode"
	"github.com/spillway/spillway/internal/yamlfile/keys"
)

// Bounds on what one call or one rule can be made to carry.
const (
	mostAttempts = 100
	mostLimits   = 16
	mostKeys     = 8
)

var headerNameSyntax = regexp.MustCompile("^[-!#$%&'*+.^_`|~0-9A-Za-z]+$")

// ruleValidator checks one rule. It speaks only of what the rule itself
// writes, so that a fault in the defaults is reported once.
type ruleValidator struct {
	*policyValidator
	direction Direction
	section   *Section
	pools     map[string]int
	// sectionTier is the smallestTier of the section's own limits.
	sectionTier Tier

	key      string
	own      *Rule
	merged   Rule     // own, with what it inherits
	protocol Protocol // "" for the defaults, which govern all three
}

func (v ruleValidator) check(key string, own *Rule, base Rule) {
	v.key, v.own, v.merged = key, own, own.over(base, v.pools)
	v.protocol, _ = own.patterns()
	v.label(key+".service", own.Service)
	v.namedRules(key+".calls", own.Calls, "outbound rule", Outbound)
	v.switchName()
	if own.MessageRate.Count > 0 && v.protocol != "" && v.protocol != GRPC {
		v.refuse(key+".message_rate", "paces gRPC streams only; remove it, or use limits")
	}
	v.limits(own.Limits)
	v.cost()
	v.replicas()
	v.failover()
	if own.Results != nil {
		v.results(own.Results)
	}
	if own.Bulkhead != nil && !own.Bulkhead.Off {
		v.bulkhead(v.merged.Bulkhead)
		v.callKeys(v.key+".bulkhead.per", own.Bulkhead.Per)
	}
	if own.Fallback != nil && !own.Fallback.Off {
		v.fallback(own.Fallback)
	}
	if own.Fault != nil && !own.Fault.Off {
		v.fault(v.merged.Fault)
	}
	if r := v.merged.Retry; own.Retry != nil && !own.Retry.Off {
		if own.Retry.Attempts > mostAttempts {
			v.refuse(key+".retry.attempts", "must be at most %d", mostAttempts)
		}
		if r.MaxBackoff > 0 && r.Backoff > r.MaxBackoff {
			v.refuse(key+".retry.max_backoff", "%v is shorter than backoff, %v; raise it, or lower backoff", r.MaxBackoff, r.Backoff)
		}
	}
	if b := v.merged.Breaker; own.Breaker != nil && b.MaxOpenFor > 0 && b.OpenFor > b.MaxOpenFor {
		v.refuse(key+".breaker.max_open_for", "%v is shorter than open_for, %v; raise it, or lower open_for", b.MaxOpenFor, b.OpenFor)
	}
}

func (v *ruleValidator) switchName() {
	name := nameUnlessOff(v.own.Switch)
	if _, known := v.cfg.Switches[name]; known || name == "" || v.problems.Marked("switches") {
		return
	}
	advice := "add it, as in `switches: {name: on}`"
	if !v.problems.Full() && decode.Nearest(name, slices.Collect(maps.Keys(v.cfg.Switches))) != "" {
		advice = decode.Advise(name, slices.Sorted(maps.Keys(v.cfg.Switches)))
	}
	v.refuse(v.key+".switch", "no switch is named %q; %s", name, advice)
}

func (v *ruleValidator) limits(limits []Limit) {
	if len(limits) > mostLimits {
		v.refuse(v.key+".limits", "holds %d limits, and the most is %d; use tiers to give many callers their own rates", len(limits), mostLimits)
		return
	}
	for i, l := range limits {
		key := keys.Item(v.key+".limits", i)
		window := l.Algorithm == SlidingWindow || l.Algorithm == FixedWindow
		v.tier(key, Tier{l.Rate, l.Burst}, window)
		for _, name := range slices.Sorted(maps.Keys(l.Tiers)) {
			v.tier(keys.Child(key+".tiers", name), l.Tiers[name], window)
			if l.Tier == PerIP && tierName(PerIP, name) == "" {
				v.refuse(keys.Child(key+".tiers", name), "a tier by ip is one address or an IPv6 /64; for wider networks, register a key:NAME")
			}
		}
		if !v.callKeys(key+".per", l.Per) {
			continue
		}
		switch {
		case l.Tier != "" && len(l.Tiers) == 0:
			v.refuse(key+".tiers", "is required with tier, as in `tiers: {gold: {rate: 50/s}}`")
		case l.Tier != "":
			v.callKey(key+".tier", l.Tier)
		case len(l.Tiers) > 0:
			v.refuse(key+".tier", "is required with tiers: it says what picks one, as in `tier: caller`")
		}
		v.quota(key+".quota", l)
		if l.Scope == ClusterWide {
			v.clusterLimit(key, l)
		}
		if window && l.MaxWait > 0 {
			v.refuse(key+".max_wait", "calls cannot queue for a window; remove it, or use token_bucket or leaky_bucket")
		}
	}
}

func (v *ruleValidator) tier(key string, t Tier, window bool) {
	switch {
	case t.Rate == Rate{}:
		v.refuse(key+".rate", "is required, as in `rate: 100/s`")
	case window && t.Rate.Count != math.Trunc(t.Rate.Count):
		v.refuse(key+".rate", "a window counts whole calls; write a whole number over a longer period, as in 5/10s")
	}
	if window && t.Burst != 0 {
		v.refuse(key+".burst", "a window has no burst beside its count; remove it, or use token_bucket")
	}
}

func (v *ruleValidator) clusterLimit(key string, l Limit) {
	if l.Algorithm == LeakyBucket || l.Algorithm == FixedWindow {
		v.refuse(key+".algorithm", "a cluster limit is a token_bucket or a sliding_window; use one of those, or `scope: local`")
	}
	if l.MaxWait > 0 {
		v.refuse(key+".max_wait", "calls cannot queue for a cluster limit; move it to a local limit beside this one")
	}
	if l.WarmUp > 0 {
		v.refuse(key+".warm_up", "a cluster limit cannot warm up; move it to a local limit beside this one")
	}
	if !v.env.HasStore {
		v.refuse(key+".scope", "a cluster limit needs a store; give the engine policy.WithStore(redisx.NewStore(client)), or write `scope: local`")
	}
}

// callKeys reports false if there are too many to look at.
func (v *ruleValidator) callKeys(key string, list []Key) bool {
	if len(list) > mostKeys {
		v.refuse(key, "holds %d keys, and the most is %d; join them in one function, as key:NAME", len(list), mostKeys)
		return false
	}
	for i, k := range list {
		v.callKey(keys.Item(key, i), k)
		if slices.Index(list, k) < i {
			v.refuse(keys.Item(key, i), "%q is listed twice; keep one", k)
		}
	}
	return true
}

func (v *ruleValidator) callKey(key string, k Key) {
	switch kind, name, _ := strings.Cut(string(k), ":"); {
	case k == PerMethod, k == PerRule:
	case k == PerIP, k == PerCaller:
		if v.direction == Outbound {
			v.refuse(key, "only inbound calls are told apart by %s; write method, rule, header:NAME, path:NAME or key:NAME", k)
		}
	case kind == "header" && headerNameSyntax.MatchString(name):
		if v.protocol == Func {
			v.refuse(key, "a function call has no headers; write key:NAME")
		}
	case kind == "path" && name != "":
		v.pathKey(key, name)
	case kind == "key" && name != "":
		if v.env.HasKey == nil || !v.env.HasKey(name) {
			v.refuse(key, "the program has no such key; give the engine policy.WithKey(%q, fn)", name)
		}
	default:
		v.refuse(key, "%q is not a key; write method, rule, ip, caller, header:NAME, path:NAME or key:NAME", k)
	}
}

// pathKey refuses a wildcard that is missing, as all calls would share one key.
func (v *ruleValidator) pathKey(key, name string) {
	lacks := func(pattern string) bool {
		p, err := match.ParseHTTP(pattern)
		return err == nil && !p.Has(name)
	}
	switch v.protocol {
	case HTTP:
		if i := slices.IndexFunc(v.own.HTTP, lacks); i >= 0 {
			v.refuse(key, "the pattern %q has no wildcard {%s}; add it, or name one that is there", v.own.HTTP[i], name)
		}
	case "":
		has := func(r Rule) bool { return len(r.HTTP) > 0 && !slices.ContainsFunc(r.HTTP, lacks) }
		if !slices.ContainsFunc(v.section.Rules, has) {
			v.refuse(key, "no rule's pattern has the wildcard {%s}; move this limit to a rule that has it", name)
		}
	default:
		v.refuse(key, "only an http rule has path values; write header:NAME or key:NAME")
	}
}

// cost refuses a call that no limit could ever admit.
func (v *ruleValidator) cost() {
	if v.merged.Cost <= 1 || v.own.Cost == 0 && v.own.Limits == nil {
		return
	}
	if t := smallestTier(v.merged.Limits, v.sectionTier); t.Burst > 0 && v.merged.Cost > t.Burst {
		v.refuse(v.key+".cost", "no call could pass: it costs %d, and the limit of %v gives at most %d at once; lower the cost, or raise that limit's burst",
			v.merged.Cost, t.Rate, t.Burst)
	}
}

// smallestTier returns the rate that gives the fewest tokens at once, with that
// number as its Burst. It begins from least, which may be the zero Tier.
func smallestTier(limits []Limit, least Tier) Tier {
	for _, l := range limits {
		for _, t := range slices.AppendSeq([]Tier{{l.Rate, l.Burst}}, maps.Values(l.Tiers)) {
			t.Burst = l.burstOf(t)
			if l.Algorithm == LeakyBucket { // later calls wait for what a costly one took
				t.Burst = max(t.Burst, int(min(math.Ceil(t.Rate.Count), math.MaxInt32)))
			}
			if t.Rate.Count > 0 && (least.Burst == 0 || t.Burst < least.Burst) {
				least = t
			}
		}
	}
	return least
}

func (v *ruleValidator) results(r *Results) {
	note := func(listed map[classify.Status]string, list string, statuses []classify.Status) {
		for i, status := range statuses {
			key := keys.Item(v.key+".results."+list, i)
			if other := cmp.Or(listed[status], list); other != list {
				v.refuse(key, "%v is also under %s; keep one", status, other)
			}
			listed[status] = list
			v.status(key, status)
		}
	}
	counted, retried := map[classify.Status]string{}, map[classify.Status]string{}
	note(counted, "success", r.Success)
	note(counted, "failure", r.Failure)
	note(counted, "ignore", r.Ignore)
	note(retried, "retry", r.Retry)
	note(retried, "no_retry", r.NoRetry)
}

func (v *ruleValidator) status(key string, status classify.Status) {
	if v.protocol == GRPC && status.IsHTTP() {
		v.refuse(key, "%v is an HTTP status, and this rule matches gRPC; write a code such as UNAVAILABLE", status)
	} else if v.protocol == HTTP && status.IsGRPC() {
		v.refuse(key, "%v is a gRPC code, and this rule matches HTTP; write a status such as 503", status)
	}
}

func (v *ruleValidator) bulkhead(b *Bulkhead) {
	v.label(v.key+".bulkhead.pool", b.Pool)
	switch key := v.key + ".bulkhead.max"; {
	case b.Max == 0 && b.Pool != "":
		v.refuse(key, "no rule gives the size of the pool %q; write it in one, as in `max: 20`", b.Pool)
	case b.Max == 0:
		v.refuse(key, "is required, as in `max: 20`")
	case v.pools[b.Pool] > 0 && b.Max != v.pools[b.Pool]:
		v.refuse(key, "the pool %q already has max %d; write its size once, or `pool: off` for a bulkhead of this rule's own", b.Pool, v.pools[b.Pool])
	}
}

func (v *ruleValidator) fallback(f *Fallback) {
	key := v.key + ".fallback"
	if *f == (Fallback{}) && *v.merged.Fallback == (Fallback{}) && !v.anyUnread(key, "stale", "static", "queue") {
		v.refuse(key, "has nothing to answer with; give it stale, static or queue")
	}
	if s := f.Static; s != nil && !s.Off {
		v.static(key+".static", s)
	}
	if q := f.Queue; q != nil && !q.Off {
		v.queue(key+".queue", q)
	}
}

func (v *ruleValidator) static(key string, s *Static) {
	if v.protocol == GRPC || v.protocol == Func {
		if s.Status != 0 {
			v.refuse(key+".status", "only an HTTP answer has a status; remove it")
		}
		if s.Body != "" && !json.Valid([]byte(s.Body)) {
			v.refuse(key+".body", "must be the reply as JSON in a %s rule, as in '{\"items\": []}'", v.protocol)
		}
	}
	if s.Status != 0 && (s.Status < 200 || s.Status > 599) {
		v.refuse(key+".status", "must be from 200 to 599, not %d", s.Status)
	}
	media, _, err := mime.ParseMediaType(s.ContentType)
	if s.ContentType != "" && (err != nil || !strings.Contains(media, "/") || strings.ContainsAny(s.ContentType, "\r\n")) {
		v.refuse(key+".content_type", "%q is not a media type; write one such as application/json", s.ContentType)
	}
}

func (v *ruleValidator) queue(key string, q *Queue) {
	if !v.env.HasSpool {
		v.refuse(key, "a queue needs a spool; give the engine policy.WithSpool(redisx.NewSpool(client))")
	}
	v.label(key+".name", q.Name)
	v.order(key+".order", q.Order)
	listed := map[string]string{}
	note := func(list string, names []string) {
		for i, name := range names {
			if !headerNameSyntax.MatchString(name) {
				v.refuse(keys.Item(key+"."+list, i), "%q is not a header's name; write one such as X-Tenant", name)
			} else if cmp.Or(listed[strings.ToLower(name)], list) != list {
				v.refuse(keys.Item(key+"."+list, i), "%q is also under keep; keep it or drop it", name)
			}
			listed[strings.ToLower(name)] = list
		}
	}
	note("keep", q.Keep)
	note("drop", q.Drop)
}

func (v *ruleValidator) fault(f *Fault) {
	key := v.key + ".fault"
	if f.Until.IsZero() {
		v.refuse(key+".until", "is required, so that the fault ends by itself; write a time such as 2030-03-01T10:00:00Z")
	}
	switch {
	case f.Status != 0 && f.Drop:
		v.refuse(key+".drop", "a call fails with a status or is dropped; keep one")
	case f.Drop && !v.own.Fault.Drop && v.cfg.origin.keyLines()[key+".drop"] > 0:
		v.refuse(key+".drop", "cannot cancel the drop in the defaults; give this fault a status, or write `fault: off`")
	case f.Status.IsHTTP() && f.Status < 400:
		v.refuse(key+".status", "%v is no fault; write an error status such as 503", f.Status)
	case f.Status != 0:
		v.status(key+".status", f.Status)
	case f.Delay <= 0 && !f.Drop && !v.anyUnread(key, "delay", "status", "drop"):
		v.refuse(key, "does nothing; give it delay, status or drop")
	}
}
