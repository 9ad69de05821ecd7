package config

import (
	"cmp"
	"encoding/json"
	"maps"
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/yamlfile/notation"
)

// DefaultRule is the name of a section's Defaults, in telemetry, in
// Override.Rules and in Rule.Calls.
const DefaultRule = "default"

// Resolved returns a deep copy of a valid policy, in which Defaults and every
// rule hold all that is in force: names, inherited keys and default values. It
// is for reading; do not give it to an Engine, which would fill it again.
//
// A mechanism that is off is nil, except an outbound Retry, which then has one
// attempt. A duration, count, ratio, rate or name that is off is zero, except
// Timeout and Retry.Budget, which stay Off. Shed and Throttle are On or Off.
// Other toggles, Timeout and Priority stay zero if they are not set.
func (c Config) Resolved() Config {
	c.Version = 1
	c.Trust = Trust{slices.Clone(c.Trust.Proxies), cmp.Or(c.Trust.Header, "X-Forwarded-For"), slices.Clone(c.Trust.Peers)}
	c.Switches = maps.Clone(c.Switches)
	c.Cluster = Cluster{cmp.Or(c.Cluster.OnFailure, ShareRate), cmp.Or(c.Cluster.Instances, 1)}
	c.Inbound = c.Inbound.resolved(Inbound)
	c.Outbound = c.Outbound.resolved(Outbound)
	c.Overrides = slices.Clone(c.Overrides)
	for i := range c.Overrides {
		c.Overrides[i].Rules = slices.Clone(c.Overrides[i].Rules)
	}
	c.ShowKeys = slices.Clone(c.ShowKeys)
	c.Accept = slices.Clone(c.Accept)
	for i := range c.Accept {
		c.Accept[i].Rules = slices.Clone(c.Accept[i].Rules)
	}
	return c
}

func (s Section) resolved(direction Direction) Section {
	pools := s.poolSizes()
	out := Section{Limits: resolvedLimits(s.Limits, nil), Rules: slices.Clone(s.Rules)}
	out.FairBy = slices.Clone(s.FairBy)
	if direction == Inbound && len(s.FairBy) == 0 {
		out.FairBy = []Key{PerCaller}
	}
	out.Defaults = s.Defaults.over(Rule{}, pools).filled(direction)
	for i, r := range s.Rules {
		out.Rules[i] = r.over(s.Defaults, pools).filled(direction)
	}
	return out
}

// poolSizes returns the first Max that is written for each pool.
func (s Section) poolSizes() map[string]int {
	sizes := map[string]int{}
	note := func(own *Bulkhead) {
		if own != nil && !own.Off {
			pool := own.poolName(s.Defaults.Bulkhead)
			sizes[pool] = cmp.Or(sizes[pool], own.Max)
		}
	}
	note(s.Defaults.Bulkhead)
	for i := range s.Rules {
		note(s.Rules[i].Bulkhead)
	}
	delete(sizes, "")
	return sizes
}

func (b *Bulkhead) poolName(base *Bulkhead) string {
	if b.Pool == "" && base != nil && !base.Off {
		return nameUnlessOff(base.Pool)
	}
	return nameUnlessOff(b.Pool)
}

// patterns returns the rule's patterns, of which a valid rule has one kind.
func (r *Rule) patterns() (Protocol, []string) {
	switch {
	case len(r.HTTP) > 0:
		return HTTP, r.HTTP
	case len(r.GRPC) > 0:
		return GRPC, r.GRPC
	case len(r.Func) > 0:
		return Func, r.Func
	}
	return "", nil
}

func (r *Rule) nameInForce() string {
	if _, patterns := r.patterns(); r.Name == "" && len(patterns) > 0 {
		return patterns[0]
	}
	return r.Name
}

// over returns r with the keys that it leaves out taken from base. Its
// mechanisms are copies, and nil if they are unset or off. Retry and Breaker
// are on when unset, so off is one attempt and a Breaker with Off set.
func (r Rule) over(base Rule, pools map[string]int) Rule {
	r.Name = r.nameInForce()
	r.HTTP, r.GRPC, r.Func = slices.Clone(r.HTTP), slices.Clone(r.GRPC), slices.Clone(r.Func)
	r.Service = cmp.Or(r.Service, base.Service)
	r.Calls = listOver(r.Calls, base.Calls)
	r.Exempt = cmp.Or(r.Exempt, base.Exempt)
	r.Mode = cmp.Or(r.Mode, base.Mode)
	r.Switch = cmp.Or(r.Switch, base.Switch)
	r.Priority = cmp.Or(r.Priority, base.Priority)
	r.Reads = cmp.Or(r.Reads, base.Reads)
	r.Timeout = cmp.Or(r.Timeout, base.Timeout)
	r.Cost = cmp.Or(r.Cost, base.Cost)
	r.Limits = listOver(r.Limits, base.Limits)
	r.MessageRate = cmp.Or(r.MessageRate, base.MessageRate)
	r.Shed = cmp.Or(r.Shed, base.Shed)
	r.Propagate = cmp.Or(r.Propagate, base.Propagate)
	r.ThirdParty = cmp.Or(r.ThirdParty, base.ThirdParty)
	if r.ThirdParty == On {
		r.Propagate = Off
	}
	r.Idempotent = cmp.Or(r.Idempotent, base.Idempotent)
	r.AttemptTimeout = cmp.Or(r.AttemptTimeout, base.AttemptTimeout)
	r.Throttle = cmp.Or(r.Throttle, base.Throttle)
	r.Collapse = cmp.Or(r.Collapse, base.Collapse)
	r.SharedAnswers = cmp.Or(r.SharedAnswers, base.SharedAnswers)
	r.Replicas, r.Failover = listOver(r.Replicas, base.Replicas), listOver(r.Failover, base.Failover)
	r.Bulkhead = mechanismOver(r.Bulkhead, base.Bulkhead, func(b *Bulkhead, base Bulkhead) {
		b.Pool = b.poolName(&base)
		b.Max = cmp.Or(b.Max, pools[b.Pool], base.Max)
		if b.Per == nil {
			b.Per = base.Per
		}
		b.Per = append([]Key{}, b.Per...) // Never nil, which would inherit again.
	})
	r.Results = mechanismOver(r.Results, base.Results, (*Results).inherit)
	r.Fallback = mechanismOver(r.Fallback, base.Fallback, (*Fallback).inherit)
	r.Fault = mechanismOver(r.Fault, base.Fault, (*Fault).inherit)
	r.Hedge = mechanismOver(r.Hedge, base.Hedge, func(h *Hedge, base Hedge) { h.After = cmp.Or(h.After, base.After) })

	if cmp.Or(r.Retry, base.Retry, &Retry{}).Off {
		r.Retry = &Retry{Attempts: 1} // hedges still spend the inherited budget
	}
	r.Retry = mechanismOver(r.Retry, base.Retry, (*Retry).inherit)
	breakerOff := cmp.Or(r.Breaker, base.Breaker, &Breaker{}).Off
	r.Breaker = mechanismOver(r.Breaker, base.Breaker, (*Breaker).inherit)
	if breakerOff {
		r.Breaker = &Breaker{Off: true}
	}
	return r
}

func listOver[T any](own, base []T) []T {
	if own == nil {
		own = base
	}
	return slices.Clone(own)
}

func (b Bulkhead) isOff() bool { return b.Off }
func (Results) isOff() bool    { return false }
func (r Retry) isOff() bool    { return r.Off }
func (h Hedge) isOff() bool    { return h.Off }
func (b Breaker) isOff() bool  { return b.Off }
func (f Fallback) isOff() bool { return f.Off }
func (s Static) isOff() bool   { return s.Off }
func (q Queue) isOff() bool    { return q.Off }
func (f Fault) isOff() bool    { return f.Off }

// mechanismOver returns a copy of own that has inherited from base, or nil if
// the nearer of the two is off, or neither is set.
func mechanismOver[T interface{ isOff() bool }](own, base *T, inherit func(*T, T)) *T {
	if nearer := cmp.Or(own, base); nearer == nil || (*nearer).isOff() {
		return nil
	}
	var merged, inherited T
	if own != nil {
		merged = *own
	}
	if base != nil && !(*base).isOff() {
		inherited = *base
	}
	inherit(&merged, inherited)
	return &merged
}

// inherit drops a status from an inherited list if r gives it another meaning.
func (r *Results) inherit(base Results) {
	take := func(own, inherited, claimed []classify.Status) []classify.Status {
		if own != nil {
			return slices.Clone(own)
		}
		return slices.DeleteFunc(slices.Clone(inherited), func(s classify.Status) bool { return slices.Contains(claimed, s) })
	}
	counted, retried := slices.Concat(r.Success, r.Failure, r.Ignore), slices.Concat(r.Retry, r.NoRetry)
	*r = Results{
		Success: take(r.Success, base.Success, counted),
		Failure: take(r.Failure, base.Failure, counted),
		Ignore:  take(r.Ignore, base.Ignore, counted),
		Retry:   take(r.Retry, base.Retry, retried),
		NoRetry: take(r.NoRetry, base.NoRetry, retried),
	}
}

func (r *Retry) inherit(base Retry) {
	r.Attempts = cmp.Or(r.Attempts, base.Attempts)
	r.Backoff = cmp.Or(r.Backoff, base.Backoff)
	r.MaxBackoff = cmp.Or(r.MaxBackoff, base.MaxBackoff)
	r.Budget = cmp.Or(r.Budget, base.Budget)
	r.Unsent = cmp.Or(r.Unsent, base.Unsent)
}

func (b *Breaker) inherit(base Breaker) {
	b.PerEndpoint = cmp.Or(b.PerEndpoint, base.PerEndpoint)
	b.Window = cmp.Or(b.Window, base.Window)
	b.MinCalls = cmp.Or(b.MinCalls, base.MinCalls)
	b.FailureRatio = cmp.Or(b.FailureRatio, base.FailureRatio)
	b.FailureCount = cmp.Or(b.FailureCount, base.FailureCount)
	b.ConsecutiveFailures = cmp.Or(b.ConsecutiveFailures, base.ConsecutiveFailures)
	b.SlowCall = cmp.Or(b.SlowCall, base.SlowCall)
	b.SlowRatio = cmp.Or(b.SlowRatio, base.SlowRatio)
	b.OpenFor = cmp.Or(b.OpenFor, base.OpenFor)
	b.MaxOpenFor = cmp.Or(b.MaxOpenFor, base.MaxOpenFor)
	b.Probes = cmp.Or(b.Probes, base.Probes)
	b.RampUp = cmp.Or(b.RampUp, base.RampUp)
	b.Force = cmp.Or(b.Force, base.Force)
}

func (f *Fallback) inherit(base Fallback) {
	f.Stale = cmp.Or(f.Stale, base.Stale)
	f.Static = mechanismOver(f.Static, base.Static, func(s *Static, base Static) {
		s.Status = cmp.Or(s.Status, base.Status)
		s.ContentType = cmp.Or(s.ContentType, base.ContentType)
		s.Body = cmp.Or(s.Body, base.Body)
	})
	f.Queue = mechanismOver(f.Queue, base.Queue, func(q *Queue, base Queue) {
		q.Name = cmp.Or(q.Name, base.Name)
		q.Max = cmp.Or(q.Max, base.Max)
		q.Expires = cmp.Or(q.Expires, base.Expires)
		q.Order = cmp.Or(q.Order, base.Order)
		q.Keep, q.Drop = listOver(q.Keep, base.Keep), listOver(q.Drop, base.Drop)
	})
}

// inherit takes Status and Drop as one key, since a call fails in one way.
func (f *Fault) inherit(base Fault) {
	f.Delay = cmp.Or(f.Delay, base.Delay)
	f.Ratio = cmp.Or(f.Ratio, base.Ratio)
	if f.Status == 0 && !f.Drop {
		f.Status, f.Drop = base.Status, base.Drop
	}
	if f.Until.IsZero() {
		f.Until = base.Until
	}
}

// filled gives the result of over its default values.
func (r Rule) filled(direction Direction) Rule {
	r.Name = cmp.Or(r.Name, DefaultRule)
	r.Mode = cmp.Or(r.Mode, Enforce)
	r.Switch = nameUnlessOff(r.Switch)
	r.Cost = cmp.Or(r.Cost, 1)
	r.Limits = resolvedLimits(r.Limits, []Key{PerMethod})
	if r.MessageRate.Count == Off {
		r.MessageRate = Rate{}
	}
	r.Fallback = r.Fallback.filled(r.Name)
	if direction == Inbound {
		r.Shed, r.Throttle = cmp.Or(r.Shed, On), Off
		return r
	}
	r.Shed, r.Throttle = Off, cmp.Or(r.Throttle, On)
	r.AttemptTimeout = max(r.AttemptTimeout, 0)
	r.Retry = cmp.Or(r.Retry, &Retry{}).filled()
	r.Breaker = cmp.Or(r.Breaker, &Breaker{}).filled()
	if r.Hedge != nil {
		r.Hedge.After = cmp.Or(r.Hedge.After, Delay{Percentile: 0.95})
	}
	if r.Fault != nil {
		r.Fault.Delay, r.Fault.Ratio = max(r.Fault.Delay, 0), cmp.Or(r.Fault.Ratio, 1)
	}
	return r
}

func nameUnlessOff(name string) string {
	if name == notation.Off {
		return ""
	}
	return name
}

func (r *Retry) filled() *Retry {
	r.Attempts = cmp.Or(r.Attempts, 3)
	r.Backoff = max(cmp.Or(r.Backoff, 25*time.Millisecond), 0)
	r.MaxBackoff = cmp.Or(r.MaxBackoff, max(time.Second, r.Backoff))
	r.Backoff = min(r.Backoff, r.MaxBackoff)
	r.Budget = cmp.Or(r.Budget, Auto)
	return r
}

func (b *Breaker) filled() *Breaker {
	if b.Off {
		return nil
	}
	b.PerEndpoint = cmp.Or(b.PerEndpoint, On)
	// These keys would mean nothing, or leave no condition, without a ratio.
	if b.Window != 0 || b.MinCalls != 0 || b.ConsecutiveFailures == Off {
		b.FailureRatio = cmp.Or(b.FailureRatio, 0.5)
	}
	b.Window = cmp.Or(b.Window, 10*time.Second)
	b.MinCalls = cmp.Or(b.MinCalls, 20)
	b.FailureRatio = max(b.FailureRatio, 0)
	b.FailureCount = max(b.FailureCount, 0)
	b.ConsecutiveFailures = zeroIfOff(cmp.Or(b.ConsecutiveFailures, Auto))
	b.SlowCall = max(b.SlowCall, 0)
	b.SlowRatio = cmp.Or(b.SlowRatio, 0.5)
	if b.SlowRatio == Off {
		b.SlowCall, b.SlowRatio = 0, 0
	}
	b.OpenFor = cmp.Or(b.OpenFor, Auto)
	b.MaxOpenFor = cmp.Or(b.MaxOpenFor, max(time.Minute, b.OpenFor))
	if b.OpenFor != Auto {
		b.Probes, b.RampUp = cmp.Or(b.Probes, 2), cmp.Or(b.RampUp, b.OpenFor/2)
	}
	b.Probes = cmp.Or(b.Probes, 1)
	b.RampUp = zeroIfOff(cmp.Or(b.RampUp, Auto))
	b.Force = Force(nameUnlessOff(string(b.Force)))
	return b
}

func zeroIfOff[T int | time.Duration](value T) T {
	if value == Off {
		return 0
	}
	return value
}

func (f *Fallback) filled(rule string) *Fallback {
	if f == nil || f.Stale <= 0 && f.Static == nil && f.Queue == nil {
		return nil
	}
	f.Stale = max(f.Stale, 0)
	if s := f.Static; s != nil {
		s.Status = cmp.Or(s.Status, 200)
		if s.ContentType == "" && json.Valid([]byte(s.Body)) {
			s.ContentType = "application/json"
		}
		s.ContentType = cmp.Or(s.ContentType, "text/plain")
	}
	if q := f.Queue; q != nil {
		q.Name, q.Max, q.Expires = cmp.Or(q.Name, rule), cmp.Or(q.Max, 100_000), cmp.Or(q.Expires, 24*time.Hour)
	}
	return f
}

func resolvedLimits(limits []Limit, per []Key) []Limit {
	limits = slices.Clone(limits)
	for i := range limits {
		l := &limits[i]
		l.Algorithm = cmp.Or(l.Algorithm, TokenBucket)
		l.Scope = cmp.Or(l.Scope, Local)
		l.Burst = l.burstOf(Tier{l.Rate, l.Burst})
		if len(l.Per) == 0 {
			l.Per = per
		}
		l.Per = slices.Clone(l.Per)
		if l.MaxWait == 0 && l.Algorithm == LeakyBucket {
			twoTokens := min(2*float64(l.Rate.Per)/l.Rate.Count, float64(notation.Longest))
			l.MaxWait = max(100*time.Millisecond, time.Duration(twoTokens))
		}
		l.MaxWait, l.WarmUp = max(l.MaxWait, 0), max(l.WarmUp, 0)
		written := l.Tiers
		if written != nil {
			l.Tiers = make(map[string]Tier, len(written))
		}
		for name, tier := range written {
			l.Tiers[tierName(l.Tier, name)] = Tier{tier.Rate, l.burstOf(tier)}
		}
	}
	return limits
}

// burstOf returns the most tokens that l gives at once at a tier's rate.
func (l *Limit) burstOf(t Tier) int {
	if l.Algorithm == LeakyBucket {
		return cmp.Or(t.Burst, 1)
	}
	return cmp.Or(t.Burst, int(max(1, min(t.Rate.Count, math.MaxInt32))))
}

// tierName spells a tier's name as a call's value would be. It returns "" for a
// tier by ip that no client can match.
func tierName(by Key, name string) string {
	if by != PerIP {
		return name
	}
	if addr, err := netip.ParseAddr(name); err == nil {
		return addr.Unmap().WithZone("").String()
	}
	if network, err := netip.ParsePrefix(name); err == nil && network.Bits() == 64 {
		return network.Masked().String()
	}
	return ""
}
