package yamltree

import "strings"

// peek returns the next byte. The text ends as a line does.
func (s *survey) peek() byte {
	if s.at >= len(s.text) {
		return '\n'
	}
	return s.text[s.at]
}

func (s *survey) blank(at int) bool {
	return at >= len(s.text) || s.text[at] == ' ' || s.text[at] == '\t' || s.text[at] == '\n'
}

func (s *survey) skipAny(these string) {
	for s.at < len(s.text) && strings.IndexByte(these, s.text[s.at]) >= 0 {
		if s.at++; s.text[s.at-1] == '\n' {
			s.lineStart = s.at
		}
	}
}

// skipLine stops before the line break.
func (s *survey) skipLine() {
	for s.peek() != '\n' {
		s.at++
	}
}

// skipSpace also skips comments.
func (s *survey) skipSpace() {
	for s.skipAny(" \t\n"); s.peek() == '#'; s.skipAny(" \t\n") {
		s.comments++
		s.skipLine()
	}
}

// nextLine moves to the text of the next line that has any, if that is indented
// beyond a column.
func (s *survey) nextLine(beyond int) bool {
	at, lineStart := s.at, s.lineStart
	if s.skipAny(" \t\n"); s.at < len(s.text) && s.at-s.lineStart > beyond && !s.atMarker() {
		return true
	}
	s.at, s.lineStart = at, lineStart
	return false
}

// skipProperty skips an anchor, an alias or a tag.
func (s *survey) skipProperty() {
	ends := ",[]{}:?"
	if s.peek() == '!' {
		ends = ""
	}
	for !s.blank(s.at) && strings.IndexByte(ends, s.peek()) < 0 {
		s.at++
	}
	s.skipAny(" \t")
}

func (s *survey) skipQuoted(quote byte) {
	for s.at++; s.at < len(s.text); s.at++ {
		switch rest := s.text[s.at:]; {
		case quote == '"' && rest[0] == '\\', quote == '\'' && strings.HasPrefix(rest, "''"):
			s.at++
		case rest[0] == quote:
			s.at++
			return
		}
	}
	s.at = len(s.text)
}

// skipPlain skips text without quotes, which may run over several lines.
func (s *survey) skipPlain() {
	ends, indent := "", s.top().indent
	if s.top().brackets {
		ends, indent = ",[]{}?", -1
	}
	for s.at++; ; {
		switch c := s.peek(); {
		case c == '\n':
			if !s.nextLine(indent) {
				return
			}
		case c == ':' && s.blank(s.at+1), c == '#' && s.blank(s.at-1), strings.IndexByte(ends, c) >= 0:
			return
		default:
			s.at++
		}
	}
}
