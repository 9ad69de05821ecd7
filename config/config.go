// Package config is the policy file: its types, and how it is parsed, validated
// and inherited. Package policy names what a program needs of it, so that few
// import this one.
package config

import (
	"net/netip"
	"time"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/wire/clientaddr"
)

// Off turns off a duration, count, ratio or Toggle that would otherwise be
// inherited or take its default. A policy file writes it as `off`.
const Off = -1

// Auto leaves a retry budget, or a key of a Breaker, to Spillway, where it would otherwise be
// inherited. A policy file writes it as `auto`.
const Auto = -2

// Config is a whole policy. The zero Config means the defaults. One that was
// parsed also remembers its text, so that errors can name a line.
type Config struct {
	// Version is the file format. It is 1, or 0 for the same.
	Version int `yaml:"version"`
	// Service is this service's name. It is told to peers, prefixes cluster
	// keys and labels telemetry.
	Service string `yaml:"service"`
	// Trust says whose headers are believed. Default: nobody's.
	Trust Trust `yaml:"trust"`
	// Switches are named flags. A rule that names one is refused, or falls
	// back, while it is off.
	Switches map[string]bool `yaml:"switches"`
	// ReadOnly refuses inbound calls that write.
	ReadOnly bool `yaml:"read_only"`
	// Cluster says what cluster limits do while their store is away.
	Cluster Cluster `yaml:"cluster"`
	// Inbound governs the calls that this service answers.
	Inbound Section `yaml:"inbound"`
	// Outbound governs the calls that this service makes.
	Outbound Section `yaml:"outbound"`
	// Overrides scale limits for a time.
	Overrides []Override `yaml:"overrides"`
	// ShowKeys lists the keys whose values the status page may show. Any other,
	// but for addresses and callers' names, is shown by a hash.
	ShowKeys []Key `yaml:"show_keys"`
	// Accept lists the findings of `spillway check` that are no fault.
	Accept []Accept `yaml:"accept"`

	// origin is the text that the policy was parsed from, if any.
	origin *policyText
}

// Unix stands for every peer on a unix socket in a list of Trust. A policy file
// writes it as `unix`.
var Unix = clientaddr.UnixNetwork

// Trust lists the networks whose headers are believed.
type Trust struct {
	// Proxies are the peers whose Header is believed.
	Proxies []netip.Prefix `yaml:"proxies"`
	// Header is where those proxies write a client's address, as a list, one address
	// or the fields of Forwarded. Default: X-Forwarded-For.
	Header string `yaml:"header"`
	// Peers are the clients that may name themselves and raise their priority.
	Peers []netip.Prefix `yaml:"peers"`
}

// Cluster says what cluster limits do while their store is away.
type Cluster struct {
	// OnFailure defaults to ShareRate.
	OnFailure StoreFailure `yaml:"on_failure"`
	// Instances is how many instances share a rate, for an instance that has
	// never reached the store. Default: 1.
	Instances int `yaml:"instances"`
}

// Section holds the rules for one direction.
type Section struct {
	// Limits apply over all calls, on top of each rule's own.
	Limits []Limit `yaml:"limits" policy:"off"`
	// FairBy lists what names a call's tenant. Under overload, tenants get equal
	// shares. Inbound only. Default: PerCaller, which for others is their address.
	FairBy []Key `yaml:"fair_by" policy:"inbound"`
	// Defaults is what every rule inherits, key by key, and what governs a
	// call that matches no rule. It has no name and matches nothing itself.
	Defaults Rule `yaml:"defaults"`
	// Rules are in no order: the most specific match wins.
	Rules []Rule `yaml:"rules"`
}

// Rule holds the settings for the calls that it matches. A field left at its
// zero value is inherited from the section's Defaults, then takes its default.
type Rule struct {
	// Name labels telemetry, and keeps the rule's state across reloads.
	// Default: the rule's first pattern.
	Name string `yaml:"name"`
	// HTTP holds net/http ServeMux patterns, with a host when outbound.
	HTTP []string `yaml:"http"`
	// GRPC holds pkg.Service/Method or pkg.Service/*.
	GRPC []string `yaml:"grpc"`
	// Func holds names, or prefix.*: those given to policy.Do, and those of calls
	// that come through an adapter for any other transport.
	Func []string `yaml:"func"`

	// Service names the policy that `spillway check` follows this call into.
	// Outbound only.
	Service string `yaml:"service" policy:"outbound"`
	// Calls names the outbound rules that this one uses, for `spillway check`.
	// Nil means all of them. Inbound only.
	Calls []string `yaml:"calls" policy:"inbound"`

	// Exempt lets calls through untouched.
	Exempt Toggle `yaml:"exempt"`
	// Mode defaults to Enforce.
	Mode Mode `yaml:"mode"`
	// Switch names an entry of Config.Switches that must be on. The name "off"
	// cancels an inherited one.
	Switch string `yaml:"switch" policy:"off"`
	// Priority orders calls under overload. Default: Normal when inbound, and
	// that of the call being served when outbound.
	Priority Priority `yaml:"priority"`
	// Reads says whether a call only reads. Default: what its HTTP method or
	// its gRPC idempotency_level says.
	Reads Toggle `yaml:"reads"`
	// Timeout caps a whole call, with its retries and its body or stream.
	// Default: none, but an outbound call with no deadline is cut if it hangs.
	Timeout time.Duration `yaml:"timeout" policy:"off"`
	// Cost is the tokens that one call takes from each limit. Default: 1.
	Cost int `yaml:"cost"`
	// Limits replace the inherited ones as a whole. Nil inherits them; an
	// empty list means none.
	Limits []Limit `yaml:"limits" policy:"off"`
	// MessageRate paces each gRPC stream: the messages that a server receives,
	// or that a client sends. A Count of Off cancels an inherited one.
	MessageRate Rate `yaml:"message_rate" policy:"off"`
	// Bulkhead caps the calls in flight. Default: off.
	Bulkhead *Bulkhead `yaml:"bulkhead"`
	// Results overrides what statuses mean.
	Results *Results `yaml:"results"`
	// Fallback answers a call that was refused or failed. An inbound rule can
	// only have Static, which answers its rejections. Default: off.
	Fallback *Fallback `yaml:"fallback"`

	// Shed lets the adaptive shedder refuse calls. Inbound only. Default: On.
	Shed Toggle `yaml:"shed" policy:"inbound"`

	// The rest are outbound only.

	// Propagate sends the call's priority and Config.Service to the peer.
	Propagate Toggle `yaml:"propagate" policy:"outbound"`
	// ThirdParty keeps Spillway's own headers from the peer, whatever Propagate says.
	ThirdParty Toggle `yaml:"third_party" policy:"outbound"`
	// Idempotent says whether a call may be sent twice. Default: what its HTTP
	// method, Idempotency-Key header or gRPC idempotency_level says.
	Idempotent Toggle `yaml:"idempotent" policy:"outbound"`
	// AttemptTimeout caps the wait for one attempt's reply, response headers
	// or first message. Default: off.
	AttemptTimeout time.Duration `yaml:"attempt_timeout" policy:"outbound,off"`
	// Throttle holds calls back, or refuses them, while the dependency is overloaded
	// or very slow. Default: On.
	Throttle Toggle `yaml:"throttle" policy:"outbound"`
	// Collapse merges identical reads in flight into one call.
	Collapse Toggle `yaml:"collapse" policy:"outbound"`
	// SharedAnswers promises that credentials added below Spillway do not
	// change the answer, so that it may be stored or collapsed all the same.
	SharedAnswers Toggle `yaml:"shared_answers" policy:"outbound"`
	// Replicas spreads an HTTP host's calls over a list of host:port or, as the
	// one entry ReplicasDNS, over every address of the host. Default: off.
	Replicas []string `yaml:"replicas" policy:"outbound,off"`
	// Failover lists where calls go when their target cannot serve, in order:
	// base URLs for HTTP, and host:port for gRPC. Default: off.
	Failover []string `yaml:"failover" policy:"outbound,off"`
	// Retry is on by default.
	Retry *Retry `yaml:"retry" policy:"outbound"`
	// Hedge is off by default.
	Hedge *Hedge `yaml:"hedge" policy:"outbound"`
	// Breaker is on by default.
	Breaker *Breaker `yaml:"breaker" policy:"outbound"`
	// Fault is off by default.
	Fault *Fault `yaml:"fault" policy:"outbound"`
}

// Limit is one rate limit.
type Limit struct {
	// Rate is required, and above zero.
	Rate Rate `yaml:"rate"`
	// Burst is the size of a bucket. Default: the rate's count for TokenBucket
	// (at least 1), and 1 for LeakyBucket. Windows have none.
	Burst int `yaml:"burst"`
	// Algorithm defaults to TokenBucket.
	Algorithm Algorithm `yaml:"algorithm"`
	// Per lists what a call is keyed by; each key has the rate to itself.
	// Default: PerMethod in a rule, and nothing in a Section.
	Per []Key `yaml:"per" policy:"filled"`
	// Scope defaults to Local.
	Scope Scope `yaml:"scope"`
	// MaxWait is how long a call may queue for a local bucket. Default: 0 for
	// TokenBucket; for LeakyBucket 100ms, or two tokens' time if that is longer.
	MaxWait time.Duration `yaml:"max_wait" policy:"zero"`
	// WarmUp starts the rate at a third and raises it over this time, at first
	// use and after an idle spell as long. Local limits only.
	WarmUp time.Duration `yaml:"warm_up" policy:"zero"`
	// Tier is the key whose value picks an entry of Tiers.
	Tier Key `yaml:"tier"`
	// Tiers gives listed values of Tier their own rate.
	Tiers map[string]Tier `yaml:"tiers"`
	// Quota names the function, given to WithQuota, that has each key's own rate.
	Quota string `yaml:"quota"`
	// Headers puts RateLimit headers on the HTTP responses that it admits.
	Headers Toggle `yaml:"headers" policy:"inbound"`
}

// Tier is the rate for one value of Limit.Tier.
type Tier struct {
	// Rate is required.
	Rate Rate `yaml:"rate"`
	// Burst defaults as Limit.Burst does.
	Burst int `yaml:"burst"`
}

// Bulkhead caps the calls in flight, per rule and target.
type Bulkhead struct {
	// Off cancels an inherited bulkhead.
	Off bool `yaml:"-"`
	// Max is the most calls in flight. One rule of a pool must give it, and
	// those that do must agree.
	Max int `yaml:"max"`
	// Pool shares one bulkhead among the rules of a section that name it. The
	// name "off" cancels an inherited one.
	Pool string `yaml:"pool" policy:"off"`
	// Per lists what a call is keyed by; each key has Max to itself. Default: nothing.
	Per []Key `yaml:"per" policy:"off"`
}

// Results overrides the table of package classify for the listed statuses.
// How a status counts and whether it is retried are separate questions.
type Results struct {
	// Success lists statuses that count as healthy answers.
	Success []classify.Status `yaml:"success"`
	// Failure lists statuses that count against the breaker.
	Failure []classify.Status `yaml:"failure"`
	// Ignore lists statuses that do not count either way.
	Ignore []classify.Status `yaml:"ignore"`
	// Retry lists statuses that an idempotent call is retried on.
	Retry []classify.Status `yaml:"retry" policy:"outbound"`
	// NoRetry lists statuses that are never retried.
	NoRetry []classify.Status `yaml:"no_retry" policy:"outbound"`
}

// Retry repeats idempotent calls.
type Retry struct {
	// Off gives every call one attempt.
	Off bool `yaml:"-"`
	// Attempts counts the first one too. Default: 3.
	Attempts int `yaml:"attempts"`
	// Backoff bounds the first wait, which is random and doubles each time.
	// Default: 25ms. Off does not wait.
	Backoff time.Duration `yaml:"backoff" policy:"zero"`
	// MaxBackoff bounds every such wait. Default: 1s, or Backoff if longer.
	MaxBackoff time.Duration `yaml:"max_backoff"`
	// Budget is the retries and hedges allowed, as a share of the calls to a
	// target. It defaults to Auto: 10%, where a retry that succeeds costs nothing.
	// Off lifts the bound.
	Budget Ratio `yaml:"budget" policy:"off,auto"`
	// Unsent also retries a call that is not idempotent, if it provably never
	// left, as when the connection was refused.
	Unsent Toggle `yaml:"unsent"`
}

// Hedge sends a second copy of an idempotent call that is slow to answer.
type Hedge struct {
	// Off cancels an inherited hedge.
	Off bool `yaml:"-"`
	// After is when the copy leaves. Default: p95.
	After Delay `yaml:"after"`
}

// Breaker stops calls to an endpoint that is failing. Any one of its conditions
// opens it, and each can be set to Off.
type Breaker struct {
	// Off removes the breaker.
	Off bool `yaml:"-"`
	// PerEndpoint gives a breaker to each endpoint that is learned from a host's
	// paths, and one to the target as a whole. Default: on.
	PerEndpoint Toggle `yaml:"per_endpoint"`
	// Window is the sliding time over which calls are counted. Default: 10s.
	Window time.Duration `yaml:"window"`
	// MinCalls is the calls in the window below which ratios are not judged.
	// Default: 20.
	MinCalls int `yaml:"min_calls"`
	// FailureRatio is off by default. It is 50% if Window or MinCalls is set, or
	// ConsecutiveFailures is Off.
	FailureRatio Ratio `yaml:"failure_ratio" policy:"off"`
	// FailureCount is failures in the window, whatever the ratio. Default: off.
	FailureCount int `yaml:"failure_count" policy:"off"`
	// ConsecutiveFailures defaults to Auto: at least 10, and more where failures
	// are common. Failures with one cause then count as one.
	ConsecutiveFailures int `yaml:"consecutive_failures" policy:"off,auto"`
	// SlowCall is the latency from which a call is slow. Default: off.
	SlowCall time.Duration `yaml:"slow_call" policy:"off"`
	// SlowRatio defaults to 50%.
	SlowRatio Ratio `yaml:"slow_ratio" policy:"off"`
	// OpenFor is the first open time; it doubles on each relapse. It defaults to
	// Auto: probes begin within 30 ms, and thin out as the outage ages.
	OpenFor time.Duration `yaml:"open_for" policy:"auto"`
	// MaxOpenFor bounds the time between probes. Default: 60s, or OpenFor if longer.
	MaxOpenFor time.Duration `yaml:"max_open_for"`
	// Probes is the calls that must succeed before traffic returns. Default: 1,
	// or 2 if OpenFor is a duration.
	Probes int `yaml:"probes"`
	// RampUp is the time over which traffic returns. It defaults to half of
	// OpenFor, or else to Auto: as fast as it succeeds.
	RampUp time.Duration `yaml:"ramp_up" policy:"zero,auto"`
	// Force pins the state.
	Force Force `yaml:"force" policy:"off"`
}

// Fallback answers a rejection, a timeout or a failure. A write is queued; a
// read gets the last good answer if there is one, and the static one if not.
type Fallback struct {
	// Off cancels an inherited fallback.
	Off bool `yaml:"-"`
	// Stale is the age up to which the last good answer is served.
	Stale time.Duration `yaml:"stale" policy:"outbound,off"`
	// Static is a fixed answer.
	Static *Static `yaml:"static"`
	// Queue stores an idempotent write for a worker to replay.
	Queue *Queue `yaml:"queue" policy:"outbound"`
}

// Static is a fixed answer.
type Static struct {
	// Off cancels an inherited answer.
	Off bool `yaml:"-"`
	// Status is the HTTP status. Default: 200.
	Status int `yaml:"status"`
	// ContentType defaults to application/json if Body is JSON, and to
	// text/plain if not.
	ContentType string `yaml:"content_type"`
	// Body is the HTTP body; for gRPC and Do, it is the reply as JSON.
	Body string `yaml:"body"`
}

// Queue says how writes that can wait are stored.
type Queue struct {
	// Off cancels an inherited queue.
	Off bool `yaml:"-"`
	// Name defaults to the rule's name.
	Name string `yaml:"name"`
	// Max is the length, dead letters included, at which the queue refuses.
	// Default: 100,000.
	Max int `yaml:"max"`
	// Expires is the age at which a call becomes a dead letter. Default: 24h.
	Expires time.Duration `yaml:"expires"`
	// Order names the resource whose writes keep their order. Default: the URL
	// for PUT, PATCH and DELETE, and the method for gRPC and functions.
	Order Order `yaml:"order"`
	// Keep lists your own headers or metadata that are stored with the call.
	Keep []string `yaml:"keep"`
	// Drop lists those that are left out. A call with one that is in neither
	// list and is not standard, such as a credential, is not queued.
	Drop []string `yaml:"drop"`
}

// Fault makes a share of calls slow or fail, to rehearse an outage.
type Fault struct {
	// Off cancels an inherited fault.
	Off bool `yaml:"-"`
	// Delay holds a call back before it is sent or failed.
	Delay time.Duration `yaml:"delay" policy:"zero"`
	// Status answers with this error status in place of the dependency.
	Status classify.Status `yaml:"status"`
	// Drop fails the call as a reset connection does.
	Drop bool `yaml:"drop"`
	// Ratio is the share of attempts affected. Default: 100%.
	Ratio Ratio `yaml:"ratio"`
	// Until is when the fault ends. It is required.
	Until time.Time `yaml:"until"`
}

// Override scales limits between two times. Overrides that overlap multiply.
type Override struct {
	// Name labels the override in the log and on the status page.
	Name string `yaml:"name"`
	// From is when it begins. Default: at once.
	From time.Time `yaml:"from"`
	// Until is when it ends. It is required.
	Until time.Time `yaml:"until"`
	// Rules names the rules whose limits are scaled. Default: every limit,
	// those of the sections included.
	Rules []string `yaml:"rules" policy:"filled"`
	// ScaleLimits multiplies rates and bursts: 1.5, or 150%, adds half.
	ScaleLimits Ratio `yaml:"scale_limits" policy:"factor"`
}
