package check

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/match"
	"github.com/spillway/spillway/policy"
)

// service is one valid policy.
type service struct {
	written, resolved policy.Config
	// inbound and outbound hold a section's rules, with its defaults last.
	inbound, outbound []*rule
	// anyCall leads to every outbound rule. Inbound rules with no `calls` lead
	// to it, so that edges grow with the rules and not with their square.
	anyCall *rule
}

// rule is a node in the graph of calls. An inbound rule leads to the outbound
// rules that it uses, and those lead to their callees' inbound rules.
type rule struct {
	policy.Rule // in force
	service     *service
	direction   policy.Direction
	key         string
	own         *policy.Rule
	patterns    []*match.Pattern
	next        []*rule
	// caller is, of the nearest rules upstream that set a deadline, the one with the
	// longest. It is nil if a call can come with none.
	caller *rule
}

func newService(cfg policy.Config) *service {
	s := &service{written: cfg, resolved: cfg.Resolved()}
	s.inbound = s.section(policy.Inbound, &s.written.Inbound, &s.resolved.Inbound)
	s.outbound = s.section(policy.Outbound, &s.written.Outbound, &s.resolved.Outbound)
	s.anyCall = &rule{service: s, next: s.outbound}
	if reflect.ValueOf(cfg.Outbound).IsZero() { // it says nothing of making calls
		s.anyCall.next = nil
	}
	return s
}

func (s *service) section(direction policy.Direction, written, resolved *policy.Section) []*rule {
	var rules []*rule
	for i, inForce := range resolved.Rules {
		r := &rule{Rule: inForce, service: s, direction: direction, key: fmt.Sprintf("%s.rules[%d]", direction, i), own: &written.Rules[i]}
		parse := match.ParseHTTP
		if len(r.GRPC) > 0 {
			parse = match.ParseGRPC
		}
		for _, text := range slices.Concat(r.HTTP, r.GRPC) {
			p, _ := parse(text) // the policy is valid
			r.patterns = append(r.patterns, p)
		}
		rules = append(rules, r)
	}
	return append(rules, &rule{Rule: resolved.Defaults, service: s, direction: direction, key: string(direction) + ".defaults", own: &written.Defaults})
}

// defaults returns the section's defaults, as written.
func (r *rule) defaults() *policy.Rule {
	if r.direction == policy.Inbound {
		return &r.service.written.Inbound.Defaults
	}
	return &r.service.written.Outbound.Defaults
}

func (r *rule) isDefaults() bool { return r.own == r.defaults() }

func (r *rule) exempt() bool { return r.Exempt == policy.On }

// place locates one of the rule's keys: in the rule, or where it inherits it.
func (r *rule) place(key string, writes func(*policy.Rule) bool) policy.Place {
	if !writes(r.own) && writes(r.defaults()) {
		return r.service.written.Locate(string(r.direction) + ".defaults." + key)
	}
	return r.service.written.Locate(r.key + "." + key)
}

func (r *rule) start() policy.Place { return r.service.written.Locate(r.key) }

func (r *rule) String() string {
	return strings.TrimSpace(fmt.Sprintf("%s %s rule %q", r.service.written.Service, r.direction, r.Name))
}

func cite(p policy.Place) string { return fmt.Sprintf("%s:%d", p.File, p.Line) }

// link draws the edges, and returns every node.
func (c *checker) link(services []*service) (all []*rule) {
	named := map[string]*service{}
	for _, s := range services {
		name := s.written.Service
		first := named[name]
		if first != nil {
			c.find(Link, s.written.Locate("service"), "%s is also the policy of %q; check one file for each service", cite(first.written.Locate("service")), name)
		} else if name != "" {
			named[name] = s
		}
	}
	called := map[*rule]bool{}
	for _, s := range services {
		for _, r := range s.outbound {
			callee := named[r.Service]
			if callee != nil {
				r.next = c.reaches(r, callee)
			} else if r.Service != "" {
				place := r.place("service", func(w *policy.Rule) bool { return w.Service != "" })
				c.note(Link, place, "no valid file given has `service: %s`, so the chain is not followed there", r.Service)
			}
			for _, target := range r.next {
				called[target] = true
			}
		}
	}
	for _, s := range services {
		s.linkCalls(called)
		all = append(append(append(all, s.inbound...), s.anyCall), s.outbound...)
	}
	return all
}

// linkCalls assumes nothing of the defaults of a service that has rules for its
// routes, unless a caller is known to end up there.
func (s *service) linkCalls(called map[*rule]bool) {
	named := map[string]*rule{}
	for _, r := range s.outbound {
		named[r.Name] = r
	}
	hasRoutes := slices.ContainsFunc(s.inbound, func(r *rule) bool { return !r.isDefaults() && !r.exempt() })
	for _, r := range s.inbound {
		for _, name := range r.Calls {
			r.next = append(r.next, named[name])
		}
		if r.Calls == nil && !r.exempt() && (!r.isDefaults() || !hasRoutes || called[r]) {
			r.next = []*rule{s.anyCall}
		}
	}
}

// reaches returns the callee's rules that r's calls can match. Hosts are left
// aside: the name that a caller dials need not be the one that a callee sees.
func (c *checker) reaches(r *rule, callee *service) []*rule {
	defaults := callee.inbound[len(callee.inbound)-1]
	if len(r.patterns) == 0 { // a function, or the defaults: any call is possible
		return callee.inbound
	}
	var reached []*rule
	seen := map[*rule]bool{}
	reach := func(target *rule) {
		if !seen[target] {
			seen[target], reached = true, append(reached, target)
		}
	}
	for _, p := range r.patterns {
		targets := r.overlapping(p, callee.inbound)
		if len(targets) == 0 {
			reach(defaults)
		}
		// The narrowest pattern that takes all of p's calls hides those wider.
		var narrowest *match.Pattern
		for _, t := range targets {
			if t.pattern.Covers(p) && (narrowest == nil || narrowest.Covers(t.pattern)) {
				narrowest = t.pattern
			}
		}
		// The callee may well have no methods but those that it names.
		if narrowest == nil && len(targets) > 0 && (defaults.Timeout > 0 || len(defaults.Limits) > 0) {
			c.note(Link, r.start(), "calls to %s that match no rule of %s get its defaults (%s), which are not compared with this rule; give it a rule that takes them all",
				p.Text, callee.written.Service, cite(defaults.start()))
		}
		siblings := r.overlapping(p, r.service.outbound)
		for _, t := range targets {
			hidden := narrowest != nil && narrower(narrowest, t.pattern)
			taken := slices.ContainsFunc(siblings, func(s candidate) bool {
				return s.pattern.Host == p.Host && narrower(s.pattern, p) && s.pattern.Covers(t.pattern)
			})
			if !hidden && !taken {
				reach(t.rule)
			}
		}
	}
	return reached
}

type candidate struct {
	rule    *rule
	pattern *match.Pattern
}

// overlapping returns the patterns among rules that share calls with r's p.
func (r *rule) overlapping(p *match.Pattern, rules []*rule) (found []candidate) {
	for _, other := range rules {
		for _, q := range other.patterns {
			if (len(other.GRPC) > 0) == (len(r.GRPC) > 0) && p.Overlaps(q) {
				found = append(found, candidate{other, q})
			}
		}
	}
	return found
}

func narrower(p, q *match.Pattern) bool { return q.Covers(p) && !p.Covers(q) }

// sortedBy returns the rules for which key is above zero, least first.
func sortedBy[K cmp.Ordered](rules []*rule, key func(*rule) K) []*rule {
	var zero K
	rules = slices.DeleteFunc(slices.Clone(rules), func(r *rule) bool { return key(r) <= zero })
	slices.SortStableFunc(rules, func(a, b *rule) int { return cmp.Compare(key(a), key(b)) })
	return rules
}
