package config

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spillway/spillway/internal/yamlfile/decode"
)

// Place is where a key stands in a policy.
type Place struct {
	// File is the name given to ParseFile, if any.
	File string `json:"file,omitempty"`
	// Line counts from 1. It is 0 for a policy written in Go.
	Line int `json:"line,omitempty"`
	// Key is a path such as outbound.rules[2].retry.attempts.
	Key string `json:"key,omitempty"`
}

// Problem is one fault in a policy.
type Problem struct {
	Place
	// Message says what is wrong, and what would be right.
	Message string `json:"message"`
}

// String returns one line: "file:line: key: message".
func (p Problem) String() string {
	where := p.File
	if p.Line > 0 && p.File != "" {
		where += ":" + strconv.Itoa(p.Line)
	} else if p.Line > 0 {
		where = "line " + strconv.Itoa(p.Line)
	}
	parts := slices.DeleteFunc([]string{where, p.Key, p.Message}, func(part string) bool { return part == "" })
	return strings.Join(parts, ": ")
}

// Error is the error of Parse and Validate.
type Error struct {
	// Problems holds the faults in the order of their lines, up to 100.
	Problems []Problem
	// More counts those beyond.
	More int
}

// Error lists the problems, one to a line.
func (e *Error) Error() string {
	lines := make([]string, len(e.Problems))
	for i, p := range e.Problems {
		lines[i] = p.String()
	}
	if e.More > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", e.More))
	}
	return strings.Join(lines, "\n")
}

// configError returns nil for no faults.
func configError(file string, faults *decode.Faults) error {
	var problems []Problem
	for _, f := range faults.ByLine() {
		problems = append(problems, Problem{Place{file, f.Line, f.Key}, f.Message})
	}
	if problems == nil {
		return nil
	}
	return &Error{problems, faults.More}
}

var tierInKey = regexp.MustCompile(`\.tiers(\.[^.\[]+|\["(\\.|[^"])*"\])`)

// Redacted returns a copy that is fit for a log or a status page. It leaves out
// the names of tiers, which may be API keys.
func (e *Error) Redacted() *Error {
	masked := &Error{slices.Clone(e.Problems), e.More}
	for i, p := range masked.Problems {
		masked.Problems[i].Key = tierInKey.ReplaceAllLiteralString(p.Key, ".tiers[…]")
	}
	return masked
}
