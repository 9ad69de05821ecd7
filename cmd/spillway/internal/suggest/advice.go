package suggest

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/spillway/spillway/cmd/spillway/internal/load"
	"github.com/spillway/spillway/policy"
)

const (
	// minCalls is the least that shows a tail or a peak.
	minCalls = 100
	// Traffic in which more than this share fails is not the usual.
	maxFailedShare = 0.05
	// tailFactor and peakFactor are the room that a timeout and a limit leave.
	tailFactor = 3
	peakFactor = 2
	// A timeout outlasts a lost packet, and a handler outlasts one that it waits for.
	minOutboundTimeout = 500 * time.Millisecond
	minInboundTimeout  = time.Second
	// pause is a hiccup that a bulkhead must ride out, however quick the calls are.
	pause       = 250 * time.Millisecond
	minBulkhead = 10
	// otherMethod is the engine's name for calls that it could not tell apart.
	otherMethod = "_OTHER"
)

// ruleID is a rule of the present policy, by name, or else a new one.
type ruleID struct {
	direction policy.Direction
	name      string
	protocol  policy.Protocol
	pattern   string
}

func (id ruleID) isNew() bool { return id.name == "" }

// advice is what the evidence calls for in one rule.
type advice struct {
	ruleID
	evidence
	// present is the rule in force, or the defaults for a new one.
	present  *policy.Rule
	settings []setting
	// notes say what was not set, and why.
	notes []string
}

// setting is one key of a rule, with its value as YAML.
type setting struct {
	key, value, why string
	// shadow says that the rule must then be in shadow mode.
	shadow bool
}

// advise also returns notes on the calls that no rule could match.
func (w *Watch) advise(present policy.Config) (all []*advice, notes []string) {
	rules := rulesByID(present.Resolved())
	type place struct {
		ruleID
		instance, target string
	}
	byID, peaks, unnamed := map[ruleID]*advice{}, map[place]evidence{}, map[policy.Direction]uint64{}
	for key, s := range w.series {
		id := ruleID{direction: key.route.Direction, name: s.rule}
		rule := rules[id]
		if rule == nil {
			rule = rules[ruleID{direction: id.direction}]
			id = ruleID{direction: id.direction, protocol: key.route.Protocol, pattern: patternOf(key.route)}
		}
		if id.isNew() && id.pattern == "" {
			unnamed[id.direction] += s.calls
			continue
		}
		a := cmp.Or(byID[id], &advice{ruleID: id, present: rule})
		byID[id] = a
		a.join(&s.evidence)
		// A bulkhead covers a rule's calls to one target, from one instance.
		at := place{id, key.instance, key.route.Target}
		sum := evidence{peakRate: peaks[at].peakRate + s.peakRate, peakInFlight: peaks[at].peakInFlight + s.peakInFlight}
		peaks[at] = sum
		a.peakRate, a.peakInFlight = max(a.peakRate, sum.peakRate), max(a.peakInFlight, sum.peakInFlight)
	}
	all = slices.SortedFunc(maps.Values(byID), func(a, b *advice) int {
		return cmp.Or(cmp.Compare(a.direction, b.direction), cmp.Compare(a.name, b.name), cmp.Compare(a.protocol, b.protocol), cmp.Compare(a.pattern, b.pattern))
	})
	for _, a := range all {
		a.weigh()
	}
	for _, direction := range slices.Sorted(maps.Keys(unnamed)) {
		if unnamed[direction] > 0 {
			notes = append(notes, fmt.Sprintf("%d %s calls get no rule, since their routes have no name.", unnamed[direction], direction))
		}
	}
	return all, notes
}

// rulesByID has each section's defaults under no name.
func rulesByID(cfg policy.Config) map[ruleID]*policy.Rule {
	rules := map[ruleID]*policy.Rule{}
	for direction, section := range map[policy.Direction]policy.Section{policy.Inbound: cfg.Inbound, policy.Outbound: cfg.Outbound} {
		rules[ruleID{direction: direction}] = &section.Defaults
		for _, rule := range section.Rules {
			rules[ruleID{direction: direction, name: rule.Name}] = &rule
		}
	}
	return rules
}

// patternOf is as narrow as what is known of a route, so that its figures do not
// bind calls that were never seen. It is empty if nothing is known.
func patternOf(route policy.Route) string {
	switch {
	case route.Method == otherMethod:
		return ""
	case route.Protocol != policy.HTTP:
		return route.Method
	case route.Direction == policy.Outbound:
		return route.Method + " " + route.Target + cmp.Or(route.Pattern, "/")
	case route.Pattern == "":
		return ""
	}
	return route.Method + " " + route.Pattern
}

func (a *advice) note(format string, args ...any) {
	a.notes = append(a.notes, fmt.Sprintf(format, args...))
}

func (a *advice) weigh() {
	switch {
	case a.sent < minCalls:
		a.note("too little traffic, %d of the %d calls that it takes", a.sent, minCalls)
	case float64(a.failed) > maxFailedShare*float64(a.sent):
		a.note("%d of %d calls failed, so this is not its usual traffic", a.failed, a.sent)
	default:
		a.weighTimeout()
		a.weighBulkhead()
		a.weighLimit()
	}
}

func (a *advice) weighTimeout() {
	if a.present.Timeout == policy.Off && !a.isNew() {
		return
	}
	if a.outlivesItsAnswer() {
		a.note("timeout, since calls stay open after they are answered, as streams and downloads do")
		return
	}
	least := minOutboundTimeout
	if a.direction == policy.Inbound {
		least = minInboundTimeout
	}
	timeout := max(least, time.Duration(roundUp(float64(tailFactor*a.tail))))
	why := fmt.Sprintf("%d times the worst p99.9, %v, of %d calls", tailFactor, load.Round(a.tail), a.sent)
	if tailFactor*a.tail < least {
		why = fmt.Sprintf("the least that is advised; the worst p99.9 of %d calls was %v", a.sent, load.Round(a.tail))
	}
	if timeout != a.present.Timeout {
		a.settings = append(a.settings, setting{key: "timeout", value: timeout.String(), why: why})
	}
}

func (a *advice) weighBulkhead() {
	own := a.present.Bulkhead
	if own != nil && own.Pool != "" {
		return
	}
	// Calls come at random, so the number in flight is a Poisson one.
	stay := max(a.tail, pause)
	expected := a.peakRate * stay.Seconds()
	inFlight := peakFactor * max(float64(a.peakInFlight), expected)
	size := max(minBulkhead, int(roundUp(inFlight+3*math.Sqrt(inFlight))))
	why := fmt.Sprintf("%d times the %.0f in flight if the peak of %.0f/s took %v, and room for bursts", peakFactor, expected, a.peakRate, load.Round(stay))
	if float64(a.peakInFlight) > expected {
		why = fmt.Sprintf("%d times the %d seen in flight, and room for bursts", peakFactor, a.peakInFlight)
	}
	if own == nil || own.Max != size {
		a.bound(setting{key: "bulkhead", value: fmt.Sprintf("{max: %d}", size), why: why})
	}
}

// weighLimit leaves a limit that is written alone: that is someone's decision.
func (a *advice) weighLimit() {
	if a.direction == policy.Inbound && len(a.present.Limits) == 0 {
		a.bound(setting{key: "limits", value: fmt.Sprintf("[{rate: %.0f/s}]", roundUp(peakFactor*a.peakRate)),
			why: fmt.Sprintf("%d times the peak of %.0f/s on one instance", peakFactor, a.peakRate)})
	}
}

// bound adds a setting that refuses calls. Inbound, it goes in shadow mode,
// unless that would also turn off what the rule enforces now.
func (a *advice) bound(s setting) {
	rule := a.present
	s.shadow = a.direction == policy.Inbound && rule.Mode != policy.Shadow
	if s.shadow && (len(rule.Limits) > 0 || rule.Bulkhead != nil || rule.Switch != "") {
		a.note("%s (%s), since shadow mode would lift what this rule enforces", s, s.why)
		return
	}
	a.settings = append(a.settings, s)
}

func (s setting) String() string { return s.key + " " + s.value }

// roundUp keeps two digits, and no fraction.
func roundUp(x float64) float64 {
	unit := max(1, math.Pow(10, math.Floor(math.Log10(x))-1))
	return math.Ceil(x/unit) * unit
}
