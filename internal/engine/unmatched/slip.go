package unmatched

import (
	"slices"
	"strings"
	"unicode"

	"github.com/agnivade/levenshtein"

	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/match"
	"github.com/spillway/spillway/observe"
)

// name is a pattern, or a route's name, cut into words.
type name struct {
	protocol   config.Protocol
	text, verb string
	// host and words are the parts that are compared.
	host, words []string
	// prefix says that a pattern also matches longer names.
	prefix bool
}

// anyWord stands for a wildcard of a path, whatever it is called.
const anyWord = "{}"

func wordsOf(text string) []string {
	words := strings.FieldsFunc(text, func(r rune) bool { return r == '.' || r == '/' || r == ':' })
	for i, word := range words {
		if strings.HasPrefix(word, "{") {
			words[i] = anyWord
		}
	}
	return words
}

func patternsOf(rule *config.Rule) (all []name) {
	dotted := func(protocol config.Protocol, text string) name {
		start, prefix := strings.CutSuffix(text, "*")
		return name{protocol: protocol, text: text, words: wordsOf(start), prefix: prefix}
	}
	for _, text := range rule.GRPC {
		all = append(all, dotted(config.GRPC, text))
	}
	for _, text := range rule.Func {
		all = append(all, dotted(config.Func, text))
	}
	for _, text := range rule.HTTP {
		p, _ := match.ParseHTTP(text) // The policy is valid.
		path := p.Path
		if p.IsPrefix() {
			path = path[:strings.LastIndexByte(path, '/')]
		}
		all = append(all, name{config.HTTP, text, p.Verb, wordsOf(p.Host), wordsOf(path), p.IsPrefix()})
	}
	return all
}

func nameOf(r *observe.Route) name {
	if r.Protocol != config.HTTP {
		return name{protocol: r.Protocol, text: r.Method, words: wordsOf(r.Method)}
	}
	return name{config.HTTP, r.Method + " " + r.Target + r.Pattern, r.Method, wordsOf(r.Target), wordsOf(r.Pattern), false}
}

// meant reports whether a pattern looks like a slip for one that matches the route.
func (pattern *name) meant(route *name) bool {
	switch {
	case pattern.protocol != route.protocol, pattern.verb != "" && pattern.verb != route.verb:
		return false
	case len(pattern.host) > 0 && len(route.host) > 0: // An outbound route has no path of its own.
		return oneSlip(pattern.host, route.host, true)
	case pattern.protocol == config.GRPC && lacksPackage(pattern, route):
		return true
	}
	return oneSlip(pattern.words, route.words, pattern.prefix)
}

// lacksPackage reports that a pattern has left out the start of a gRPC service's name.
func lacksPackage(pattern, route *name) bool {
	called := route.words
	if pattern.prefix && len(called) > 0 {
		called = called[:len(called)-1]
	}
	extra := len(called) - len(pattern.words)
	return extra > 0 && slices.Equal(pattern.words, called[extra:])
}

// oneSlip reports that exactly one word differs, and by a slip.
func oneSlip(written, called []string, prefix bool) bool {
	if len(called) < len(written) || len(called) > len(written) && !prefix {
		return false
	}
	slips := 0
	for i, word := range written {
		if word == called[i] {
			continue
		}
		slips++
		if slips > 1 || !isSlip(word, called[i]) {
			return false
		}
	}
	return slips == 1
}

// Words of these lengths may be off by one letter, and by two.
const oneOffFrom, twoOffFrom = 4, 8

// isSlip tells a typing error from a sibling's name, such as GetUser beside
// SetUser, or v1 beside v2.
func isSlip(written, called string) bool {
	a, b := strings.ToLower(written), strings.ToLower(called)
	length := max(len(a), len(b))
	switch {
	case a == b:
		return true
	case a[0] != b[0], length < oneOffFrom, length-min(len(a), len(b)) > 2, withoutDigits(a) == withoutDigits(b):
		return false
	}
	distance := levenshtein.ComputeDistance(a, b)
	return distance == 1 || distance == 2 && (length >= twoOffFrom || sameLetters(a, b))
}

func withoutDigits(word string) string {
	return strings.Join(strings.FieldsFunc(word, unicode.IsDigit), "")
}

func sameLetters(a, b string) bool {
	return slices.Equal(slices.Sorted(slices.Values([]byte(a))), slices.Sorted(slices.Values([]byte(b))))
}
