package sqlmw

import (
	"regexp"
	"strings"
)

// verb is what a statement does.
type verb struct {
	name string
	// before is the word that comes before its table, if it has one.
	before string
	// ends is set if it ends a transaction, or frees what others may wait for.
	ends bool
}

// verbs is a fixed list, so that no other first word can become a name.
var verbs = []verb{
	{name: "select", before: "from"},
	{name: "insert", before: "into"},
	{name: "update", before: "update"},
	{name: "delete", before: "from"},
	{name: "replace", before: "into"},
	{name: "merge", before: "into"},
	{name: "call", before: "call"},
	{name: "copy", before: "copy"},
	{name: "commit", ends: true},
	{name: "rollback", ends: true},
	{name: "end", ends: true},
	{name: "abort", ends: true},
	{name: "release", ends: true},
	{name: "unlock", ends: true},
	{name: "begin"}, {name: "start"}, {name: "savepoint"}, {name: "lock"},
	{name: "set"}, {name: "show"}, {name: "explain"},
	{name: "create"}, {name: "alter"}, {name: "drop"}, {name: "truncate"},
}

var otherVerb = verb{name: "other"}

// modifiers may stand between a verb and its table.
var modifiers = []string{"only", "ignore", "low_priority", "lateral"}

// maxName is the length of the longest identifier in Postgres and MySQL.
const maxName = 64

// describe names a statement of the database db: by its sqlc comment, or else
// by its verb and table. It also reports whether the statement ends a transaction.
func describe(db, query string) (name string, ends bool) {
	s := scanner{rest: query}
	v := s.verb()
	if s.sqlcName != "" {
		return db + "." + s.sqlcName, v.ends
	}
	if table := s.table(v); table != "" {
		return db + "." + v.name + "." + table, v.ends
	}
	return db + "." + v.name, v.ends
}

// verb reads up to the statement's own verb, past any WITH clause.
func (s *scanner) verb() verb {
	t := s.next()
	for t.kind == opening {
		t = s.next()
	}
	if !t.is("with") {
		return verbOf(t)
	}
	for depth := s.depth; t.kind != finished; t = s.next() {
		if v := verbOf(t); s.depth == depth && v.before != "" {
			return v
		}
	}
	return otherVerb
}

func verbOf(t token) verb {
	for _, v := range verbs {
		if t.is(v.name) {
			return v
		}
	}
	return otherVerb
}

// table finds the statement's first table, or else that of its first subquery.
func (s *scanner) table(v verb) (table string) {
	switch v.before {
	case "":
		return ""
	case v.name:
		return s.tableName()
	}
	// queries has a bit for each depth that is a query's, and not a function's:
	// EXTRACT(day FROM t) names no table.
	top, queries := s.depth, uint64(1)<<s.depth
	for previous, t := (token{}), s.next(); t.kind != finished; previous, t = t, s.next() {
		here := uint64(1) << s.depth
		switch {
		case t.kind == opening:
			queries &^= here
		case t.is("select"):
			queries |= here
		case t.is(v.before) && queries&here != 0 && !previous.is("distinct"):
			name := s.tableName()
			if name != "" && s.depth <= top {
				return name
			}
			if table == "" {
				table = name
			}
		}
	}
	return table
}

// tableName reads a table's name if one comes next, and leaves out its schema,
// which may be a tenant's.
func (s *scanner) tableName() string {
	ahead := *s
	t := ahead.next()
	for t.isAny(modifiers) {
		t = ahead.next()
	}
	for t.isName() && strings.HasPrefix(ahead.rest, ".") {
		ahead.rest = ahead.rest[1:]
		t = ahead.next()
	}
	if !t.isName() || !plain(t.text) {
		return ""
	}
	return withoutNumbers(strings.ToLower(t.text))
}

// plain reports whether a name is short, and made of letters, digits and underscores.
func plain(name string) bool {
	for i := range len(name) {
		if !isLetter(name[i]) && !isDigit(name[i]) {
			return false
		}
	}
	return name != "" && len(name) <= maxName
}

// numbered matches a part of a name that is a number, or has two digits or more.
var numbered = regexp.MustCompile(`^\d+$|\d.*\d`)

// withoutNumbers makes events_2031_07 and events_2031_08 one table.
func withoutNumbers(table string) string {
	if !strings.ContainsAny(table, "0123456789") {
		return table
	}
	parts := strings.Split(table, "_")
	for i, part := range parts {
		if numbered.MatchString(part) {
			parts[i] = "N"
		}
	}
	return strings.Join(parts, "_")
}
