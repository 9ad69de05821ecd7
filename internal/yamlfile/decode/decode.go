// Package decode fills a struct from a YAML or JSON document, and tells of each
// fault by its line and key. It refuses what it cannot read; whether the values
// make sense is for its caller to say.
package decode

import (
	"bytes"
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/spillway/spillway/internal/yamlfile/keys"
	"github.com/spillway/spillway/internal/yamlfile/notation"
	"github.com/spillway/spillway/internal/yamlfile/yamltree"
)

// EmptyList is the refusal of one where it would be taken for the default.
const EmptyList = "is an empty list; name at least one, or remove the key to take the default"

// Format describes one kind of file, whose Go form is a T.
type Format[T any] struct{ Syntax }

// Syntax is how a kind of file writes its values.
type Syntax struct {
	// Value sets to from one piece of text.
	Value func(text string, to reflect.Value, about keys.Key) error
	// Singles are the structs that are written as one piece of text.
	Singles []reflect.Type
	// Empty is the refusal of a file with nothing in it.
	Empty string
	Quota Quota
}

// Quota bounds how many items of one type a file's lists may hold together.
type Quota struct {
	Of   reflect.Type
	Most int
	// Refusal is a format that takes the number of items.
	Refusal string
}

// IsSingle reports whether t is written as one piece of text.
func (s *Syntax) IsSingle(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Slice, reflect.Map, reflect.Pointer:
		return false
	case reflect.Struct:
		return slices.Contains(s.Singles, t)
	}
	return true
}

// Read decodes data, and reports whether it read enough to be worth validating.
func (f *Format[T]) Read(data []byte, faults *Faults) (value T, whole bool) {
	d := decoder{Syntax: &f.Syntax, faults: faults}
	d.document(data, reflect.ValueOf(&value).Elem())
	return value, !faults.Marked("") && !faults.Full() && d.counted <= f.Quota.Most
}

// Lines returns the line of each key that data holds.
func (f *Format[T]) Lines(data []byte) Lines {
	d := decoder{Syntax: &f.Syntax, faults: new(Faults), lines: Lines{}}
	d.document(data, reflect.ValueOf(new(T)).Elem())
	return d.lines
}

// Lines holds the lines of keys such as rules[0].timeout.
type Lines map[string]int

// Near returns the line of a key, or else of the nearest key around it, or 0.
func (l Lines) Near(key string) (line int) {
	for ; key != "" && line == 0; key = keys.Parent(key) {
		line = l[key]
	}
	return line
}

type decoder struct {
	*Syntax
	known    keys.Cache
	faults   *Faults
	lines    Lines // filled if not nil
	lastLine int
	// counted is the items under the quota, and overQuota the list that passed it.
	counted   int
	overQuota Fault
}

func (d *decoder) refuse(key string, line int, format string, args ...any) {
	d.faults.Add(Fault{line, key, fmt.Sprintf(format, args...)})
}

func (d *decoder) document(data []byte, to reflect.Value) {
	d.known, d.lastLine = keys.Cache{}, 1+bytes.Count(bytes.TrimRight(data, " \t\r\n"), []byte("\n"))
	switch root, err := yamltree.Read(data); {
	case err != nil:
		d.refuse("", err.Line, "%s", err.Message)
	case root == nil:
		d.refuse("", 1, "%s", d.Empty)
	default:
		d.value("", root.Line, root, to, keys.Key{})
	}
	if d.counted > d.Quota.Most {
		d.refuse(d.overQuota.Key, d.overQuota.Line, d.Quota.Refusal, d.counted)
	}
}

func (d *decoder) value(key string, line int, n *yaml.Node, to reflect.Value, about keys.Key) {
	if d.lines != nil {
		d.lines[key] = line
	}
	single := d.IsSingle(to.Type())
	switch {
	case yamltree.IsNull(n):
		// A section whose entries are all commented out is harmless, but one that
		// ends the file is what a half-written file looks like.
		if n.Value == "" && (single || to.Kind() == reflect.Pointer || line >= d.lastLine) {
			d.refuse(key, line, "has no value; give it one, or remove the key")
		}
	case single && n.Kind != yaml.ScalarNode:
		d.refuse(key, line, "takes one value, not a list or a mapping; put quotes around text that begins with [ or {")
	case single:
		if err := d.Value(n.Value, to, about); err != nil {
			d.refuse(key, line, "%v", err)
		}
	case to.Kind() == reflect.Slice:
		d.list(key, line, n, to, about)
	case to.Kind() == reflect.Pointer:
		d.mechanism(key, line, n, to, about)
	case n.Kind != yaml.MappingNode && to.Kind() == reflect.Map:
		d.refuse(key, line, "takes a mapping of names, as in {name: …}")
	case n.Kind != yaml.MappingNode:
		d.refuse(key, line, "takes a mapping, with the keys %s", strings.Join(d.keyNames(to.Type()), ", "))
	case to.Kind() == reflect.Map:
		to.Set(reflect.MakeMap(to.Type()))
		for _, pair := range d.pairs(key, n) {
			entry := reflect.New(to.Type().Elem()).Elem()
			d.entry(keys.Child(key, pair.Key), pair.Line, pair.Value, entry)
			to.SetMapIndex(reflect.ValueOf(pair.Key), entry)
		}
	default:
		d.fields(key, n, to)
	}
}

// entry reads a member of a list or a map, where null cannot mean "left out".
func (d *decoder) entry(key string, line int, n *yaml.Node, to reflect.Value) {
	if yamltree.IsNull(n) {
		d.refuse(key, line, "has no value; give it one, or remove it")
		return
	}
	d.value(key, line, n, to, keys.Key{})
}

// mechanism reads a mapping of settings, or on or off.
func (d *decoder) mechanism(key string, line int, n *yaml.Node, to reflect.Value, about keys.Key) {
	to.Set(reflect.New(to.Type().Elem()))
	switch on, isToggle := notation.Toggle(n.Value); {
	case about.Off && isToggle:
		to.Elem().FieldByName("Off").SetBool(!on)
	case about.Off && n.Kind != yaml.MappingNode:
		d.refuse(key, line, "takes off, or a mapping with the keys %s", strings.Join(d.keyNames(to.Type().Elem()), ", "))
	default:
		d.value(key, line, n, to.Elem(), keys.Key{})
	}
}

// list takes one item on its own as a list of one.
func (d *decoder) list(key string, line int, n *yaml.Node, to reflect.Value, about keys.Key) {
	items := n.Content
	if about.Off && notation.IsOff(n.Value) {
		items = nil
	} else if n.Kind != yaml.SequenceNode {
		items = []*yaml.Node{n}
	}
	if len(items) == 0 && about.Filled {
		d.refuse(key, line, EmptyList)
	}
	if to.Type().Elem() == d.Quota.Of {
		d.counted += len(items)
		if d.counted > d.Quota.Most {
			d.overQuota = cmp.Or(d.overQuota, Fault{Line: line, Key: key})
			return
		}
	}
	to.Set(reflect.MakeSlice(to.Type(), len(items), len(items)))
	for i, item := range items {
		d.entry(keys.Item(key, i), item.Line, yamltree.Follow(item), to.Index(i))
	}
}

func (d *decoder) fields(key string, n *yaml.Node, to reflect.Value) {
	known := d.known.Of(to.Type())
	for _, pair := range d.pairs(key, n) {
		child := keys.Child(key, pair.Key)
		switch i := slices.IndexFunc(known, func(k keys.Key) bool { return k.Name == pair.Key }); {
		case i >= 0:
			d.value(child, pair.Line, pair.Value, to.Field(known[i].Index), known[i])
		case key == "" && (strings.HasPrefix(pair.Key, "x-") || pair.Key == "$schema"):
			// These hold anchors, and tell an editor where the schema is.
		case d.faults.Full():
			d.faults.More++
		default:
			names := d.keyNames(to.Type())
			advice := Advise(pair.Key, names)
			if pair.Value.Anchor != "" && key == "" {
				advice = "begin a key that only holds anchors with x-"
			} else if strings.Contains(pair.Key, ":") {
				advice = "put a space after the colon"
			}
			d.refuse(child, pair.Line, "unknown key; %s", advice)
			if meant := Nearest(pair.Key, names); meant != "" {
				d.faults.Mark(keys.Child(key, meant))
			}
		}
	}
}

func (d *decoder) pairs(key string, n *yaml.Node) []yamltree.Pair {
	return yamltree.Pairs(n, func(name string, err yamltree.Error) {
		d.refuse(keys.Child(key, name), err.Line, "%s", err.Message)
	})
}

func (d *decoder) keyNames(t reflect.Type) []string {
	var names []string
	for _, k := range d.known.Of(t) {
		names = append(names, k.Name)
	}
	return names
}
