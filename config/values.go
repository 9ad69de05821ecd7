package config

import (
	"strconv"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/yamlfile/notation"
)

// Toggle is On, Off, or zero to inherit.
type Toggle int8

// On sets a Toggle. The constant Off clears one.
const On Toggle = 1

// Ratio is a share: 0.3 is 30%.
type Ratio float64

// String writes the ratio as a policy file does: 30%.
func (r Ratio) String() string {
	switch r {
	case Off:
		return notation.Off
	case Auto:
		return notation.Auto
	}
	return strconv.FormatFloat(float64(r)*100, 'g', 12, 64) + "%"
}

// Rate is a count per period, such as 100/s.
type Rate struct {
	Count float64
	Per   time.Duration
}

// PerSecond returns the rate as a count per second.
func (r Rate) PerSecond() float64 { return r.Count / r.Per.Seconds() }

// String writes the rate as a policy file does: 100/s, or 5/10m.
func (r Rate) String() string {
	if r.Count == Off || r.Count == 0 {
		return notation.Off
	}
	period := r.Per.String()
	if strings.HasSuffix(period, "m0s") {
		period = strings.TrimSuffix(period, "0s")
	}
	if strings.HasSuffix(period, "h0m") {
		period = strings.TrimSuffix(period, "0m")
	}
	switch r.Per {
	case time.Millisecond, time.Second, time.Minute, time.Hour:
		period = period[1:]
	}
	return strconv.FormatFloat(r.Count, 'f', -1, 64) + "/" + period
}

// Delay is a fixed time or a percentile of measured latency. Set one field.
type Delay struct {
	Fixed time.Duration
	// Percentile is 0.95 for p95.
	Percentile Ratio
}

// String writes the delay as a policy file does: 50ms, or p95.
func (d Delay) String() string {
	if d.Percentile != 0 {
		return "p" + strings.TrimSuffix(d.Percentile.String(), "%")
	}
	return d.Fixed.String()
}

// Priority orders calls under overload: the lowest is refused first.
type Priority int8

// The priorities. The zero Priority inherits.
const (
	Low Priority = iota + 1
	Normal
	High
	Critical
)

var priorityWords = [...]string{Low: "low", Normal: "normal", High: "high", Critical: "critical"}

// String returns the priority's name, or "" if it is none of the four.
func (p Priority) String() string {
	if p < Low || p > Critical {
		return ""
	}
	return priorityWords[p]
}

// ParsePriority reads a priority's name, in any case.
func ParsePriority(name string) (Priority, bool) {
	for p := Low; p <= Critical; p++ {
		if strings.EqualFold(name, priorityWords[p]) {
			return p, true
		}
	}
	return 0, false
}

// Mode says whether a rule's refusals take effect.
type Mode string

// The modes.
const (
	Enforce Mode = "enforce"
	// Shadow reports what would be refused, and lets it through.
	Shadow Mode = "shadow"
)

func (Mode) choices() []string { return choiceWords(Enforce, Shadow) }

// Algorithm is how a limit counts.
type Algorithm string

// The algorithms.
const (
	// TokenBucket allows a burst, then the rate.
	TokenBucket Algorithm = "token_bucket"
	// LeakyBucket spaces calls evenly, queueing each for up to MaxWait.
	LeakyBucket Algorithm = "leaky_bucket"
	// SlidingWindow allows the count in any stretch of one period.
	SlidingWindow Algorithm = "sliding_window"
	// FixedWindow allows the count in each period of the clock.
	FixedWindow Algorithm = "fixed_window"
)

func (Algorithm) choices() []string {
	return choiceWords(TokenBucket, LeakyBucket, SlidingWindow, FixedWindow)
}

// Scope says who shares a limit.
type Scope string

// The scopes.
const (
	// Local gives each instance the whole rate.
	Local Scope = "local"
	// ClusterWide shares the rate among all instances, through the Store.
	ClusterWide Scope = "cluster"
)

func (Scope) choices() []string { return choiceWords(Local, ClusterWide) }

// StoreFailure says what a cluster limit does while its store is away.
type StoreFailure string

// The choices.
const (
	// ShareRate gives each instance an equal share of the rate.
	ShareRate StoreFailure = "share"
	AllowAll  StoreFailure = "allow"
	RefuseAll StoreFailure = "refuse"
)

func (StoreFailure) choices() []string { return choiceWords(ShareRate, AllowAll, RefuseAll) }

// Force pins a breaker.
type Force string

// The pins. ForceOff cancels an inherited one.
const (
	ForceOpen   Force = "open"
	ForceClosed Force = "closed"
	ForceOff    Force = "off"
)

func (Force) choices() []string { return choiceWords(ForceOpen, ForceClosed, ForceOff) }

// Key names what calls are told apart by: one of the constants, or
// "header:NAME", "path:NAME" or "key:NAME" (see WithKey).
type Key string

// The keys that take no name. PerIP and PerCaller are inbound only.
const (
	PerMethod Key = "method"
	PerRule   Key = "rule"
	PerIP     Key = "ip"
	PerCaller Key = "caller"
)

// Direction tells calls that a service answers from calls that it makes.
type Direction string

// The directions.
const (
	Inbound  Direction = "inbound"
	Outbound Direction = "outbound"
)

// Protocol is how a call travels.
type Protocol string

// The protocols, named as the keys that match them.
const (
	HTTP Protocol = "http"
	GRPC Protocol = "grpc"
	Func Protocol = "func"
)

// choice is a string type with a fixed set of values.
type choice interface{ choices() []string }

func choiceWords[T ~string](values ...T) []string {
	words := make([]string, len(values))
	for i, value := range values {
		words[i] = string(value)
	}
	return words
}
