package match

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"strings"
)

// segment is the part of a pattern's path between two slashes.
type segment struct {
	kind segmentKind
	text string // a literal, unescaped, or a wildcard's name
}

type segmentKind uint8

const (
	literal  segmentKind = iota // text, or {$}
	wildcard                    // {name}
	tail                        // {name...}, or a final slash
)

// finalSlash is {$}. ServeMux holds it as the literal "/", so that a segment
// written %2F is the same thing, and no wildcard stands for either.
var finalSlash = segment{text: "/"}

// maxSegments bounds the depth of every walk over the tree.
const maxSegments = 100

var (
	verbSyntax     = regexp.MustCompile(`^[A-Z][A-Z0-9_-]*$`)
	hostSyntax     = regexp.MustCompile(`^([a-z0-9_-]+(\.[a-z0-9_-]+)*\.?|\[[0-9a-f:.]+\])(:[0-9]{1,5})?$`)
	wildcardName   = regexp.MustCompile(`\{[\pL\p{Nd}_]+`)
	wildcardSyntax = regexp.MustCompile(`^\{([\pL_][\pL\p{Nd}_]*)(\.\.\.)?\}$`)
)

// ParseHTTP reads "[VERB ][HOST]/PATH", as http.ServeMux does. It also refuses
// the habits of other routers, such as /:id and /*, which ServeMux would take
// as literal text and so never match.
func ParseHTTP(text string) (*Pattern, error) {
	p := &Pattern{Text: text, Shape: wildcardName.ReplaceAllLiteralString(text, "{")}
	if err := p.parse(); err != nil {
		return nil, fmt.Errorf("%q is not an HTTP pattern: %w", text, err)
	}
	return p, nil
}

func (p *Pattern) parse() error {
	target := strings.TrimSpace(p.Text)
	if i := strings.IndexAny(target, " \t"); i >= 0 {
		p.Verb, target = target[:i], strings.TrimSpace(target[i:])
		if !verbSyntax.MatchString(p.Verb) {
			return errors.New("write one method in capitals, then the path, as in GET /products/{id}; put several patterns in a list")
		}
	}
	slash := strings.IndexByte(target, '/')
	switch {
	case strings.Contains(target, "://"):
		return errors.New("leave out the scheme, as in GET api.example.com/prices")
	case slash < 0:
		return errors.New("it has no path; write GET /products/{id}, or api.example.com/ for a whole host")
	case strings.ContainsAny(target, "?#"):
		return errors.New("leave out the query; only the method, host and path are matched")
	case strings.ContainsAny(target, " \t\r\n"):
		return errors.New("it holds a space; put several patterns in a list, and write a space in a path as %20")
	}
	p.Host, p.Path = strings.ToLower(target[:slash]), target[slash:]
	if p.Host != "" && (len(p.Host) > maxHost || !hostSyntax.MatchString(p.Host)) {
		return errors.New("before the first slash comes a plain host, with a port or without, or nothing")
	}
	folded, _ := foldHost(nil, p.Host)
	p.Host = string(folded)
	if cleaned := clean(p.Path); cleaned != p.Path {
		return fmt.Errorf("paths are cleaned before they are matched; write %q", cleaned)
	}
	if strings.Count(p.Path, "/") > maxSegments {
		return fmt.Errorf("its path has over %d segments", maxSegments)
	}
	parts := strings.Split(p.Path[1:], "/")
	for i, part := range parts {
		s, err := parseSegment(part, i == len(parts)-1)
		if err != nil {
			return err
		}
		if s.kind != literal && p.Has(s.text) {
			return fmt.Errorf("it has two wildcards named %s", s.text)
		}
		p.segments = append(p.segments, s)
	}
	return nil
}

func parseSegment(part string, last bool) (segment, error) {
	switch {
	case part == "":
		return segment{kind: tail}, nil
	case part == "{$}" && last:
		return finalSlash, nil
	case strings.Contains(part, "*"):
		return segment{}, errors.New("* is no wildcard here; write {name} for one segment, or end with / for all that follows")
	case part[0] == ':':
		return segment{}, fmt.Errorf("write {%s} for a wildcard", part[1:])
	case !strings.ContainsAny(part, "{}"):
		return segment{text: unescape(part)}, nil
	}
	switch m := wildcardSyntax.FindStringSubmatch(part); {
	case m != nil && m[2] == "":
		return segment{wildcard, m[1]}, nil
	case m != nil && last:
		return segment{tail, m[1]}, nil
	}
	return segment{}, errors.New("a wildcard is a whole segment, such as {id}; {rest...} and {$} come last")
}

// Has reports whether the pattern has a wildcard of this name.
func (p *Pattern) Has(name string) bool { return p.index(name) >= 0 }

func (p *Pattern) index(name string) int {
	for i, s := range p.segments {
		if s.kind != literal && s.text == name && name != "" {
			return i
		}
	}
	return -1
}

// Value returns, unescaped, what a wildcard stands for in a path that matched
// the pattern. It returns "" if the pattern has no such wildcard.
func (p *Pattern) Value(verb, escapedPath, name string) string {
	at := p.index(name)
	if at < 0 {
		return ""
	}
	rest := routed(verb, escapedPath)
	for range at {
		_, rest, _ = strings.Cut(rest, "/")
	}
	if p.segments[at].kind == wildcard {
		rest, _, _ = strings.Cut(rest, "/")
	}
	return unescape(rest)
}

// Covers reports whether p matches every call that q does, hosts aside. Both
// are HTTP patterns, or both are gRPC patterns.
func (p *Pattern) Covers(q *Pattern) bool {
	if !verbCovers(p.Verb, q.Verb) {
		return false
	}
	for i, mine := range p.segments {
		if i == len(q.segments) {
			return false
		}
		switch theirs := q.segments[i]; {
		case mine.kind == tail:
			return true
		case theirs.kind == tail, mine.kind == literal && mine != theirs, mine.kind == wildcard && theirs == finalSlash:
			return false
		}
	}
	return len(p.segments) == len(q.segments)
}

// Overlaps reports whether some call matches both p and q, hosts aside.
func (p *Pattern) Overlaps(q *Pattern) bool {
	if !verbCovers(p.Verb, q.Verb) && !verbCovers(q.Verb, p.Verb) {
		return false
	}
	for i := range min(len(p.segments), len(q.segments)) {
		switch mine, theirs := p.segments[i], q.segments[i]; {
		case mine.kind == tail || theirs.kind == tail:
			return true
		case mine != theirs && (mine.kind == theirs.kind && mine.kind == literal || mine == finalSlash || theirs == finalSlash):
			return false
		}
	}
	return len(p.segments) == len(q.segments)
}

func verbCovers(wide, narrow string) bool {
	return wide == "" || wide == narrow || wide == "GET" && narrow == "HEAD"
}

// routed returns the path that ServeMux goes by, less its first slash.
func routed(verb, escapedPath string) string {
	if verb == "CONNECT" && strings.HasPrefix(escapedPath, "/") {
		return escapedPath[1:]
	}
	return clean(escapedPath)[1:]
}

// clean resolves dots and doubled slashes, and keeps a final slash.
func clean(p string) string {
	if plainlyClean(p) {
		return p
	}
	if !strings.HasPrefix(p, "/") {
		p = "/" + p
	}
	cleaned := path.Clean(p)
	switch {
	case cleaned == "/" || !strings.HasSuffix(p, "/"):
		return cleaned
	case cleaned == p[:len(p)-1]:
		return p
	}
	return cleaned + "/"
}

// plainlyClean takes one pass, and is true of nearly every real path.
func plainlyClean(p string) bool {
	for i := 1; i < len(p); i++ {
		if p[i]|1 == '/' && p[i-1] == '/' { // '.' comes just before '/'
			return false
		}
	}
	return strings.HasPrefix(p, "/")
}

// unescape leaves text with a broken escape as it is, as ServeMux does.
func unescape(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}
