package admin

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway/observe"
	"github.com/spillway/spillway/policy"
)

// report is the JSON that the page draws. docs/operating.md describes it.
type report struct {
	Format int `json:"format"`
	identity
	policy.Status
	// Routes hides those of Status, which are under Groups.
	Routes     struct{}  `json:"routes,omitzero"`
	Closed     bool      `json:"closed"`
	PolicyText string    `json:"policy_text,omitempty"`
	Findings   []finding `json:"findings"`
	// Alterations are the settings in force that weaken, force or test the protection.
	Alterations []finding `json:"alterations"`
	Traffic     traffic   `json:"traffic"`
	// Reasons lists every reason for which a call can be refused.
	Reasons []policy.Reason `json:"reasons"`
	// Times holds the end of each frame, in Unix milliseconds. Every series
	// has one value for each.
	Times []int64 `json:"times"`
	// Trimmed says that the older values leave out the quietest methods.
	Trimmed      bool      `json:"trimmed"`
	ShedderLevel []float32 `json:"shedder_level"`
	// GroupCount and MethodCount count what matches the filter, listed or not.
	GroupCount  int      `json:"group_count"`
	MethodCount int      `json:"method_count"`
	Groups      []*group `json:"groups"`
	// Limits holds those with recent keys, each once, and LimitCount counts them.
	LimitCount int          `json:"limit_count"`
	Limits     []keyedLimit `json:"limits"`
	// Replicas hides those of Status, and PlaceCount counts its groups, listed or not.
	Replicas   []replicaGroup `json:"replicas"`
	PlaceCount int            `json:"place_count"`
}

// identity tells one engine's page from another's.
type identity struct {
	// Instance is random, and Host is the machine's own name for itself.
	Instance string `json:"instance"`
	Host     string `json:"host"`
}

// traffic sums up every method's recent calls.
type traffic struct {
	PerSecond       float32 `json:"per_second"`
	ErrorsPerSecond float32 `json:"errors_per_second"`
	// P99 is that of the slowest method.
	P99 time.Duration `json:"p99_ns"`
}

// groupKey is one rule's calls to one dependency, or into this service.
type groupKey struct {
	Direction policy.Direction `json:"direction"`
	Rule      string           `json:"rule"`
	Target    string           `json:"target,omitempty"`
}

type group struct {
	groupKey
	Name     string   `json:"name"`
	Severity severity `json:"severity"`
	// Breaker is the worst state among the methods.
	Breaker     policy.BreakerState  `json:"breaker,omitempty"`
	PerSecond   map[string]float32   `json:"per_second"`
	InFlight    int                  `json:"in_flight"`
	Series      map[string][]float32 `json:"series,omitzero"`
	MethodCount int                  `json:"method_count"`
	Methods     []*method            `json:"methods"`

	recent tally
}

type method struct {
	policy.RouteStatus
	Name      string             `json:"name"`
	Severity  severity           `json:"severity"`
	PerSecond map[string]float32 `json:"per_second"`
	// Limits hides those of RouteStatus.
	Limits []limitUse `json:"limits,omitempty"`

	recent tally
	mark   mark
	rule   ruleSettings
	// standing holds the reasons for recent refusals that still apply.
	standing []policy.Reason
	trouble  trouble
}

// selection is the part of a report that was asked for.
type selection struct {
	filter                                    string
	groups, methods, limits, places, replicas int
	series                                    bool
}

// matches looks for every word of the filter among a method's names. A filter
// in double quotes is the whole name of a method.
func (s selection) matches(m *method) bool {
	if len(s.filter) > 1 && s.filter[0] == '"' && s.filter[len(s.filter)-1] == '"' {
		return m.Name == s.filter[1:len(s.filter)-1]
	}
	names := strings.ToLower(strings.Join([]string{m.Name, m.Rule, m.Target, string(m.Direction)}, " "))
	for word := range strings.FieldsSeq(strings.ToLower(s.filter)) {
		if !strings.Contains(names, word) {
			return false
		}
	}
	return true
}

func newReport(v *view, want selection) *report {
	methods := methodsOf(v)
	groups := groupsOf(methods)
	replicas := replicasOf(&v.status)
	// Findings cover everything: a filter must not hide an outage.
	r := &report{
		Format: 1, Status: v.status, Findings: findings(v, groups, replicas), Alterations: v.settings.inForce(v.status.At),
		Traffic: trafficOf(v, methods), Reasons: observe.Reasons[:], Times: []int64{}, ShedderLevel: []float32{},
	}
	if want.filter != "" {
		methods = slices.DeleteFunc(methods, func(m *method) bool { return !want.matches(m) })
		groups = groupsOf(methods)
	}
	r.GroupCount, r.MethodCount, r.Groups = len(groups), len(methods), first(groups, want.groups)
	r.LimitCount, r.Limits = limitsOf(v, methods, want.limits)
	r.PlaceCount, r.Replicas = len(replicas), first(replicas, want.places)
	for i := range r.Replicas {
		r.Replicas[i].Replicas = first(r.Replicas[i].Replicas, want.replicas)
	}
	if want.series {
		for _, f := range v.frames {
			r.Times = append(r.Times, f.to.UnixMilli())
			r.ShedderLevel = append(r.ShedderLevel, rounded(f.shed))
			r.Trimmed = r.Trimmed || f.trimmed
		}
		chart(v, r.Groups)
	}
	for _, g := range r.Groups {
		g.PerSecond = g.recent.rates(v.seconds())
		g.Methods = first(g.Methods, want.methods)
		for _, m := range g.Methods {
			m.measure(v)
		}
	}
	return r
}

func trafficOf(v *view, methods []*method) traffic {
	var all tally
	var slowest time.Duration
	for _, m := range methods {
		all.add(&m.recent)
		if m.recent.sent() >= minCalls {
			slowest = max(slowest, m.P99)
		}
	}
	return traffic{rounded(float64(all.calls()) / v.seconds()), rounded(float64(all[errorCalls]) / v.seconds()), slowest}
}

// methodsOf judges every route, and puts the worst first.
func methodsOf(v *view) []*method {
	methods := make([]*method, len(v.status.Routes))
	byRoute := make(map[uint64]*method, len(methods))
	for i, r := range v.status.Routes {
		methods[i] = &method{RouteStatus: r, Name: methodName(r.Route), mark: v.routes[r.ID], rule: v.settings.rules[ruleKey{r.Direction, r.Rule}]}
		byRoute[r.ID] = methods[i]
	}
	for _, f := range v.recent {
		for i := range f.points {
			m := byRoute[f.points[i].route]
			if m != nil {
				m.recent.add(&f.points[i].counts)
			}
		}
	}
	for _, m := range methods {
		m.standing = standingReasons(v, m)
		m.trouble, m.Severity = judge(v, m)
	}
	// Healthy rows go by name, not traffic, so that they stay where they are.
	slices.SortFunc(methods, func(a, b *method) int {
		return cmp.Or(cmp.Compare(b.Severity, a.Severity), cmp.Compare(b.trouble, a.trouble),
			trueFirst(a.recent.calls() > 0, b.recent.calls() > 0),
			cmp.Compare(a.Name, b.Name), cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.Target, b.Target))
	})
	return methods
}

func methodName(r policy.Route) string { return strings.TrimSpace(r.Method + " " + r.Pattern) }

func (m *method) measure(v *view) {
	m.PerSecond = m.recent.rates(v.seconds())
	for _, limit := range m.RouteStatus.Limits {
		limit.Keys = nil // The report lists them once.
		m.Limits = append(m.Limits, useOf(v, limit))
	}
}

// groupsOf keeps the order of the methods within each group, and puts the
// worst group first. A dependency goes before the inbound calls that it harms.
func groupsOf(methods []*method) []*group {
	groups := []*group{}
	byKey := map[groupKey]*group{}
	for _, m := range methods {
		key := groupKey{m.Direction, m.Rule, m.Target}
		g := byKey[key]
		if g == nil {
			g = &group{groupKey: key, Name: groupName(key), Severity: m.Severity}
			byKey[key] = g
			groups = append(groups, g)
		}
		g.Methods = append(g.Methods, m)
		g.MethodCount++
		g.InFlight += m.InFlight
		g.recent.add(&m.recent)
		if g.Breaker == "" || levelOf(m.Breaker) > levelOf(g.Breaker) {
			g.Breaker = m.Breaker
		}
	}
	slices.SortFunc(groups, func(a, b *group) int {
		return cmp.Or(cmp.Compare(b.Severity, a.Severity), trueFirst(a.active(), b.active()),
			trueFirst(a.Direction == policy.Outbound, b.Direction == policy.Outbound),
			cmp.Compare(b.Methods[0].trouble, a.Methods[0].trouble), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Target, b.Target))
	})
	return groups
}

func (g *group) active() bool { return g.Severity != healthy || g.recent.calls() > 0 || g.InFlight > 0 }

// groupName is what a person would call a group: its rule, if it has one.
func groupName(key groupKey) string {
	switch {
	case key.Rule != policy.DefaultRule:
		return key.Rule
	case key.Direction == policy.Inbound:
		return "this service"
	}
	return cmp.Or(key.Target, "functions")
}

// chart fills in the groups' series. Counts and calls in flight add up over
// the methods; latency and the breaker are those of the worst one.
func chart(v *view, groups []*group) {
	owner := map[uint64]*group{}
	for _, g := range groups {
		g.Series = map[string][]float32{}
		for _, m := range g.Methods {
			owner[m.ID] = g
		}
	}
	for i, f := range v.frames {
		for g, sum := range f.sumBy(owner) {
			set := func(name string, value float32) {
				if value == 0 {
					return
				}
				if g.Series[name] == nil {
					g.Series[name] = make([]float32, len(v.frames))
				}
				g.Series[name][i] = value
			}
			for name, rate := range sum.counts.rates(max(0.5, f.to.Sub(f.from).Seconds())) {
				set(name, rate)
			}
			set("p50_ms", sum.p50)
			set("p99_ms", sum.p99)
			set("in_flight", float32(sum.inFlight))
			set("breaker", float32(sum.breaker))
		}
	}
}

func (f *frame) sumBy(owner map[uint64]*group) map[*group]*point {
	sums := map[*group]*point{}
	for i := range f.points {
		p := &f.points[i]
		g := owner[p.route]
		if g == nil {
			continue
		}
		sum := sums[g]
		if sum == nil {
			sum = &point{}
			sums[g] = sum
		}
		sum.counts.add(&p.counts)
		sum.inFlight += p.inFlight
		sum.p50, sum.p99, sum.breaker = max(sum.p50, p.p50), max(sum.p99, p.p99), max(sum.breaker, p.breaker)
	}
	return sums
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

func first[T any](list []T, n int) []T { return list[:min(n, len(list))] }

func millis(d time.Duration) float32 { return float32(d.Microseconds()) / 1000 }

// rounded keeps the JSON short.
func rounded(x float64) float32 { return float32(math.Round(x*100) / 100) }
