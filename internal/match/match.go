// Package match finds the most specific pattern for a call. A lookup takes no
// lock, and its cost follows the length of the path or name, not the number of
// patterns.
package match

import "fmt"

// Table holds one section's patterns. The zero Table is empty. Once filled,
// it is safe for concurrent lookups.
type Table struct {
	hosts   map[string]verbs // by "host" or "host:port"
	anyHost verbs
	shelves shelves
	shapes  map[string]*Pattern
	methods names
	funcs   names
	// impliedPorts says that some pattern names a port which URLs leave out.
	impliedPorts bool
}

// Pattern is one entry of a Table.
type Pattern struct {
	// Rule is the number that the pattern was added with.
	Rule int
	// Text is the pattern as written, and Shape lacks the names of its wildcards.
	Text, Shape string
	// Verb, Host and Path are the parts of an HTTP pattern. An empty Verb or
	// Host matches any.
	Verb, Host, Path string

	segments []segment
}

// ClashError refuses a pattern that shares calls with an earlier one, when
// neither is the more specific.
type ClashError struct {
	Text  string
	Other *Pattern
	// Same is set when the two match exactly the same calls.
	Same bool
}

func (e *ClashError) Error() string {
	if e.Same {
		return fmt.Sprintf("%q matches the same calls as %q", e.Text, e.Other.Text)
	}
	return fmt.Sprintf("%q and %q match some of the same calls, and neither is more specific", e.Text, e.Other.Text)
}

func put[V any](m *map[string]V, key string, value V) {
	if *m == nil {
		*m = map[string]V{}
	}
	(*m)[key] = value
}
