package yamltree

import (
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// maxWritten is the most nodes and comments that a text may hold. The reader
	// takes hundreds of bytes for each, and cannot be stopped part of the way.
	maxWritten = 1_000_000
	// readerDepth is the nesting at which the reader gives up by itself.
	readerDepth = 10_000
)

// Quota bounds how many items some lists may hold together.
type Quota struct {
	// Lists holds the keys that lead to each list from the root.
	Lists [][]string
	Most  int
	// Refusal is a format that takes the number of items.
	Refusal string
}

// survey counts what a text holds without building any of it. It follows only
// as much of YAML as tells structure from text, and leaves faults to the reader.
// It never counts more than the reader would build.
type survey struct {
	text                   string
	at, lineStart          int
	open                   []collection
	quota                  Quota
	nodes, comments, items int
	// crowded and overQuota are where each bound was passed, or 0.
	crowded, overQuota int
}

// collection is a list or a mapping that has begun and not yet ended.
type collection struct {
	// indent is a block's column. Brackets have that of the block around them.
	indent          int
	brackets, list  bool
	counted, vacant bool // under the quota; awaiting an entry between brackets
	key             string
}

var lineBreaks = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u0085", "\n", "\u2028", "\n", "\u2029", "\n")

func surveyed(data []byte, quota Quota) *survey {
	// The reader reports bad encodings.
	data, _, _ = transform.Append(unicode.BOMOverride(transform.Nop), make([]byte, 0, len(data)), data)
	s := &survey{text: lineBreaks.Replace(string(data)), quota: quota, open: []collection{{indent: -1}}}
	for s.skipSpace(); s.at < len(s.text) && len(s.open) <= readerDepth; s.skipSpace() {
		s.step()
	}
	s.count(0) // for comments at the end
	return s
}

func (s *survey) line(at int) int { return 1 + strings.Count(s.text[:at], "\n") }

func (s *survey) top() *collection { return &s.open[len(s.open)-1] }

// step passes one indicator, or one key or value.
func (s *survey) step() {
	column, c := s.at-s.lineStart, s.text[s.at]
	if s.top().brackets {
		s.stepInBrackets(c)
		return
	}
	for s.top().indent > column {
		s.open = s.open[:len(s.open)-1]
	}
	switch {
	case s.atMarker():
		if s.open = s.open[:1]; c == '-' {
			s.count(1)
		}
		s.at += len("---")
	case (c == '-' || c == '?' || c == ':') && s.blank(s.at+1):
		if c != ':' {
			s.blockEntry(column, c == '-', "")
		}
		s.at++
	default:
		if text := s.value(); s.atColon() {
			s.blockEntry(column, false, text)
			s.at++
		}
	}
}

func (s *survey) stepInBrackets(c byte) {
	switch top := s.top(); {
	case c == ']' || c == '}':
		s.open = s.open[:len(s.open)-1]
		s.at++
	case c == ',':
		top.vacant = true
		s.at++
	case top.vacant:
		top.vacant, top.key = false, ""
		s.entry()
	case c == ':' || c == '?':
		if top.list && top.key == "" { // [a: b] holds a mapping
			top.key = ":"
			s.count(2)
		}
		s.at++
	default:
		if text := s.value(); !top.list && top.key == "" {
			top.key = text
		}
	}
}

func (s *survey) blockEntry(column int, list bool, key string) {
	// A list may stand in the column of its own key.
	if top := s.top(); top.indent == column && top.list && !list {
		s.open = s.open[:len(s.open)-1]
	}
	if top := s.top(); !top.brackets && (top.indent != column || top.list != list) {
		s.begin(collection{indent: column, list: list})
	}
	s.top().key = key
	s.entry()
}

func (s *survey) begin(c collection) {
	c.counted = c.list && slices.ContainsFunc(s.quota.Lists, func(path []string) bool {
		return slices.EqualFunc(s.open[1:], path, func(c collection, key string) bool { return c.key == key })
	})
	s.open = append(s.open, c)
}

func (s *survey) entry() {
	top := s.top()
	if top.counted {
		if s.items++; s.items == s.quota.Most+1 {
			s.overQuota = s.at
		}
	}
	if s.count(1); !top.list {
		s.count(1)
	}
}

func (s *survey) count(nodes int) {
	if s.nodes += nodes; s.nodes+s.comments > maxWritten && s.crowded == 0 {
		s.crowded = s.at
	}
}

// value passes a scalar and returns its text, or opens brackets.
func (s *survey) value() string {
	start := s.at
	for s.peek() == '&' || s.peek() == '*' || s.peek() == '!' {
		s.skipProperty()
	}
	switch c, from := s.peek(), s.at; {
	case s.at > start && (c == '\n' || c == '#' || c == ':' || s.top().brackets):
	case c == '[' || c == '{':
		s.begin(collection{indent: s.top().indent, brackets: true, list: c == '[', vacant: true})
		s.at++
	case c == '"' || c == '\'':
		s.skipQuoted(c)
		return strings.Trim(s.text[from:s.at], string(c))
	case c == '|' || c == '>':
		s.skipLine()
		for s.nextLine(s.top().indent) {
			s.skipLine()
		}
	default:
		s.skipPlain()
		return strings.TrimSpace(s.text[from:s.at])
	}
	return ""
}

// atColon reports whether what was just passed is a key of a block.
func (s *survey) atColon() bool {
	s.skipAny(" \t")
	return !s.top().brackets && s.peek() == ':' && s.blank(s.at+1)
}

func (s *survey) atMarker() bool {
	rest := s.text[s.at:]
	return s.at == s.lineStart && (strings.HasPrefix(rest, "---") || strings.HasPrefix(rest, "...")) && s.blank(s.at+3)
}
