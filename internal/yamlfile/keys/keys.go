// Package keys reads the struct tags that describe a policy file's keys, so
// that the parser, the validator and the command line share one description.
package keys

import (
	"reflect"
	"slices"
	"strings"
)

// Key describes one field. Its name comes from the field's yaml tag, and the
// rest from the words of its policy tag.
type Key struct {
	Name  string
	Index int
	Type  reflect.Type
	// Only is "inbound" or "outbound" if the key has no meaning in the other.
	Only string
	// Off allows the value off.
	Off bool
	// Auto allows the value auto.
	Auto bool
	// ZeroIsOff reads a written zero as off. Any other written zero is refused,
	// because it would take the default.
	ZeroIsOff bool
	// Filled refuses an empty list, because it would take the default.
	Filled bool
	// Factor allows a ratio over 100%.
	Factor bool
}

// Cache remembers the keys of each struct type. It is not safe to share.
type Cache map[reflect.Type][]Key

// Of returns the keys of a struct type, in the order of its fields.
func (c Cache) Of(t reflect.Type) []Key {
	if c[t] == nil {
		c[t] = Of(t)
	}
	return c[t]
}

// Of returns the keys of a struct type, in the order of its fields.
func Of(t reflect.Type) []Key {
	all := []Key{}
	for field := range t.Fields() {
		name := field.Tag.Get("yaml")
		if name == "" || name == "-" {
			continue
		}
		words := strings.Split(field.Tag.Get("policy"), ",")
		has := func(word string) bool { return slices.Contains(words, word) }
		key := Key{
			Name: name, Index: field.Index[0], Type: field.Type,
			Off: has("off") || has("zero"), ZeroIsOff: has("zero"), Filled: has("filled"), Factor: has("factor"),
			Auto: has("auto"),
		}
		if has("inbound") || has("outbound") {
			key.Only = words[0]
		}
		if field.Type.Kind() == reflect.Pointer {
			_, key.Off = field.Type.Elem().FieldByName("Off")
		}
		all = append(all, key)
	}
	return all
}
