// Package explain says which rule governs a call, and where each of its
// settings comes from.
package explain

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spillway/spillway/internal/engine/route"
	"github.com/spillway/spillway/internal/match"
	"github.com/spillway/spillway/policy"
)

// Match is what governs a call in one direction.
type Match struct {
	Direction policy.Direction `json:"direction"`
	Protocol  policy.Protocol  `json:"protocol"`
	Call      string           `json:"call"`
	Rule      string           `json:"rule"`
	// Pattern is empty if the call matches no rule, and so gets the defaults.
	Pattern string `json:"pattern,omitempty"`
	policy.Place
	// Exempt calls have no settings in force.
	Exempt   bool      `json:"exempt"`
	Settings []Setting `json:"settings"`
}

// call is a call as the engine would see it.
type call struct {
	protocol               policy.Protocol
	text, verb, host, path string
	impliedPort            uint16
}

func parseCall(text string) (call, error) {
	c := call{protocol: policy.HTTP, text: strings.TrimSpace(text), verb: "GET"}
	verb, target, hasVerb := strings.Cut(c.text, " ")
	if hasVerb {
		c.verb, target = strings.ToUpper(verb), strings.TrimSpace(target)
	} else {
		target = verb
	}
	switch _, err := match.ParseGRPC(target); {
	case target == "":
		return c, errors.New("the call is empty; write one such as GET /products/42, pkg.Service/Method or db.product")
	case !hasVerb && !strings.Contains(target, "/"):
		c.protocol = policy.Func
		return c, nil
	case !hasVerb && err == nil && looksLikeGRPC(target):
		c.protocol, c.text = policy.GRPC, strings.TrimPrefix(target, "/")
		return c, nil
	case !strings.HasPrefix(target, "/") && !strings.Contains(target, "://"):
		target = "http://" + target
	}
	u, err := url.ParseRequestURI(target)
	if err != nil {
		return c, fmt.Errorf("the call is not an HTTP request such as GET /products/42: %w", errors.Unwrap(err))
	}
	c.host, c.path = u.Host, cmp.Or(u.EscapedPath(), "/")
	_, c.impliedPort = match.Target(u)
	c.text = c.verb + " " + c.host + c.path
	return c, nil
}

// looksLikeGRPC tells pkg.Service/Method from host.example/path by its capitals.
func looksLikeGRPC(target string) bool { return target != strings.ToLower(target) }

// likeliest prefers a reading of text that some rule names. Its look alone does
// not tell db/users.get, a function, from a host and a path.
func (c call) likeliest(cfg policy.Config, text string) call {
	if c.matches(cfg) {
		return c
	}
	text = strings.TrimSpace(text)
	for _, reading := range []call{{protocol: policy.Func, text: text}, {protocol: policy.GRPC, text: strings.TrimPrefix(text, "/")}} {
		if reading.matches(cfg) {
			return reading
		}
	}
	return c
}

func (c call) matches(cfg policy.Config) bool {
	return c.find(cfg.Inbound, policy.Inbound) != nil || c.find(cfg.Outbound, policy.Outbound) != nil
}

// find returns the call's pattern in a section, or nil.
func (c call) find(s policy.Section, direction policy.Direction) *match.Pattern {
	if direction == policy.Inbound {
		c.impliedPort = 0
	}
	table := route.Index(&s)
	switch c.protocol {
	case policy.GRPC:
		return table.GRPC(c.text)
	case policy.Func:
		return table.Func(c.text)
	}
	return table.HTTP(c.verb, c.host, c.path, c.impliedPort)
}

// Call explains a call under a valid policy. With no direction, it explains
// each one in which a rule matches, or failing that, each that is likely.
func Call(cfg policy.Config, text string, direction policy.Direction, now time.Time) ([]Match, error) {
	c, err := parseCall(text)
	if err != nil {
		return nil, err
	}
	c = c.likeliest(cfg, text)
	directions := []policy.Direction{policy.Inbound, policy.Outbound}
	switch {
	case direction != "":
		directions = []policy.Direction{direction}
	case c.protocol == policy.Func && c.find(cfg.Inbound, policy.Inbound) == nil, c.host != "" && !namesHost(c.find(cfg.Inbound, policy.Inbound)):
		directions = directions[1:]
	}
	resolved := cfg.Resolved()
	var matches []Match
	for _, d := range directions {
		matches = append(matches, c.explain(cfg, resolved, d, now))
	}
	if matched := slices.DeleteFunc(slices.Clone(matches), func(m Match) bool { return m.Pattern == "" }); len(matched) > 0 {
		return matched, nil
	}
	if c.protocol == policy.HTTP {
		return matches[:1], nil
	}
	return matches, nil
}

func namesHost(p *match.Pattern) bool { return p != nil && p.Host != "" }

func (c call) explain(cfg, resolved policy.Config, direction policy.Direction, now time.Time) Match {
	written, inForce := cfg.Inbound, resolved.Inbound
	if direction == policy.Outbound {
		written, inForce = cfg.Outbound, resolved.Outbound
	}
	defaultsKey := string(direction) + ".defaults"
	key, own, rule := defaultsKey, written.Defaults, inForce.Defaults
	m := Match{Direction: direction, Protocol: c.protocol, Call: c.text}
	if p := c.find(written, direction); p != nil {
		key, own, rule = fmt.Sprintf("%s.rules[%d]", direction, p.Rule), written.Rules[p.Rule], inForce.Rules[p.Rule]
		m.Pattern = p.Text
	}
	m.Rule, m.Place = rule.Name, cfg.Locate(key)
	m.Exempt = rule.Exempt == policy.On || c.protocol == policy.GRPC && match.Exempt(c.text)

	l := lister{cfg: cfg, direction: direction, settings: []Setting{}}
	if !m.Exempt {
		l.rule(rule, layer{Written, key, valueOf(own)}, layer{Inherited, defaultsKey, valueOf(written.Defaults)})
		l.surroundings(rule, written, inForce, now)
	}
	m.Settings = l.settings
	return m
}

// Print writes matches for a person.
func Print(w io.Writer, matches []Match) {
	for i, m := range matches {
		if i > 0 {
			fmt.Fprintln(w)
		}
		fmt.Fprintf(w, "%s %s call %s\n", m.Direction, m.Protocol, m.Call)
		if m.Pattern == "" {
			fmt.Fprintf(w, "matches no rule, so %s.defaults governs it\n", m.Direction)
		} else {
			fmt.Fprintf(w, "matches rule %q by %q (%s:%d)\n", m.Rule, m.Pattern, m.File, m.Line)
		}
		if m.Exempt {
			fmt.Fprintln(w, "It is exempt, and passes untouched.")
			continue
		}
		fmt.Fprintln(w)
		table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
		for _, s := range m.Settings {
			fmt.Fprintf(table, "  %s\t%s\t%s\n", s.Key, cmp.Or(s.Value, `""`), s.origin())
		}
		table.Flush()
	}
}
