package keys

import (
	"strconv"
	"strings"
	"unicode"
)

// Child returns the path of a mapping's entry, as in retry.attempts. It quotes
// a name that would otherwise read as several, or break a line.
func Child(parent, name string) string {
	const longest = 256
	if len(name) > longest {
		name = strings.ToValidUTF8(name[:longest], "") + "…"
	}
	odd := func(r rune) bool { return r != '_' && r != '-' && !unicode.IsLetter(r) && !unicode.IsDigit(r) }
	switch {
	case name == "" || strings.ContainsFunc(name, odd):
		return parent + "[" + strconv.Quote(name) + "]"
	case parent == "":
		return name
	}
	return parent + "." + name
}

// Item returns the path of a list's item, as in rules[2].
func Item(parent string, i int) string { return parent + "[" + strconv.Itoa(i) + "]" }

// Parent cuts the last step from a path. A quoted name may take several cuts.
func Parent(path string) string { return path[:max(0, strings.LastIndexAny(path, ".["))] }
