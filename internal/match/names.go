package match

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

// names holds patterns that are a whole name, or a prefix and a star.
type names struct {
	exact    map[string]*Pattern
	prefixes map[string]*Pattern // the key ends in its separator
}

func (n *names) add(name string, p *Pattern) error {
	set := &n.exact
	name, starred := strings.CutSuffix(name, "*")
	if starred {
		set = &n.prefixes
	}
	if other := (*set)[name]; other != nil {
		return &ClashError{Text: p.Text, Other: other, Same: true}
	}
	put(set, name, p)
	return nil
}

// find prefers the whole name, then the longest prefix.
func (n *names) find(name string, separator byte) *Pattern {
	if p := n.exact[name]; p != nil || len(n.prefixes) == 0 {
		return p
	}
	for i := strings.LastIndexByte(name, separator); i >= 0; i = strings.LastIndexByte(name[:i], separator) {
		if p := n.prefixes[name[:i+1]]; p != nil {
			return p
		}
	}
	return nil
}

var grpcPattern = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*/([\w.-]+|\*)$`)

// ParseGRPC reads "pkg.Service/Method" or "pkg.Service/*". A leading slash is
// allowed.
func ParseGRPC(text string) (*Pattern, error) {
	name := strings.TrimPrefix(text, "/")
	if !grpcPattern.MatchString(name) {
		return nil, fmt.Errorf("%q is not a gRPC pattern; write pkg.Service/Method or pkg.Service/*", text)
	}
	service, method, _ := strings.Cut(name, "/")
	p := &Pattern{Text: text, segments: []segment{{text: service}, {text: method}}}
	if method == "*" {
		p.segments[1] = segment{kind: tail}
	}
	return p, nil
}

// AddGRPC adds a pattern in the syntax of ParseGRPC.
func (t *Table) AddGRPC(pattern string, rule int) error {
	p, err := ParseGRPC(pattern)
	if err != nil {
		return err
	}
	p.Rule = rule
	return t.methods.add(strings.TrimPrefix(pattern, "/"), p)
}

// GRPC returns the pattern for "pkg.Service/Method", or nil.
func (t *Table) GRPC(method string) *Pattern { return t.methods.find(method, '/') }

// HasGRPC reports whether there is any gRPC pattern.
func (t *Table) HasGRPC() bool { return t.methods.exact != nil || t.methods.prefixes != nil }

// AddFunc adds a name, or "prefix.*".
func (t *Table) AddFunc(pattern string, rule int) error {
	stem := strings.TrimSuffix(pattern, ".*")
	if stem == "" || strings.Contains(stem, "*") || strings.ContainsFunc(stem, unicode.IsControl) {
		return fmt.Errorf("%q is not a function pattern; write a name such as db.product, or a prefix such as db.*", pattern)
	}
	return t.funcs.add(pattern, &Pattern{Rule: rule, Text: pattern})
}

// Func returns the pattern for a function's name, or nil.
func (t *Table) Func(name string) *Pattern { return t.funcs.find(name, '.') }

// Exempt reports whether "pkg.Service/Method" belongs to gRPC's health or
// reflection service, which no policy governs.
func Exempt(grpcMethod string) bool {
	switch service, _, _ := strings.Cut(grpcMethod, "/"); service {
	case "grpc.health.v1.Health", "grpc.reflection.v1.ServerReflection", "grpc.reflection.v1alpha.ServerReflection":
		return true
	}
	return false
}
