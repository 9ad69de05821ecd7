// Package check finds what is unsound in valid policies, within each file and
// along the chains of calls between them.
package check

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spillway/spillway/policy"
)

// File is a parsed policy, or the reason why it is invalid.
type File struct {
	Config  policy.Config
	Invalid *policy.ConfigError
}

// Kind sorts findings.
type Kind string

// The kinds.
const (
	Invalid       Kind = "invalid"
	Link          Kind = "link"
	Timeout       Kind = "timeout"
	Attempts      Kind = "attempts"
	Amplification Kind = "amplification"
	Breaker       Kind = "breaker"
	Limit         Kind = "limit"
	Unreachable   Kind = "unreachable"
	Priority      Kind = "priority"
	Expired       Kind = "expired"
	NoEffect      Kind = "no_effect"
	Order         Kind = "order"
)

// Finding is one thing to mend, or as a note, to know.
type Finding struct {
	Kind Kind `json:"kind"`
	policy.Problem
}

// Report is the result of a check.
type Report struct {
	Files    int       `json:"files"`
	Findings []Finding `json:"findings"`
	Notes    []Finding `json:"notes"`
	// Accepted holds the findings that their files accept, which are not in Findings.
	Accepted []Accepted `json:"accepted"`
	// Worst is the chain on which retries multiply most, if any chain has two
	// hops that retry, and no calls go round in a cycle.
	Worst *Chain `json:"worst_amplification,omitempty"`
}

// checker gathers a report.
type checker struct {
	Report
	// said keeps a fault in the defaults from being told for each rule.
	said map[topic]bool
}

type topic struct {
	kind  Kind
	place policy.Place
}

func (c *checker) add(list *[]Finding, kind Kind, place policy.Place, message string) {
	if !c.said[topic{kind, place}] {
		c.said[topic{kind, place}] = true
		*list = append(*list, Finding{kind, policy.Problem{Place: place, Message: message}})
	}
}

func (c *checker) find(kind Kind, place policy.Place, format string, args ...any) {
	c.add(&c.Findings, kind, place, fmt.Sprintf(format, args...))
}

func (c *checker) note(kind Kind, place policy.Place, format string, args ...any) {
	c.add(&c.Notes, kind, place, fmt.Sprintf(format, args...))
}

// Files checks a set of policies as of now.
func Files(files []File, now time.Time) Report {
	c := &checker{Files: len(files), Findings: []Finding{}, Notes: []Finding{}, Accepted: []Accepted{}, said: map[topic]bool{}}
	var services []*service
	for _, f := range files {
		if f.Invalid == nil {
			services = append(services, newService(f.Config))
			continue
		}
		for _, p := range f.Invalid.Problems {
			c.Findings = append(c.Findings, Finding{Invalid, p})
		}
		if f.Invalid.More > 0 {
			c.note(Invalid, policy.Place{File: f.Invalid.Problems[0].File}, "%d more faults are not shown", f.Invalid.More)
		}
	}
	rules := c.link(services)
	findCallers(rules)
	c.timeouts(rules)
	c.priorities(rules)
	c.amplification(rules)
	for _, s := range services {
		c.service(s, now)
		c.accept(s)
	}
	for _, list := range [][]Finding{c.Findings, c.Notes} {
		slices.SortStableFunc(list, func(a, b Finding) int {
			return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
		})
	}
	return c.Report
}

// Print writes the report for a person, in lines that editors can follow.
func (r Report) Print(w io.Writer) {
	for _, f := range r.Findings {
		fmt.Fprintf(w, "%s [%s]\n", f.Problem, f.Kind)
	}
	for _, a := range r.Accepted {
		fmt.Fprintf(w, "accepted: %s:%d: %s [%s]: %s\n", a.File, a.Line, a.Key, a.Kind, a.Reason)
	}
	for _, f := range r.Notes {
		fmt.Fprintf(w, "note: %s\n", f.Problem)
	}
	if r.Worst != nil {
		fmt.Fprintf(w, "note: %s\n", policy.Problem{Place: r.Worst.Place, Message: r.Worst.describe()})
	}
	summary := count(r.Files, "file") + ", " + count(len(r.Findings), "finding")
	if len(r.Accepted) > 0 {
		summary += fmt.Sprintf(", %d accepted", len(r.Accepted))
	}
	fmt.Fprintln(w, summary)
}

func count(n int, noun string) string {
	switch n {
	case 0:
		return "no " + noun + "s"
	case 1:
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
