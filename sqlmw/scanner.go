package sqlmw

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// scanner splits SQL of any dialect into tokens. Where dialects disagree on
// where a string or a comment ends, it stops, so that nothing inside one is
// ever taken for a name.
type scanner struct {
	rest string
	// depth counts the open parentheses.
	depth uint
	// begun is set once there has been more than comments.
	begun bool
	// sqlcName is from a leading comment such as "-- name: GetUser :one".
	sqlcName string
}

type token struct {
	kind tokenKind
	text string
}

type tokenKind uint8

const (
	finished tokenKind = iota
	word
	quotedName
	opening
	// other is a literal, an operator or a closing parenthesis.
	other
)

func (t token) is(keyword string) bool {
	return t.kind == word && len(t.text) == len(keyword) && strings.EqualFold(t.text, keyword)
}

func (t token) isAny(keywords []string) bool { return slices.ContainsFunc(keywords, t.is) }

func (t token) isName() bool { return t.kind == word || t.kind == quotedName }

func (s *scanner) next() token {
	if s.skipBlanks(); s.rest == "" {
		return token{}
	}
	s.begun = true
	switch c := s.rest[0]; {
	case isWordByte(c):
		return s.word()
	case c == '\'':
		s.quoted()
		return token{kind: other}
	case c == '"' || c == '`':
		return token{quotedName, s.quoted()}
	case c == '$':
		s.dollar()
		return token{kind: other}
	case c == ';', c == '#' && !strings.HasPrefix(s.rest, "#>"): // A comment in MySQL, an operator in Postgres.
		s.rest = ""
		return token{}
	case c == '(':
		s.rest = s.rest[1:]
		s.depth++
		return token{kind: opening}
	case c == ')' && s.depth > 0:
		s.depth--
	}
	s.rest = s.rest[1:]
	return token{kind: other}
}

func (s *scanner) skipBlanks() {
	for s.rest != "" {
		var comment string
		switch c := s.rest[0]; {
		case c <= ' ':
			s.rest = s.rest[1:]
			continue
		case c == '-' && strings.HasPrefix(s.rest, "--"), c == '#' && !s.begun:
			comment, s.rest, _ = strings.Cut(strings.TrimLeft(s.rest, "-#"), "\n")
		case c == '/' && strings.HasPrefix(s.rest, "/*"):
			comment, s.rest, _ = strings.Cut(s.rest[len("/*"):], "*/")
			if strings.Contains(comment, "/*") { // Only some dialects nest them.
				s.rest = ""
			}
		default:
			return
		}
		if !s.begun && s.sqlcName == "" {
			s.sqlcName = sqlcName(comment)
		}
	}
}

func sqlcName(comment string) string {
	rest, named := strings.CutPrefix(strings.TrimSpace(comment), "name: ")
	name, _, hasCommand := strings.Cut(rest, " :")
	if !named || !hasCommand || !plain(name) {
		return ""
	}
	return name
}

func (s *scanner) word() token {
	end := 1
	for end < len(s.rest) && (isWordByte(s.rest[end]) || s.rest[end] == '$') {
		end++
	}
	t := token{word, s.rest[:end]}
	s.rest = s.rest[end:]
	switch {
	case strings.HasPrefix(s.rest, "'") && (t.is("q") || t.is("nq")): // Oracle's q'[...]'
		s.rest = ""
		t.kind = other
	case isDigit(t.text[0]), strings.HasPrefix(s.rest, "'"): // A number, or a string's prefix.
		t.kind = other
	}
	return t
}

// quoted reads to the closing quote. A doubled quote reads as two strings.
func (s *scanner) quoted() string {
	quote := s.rest[:1]
	text, rest, closed := strings.Cut(s.rest[1:], quote)
	tripled := text == "" && strings.HasPrefix(rest, quote)
	if !closed || tripled || strings.HasSuffix(text, `\`) {
		text, rest = "", ""
	}
	s.rest = rest
	return text
}

// dollar reads a parameter's sign, or a string such as $tag$...$tag$.
func (s *scanner) dollar() {
	end := 1
	for end < len(s.rest) && isWordByte(s.rest[end]) {
		end++
	}
	if end == len(s.rest) || s.rest[end] != '$' {
		s.rest = s.rest[end:]
		return
	}
	_, s.rest, _ = strings.Cut(s.rest[end+1:], s.rest[:end+1])
}

func isLetter(c byte) bool   { return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || c == '_' }
func isDigit(c byte) bool    { return '0' <= c && c <= '9' }
func isWordByte(c byte) bool { return isLetter(c) || isDigit(c) || c >= utf8.RuneSelf }
