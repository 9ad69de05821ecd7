package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/agnivade/levenshtein"

	"github.com/spillway/spillway/internal/keys"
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

// ConfigError is the error of Parse and Validate.
type ConfigError struct {
	// Problems holds the faults in the order of their lines, up to 100.
	Problems []Problem
	// More counts those beyond.
	More int
}

// Error lists the problems, one to a line.
func (e *ConfigError) Error() string {
	lines := make([]string, len(e.Problems))
	for i, p := range e.Problems {
		lines[i] = p.String()
	}
	if e.More > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", e.More))
	}
	return strings.Join(lines, "\n")
}

const maxProblems = 100

// problemList gathers faults in bounded memory.
type problemList struct {
	found ConfigError
	// unread holds keys whose values were refused. What validation says of them
	// would only be an echo.
	unread map[string]bool
}

func (l *problemList) full() bool { return len(l.found.Problems) == maxProblems }

func (l *problemList) add(place Place, message string) {
	if l.full() {
		l.found.More++
		return
	}
	// A message may hold names from the policy, and must stay one plain line.
	message = strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return unicode.ReplacementChar
		}
		return r
	}, clipText(message, 600))
	l.found.Problems = append(l.found.Problems, Problem{place, message})
}

func (l *problemList) echoes(key string) bool {
	for key != "" && !l.unread[key] {
		key = keys.Parent(key)
	}
	return l.unread[key]
}

func (l *problemList) err() error {
	if len(l.found.Problems) == 0 {
		return nil
	}
	slices.SortStableFunc(l.found.Problems, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
	return &l.found
}

// clipText cuts the middle out of a long text: the advice is at the end.
func clipText(text string, most int) string {
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most/2]+"…"+text[len(text)-most/2:], "")
}

// nearestWord returns the known word that word is most likely a slip for.
func nearestWord(word string, known []string) string {
	if len(word) > 100 {
		return ""
	}
	word = strings.ToLower(word)
	nearest, least := "", 2+len(word)/4
	for _, candidate := range known {
		if len(candidate) > 2*len(word)+least {
			continue
		}
		if distance := levenshtein.ComputeDistance(word, strings.ToLower(candidate)); distance < least {
			nearest, least = candidate, distance
		}
	}
	return nearest
}

// adviseWord says what to write in place of a word that is not among the known.
func adviseWord(word string, known []string) string {
	if nearest := nearestWord(word, known); nearest != "" {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	if len(known) > 30 {
		known = append(known[:30:30], "…")
	}
	return "write one of: " + strings.Join(known, ", ")
}
