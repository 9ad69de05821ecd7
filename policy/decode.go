package policy

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/spillway/spillway/internal/keys"
	"github.com/spillway/spillway/internal/yamltree"
)

// policyDecoder fills a Config from a document. It refuses what it cannot
// read, and what a Config cannot hold, such as a written zero. Whether the
// values make sense is for validation to say.
type policyDecoder struct {
	file     string
	known    keys.Cache
	problems problemList
	lines    map[string]int // filled if not nil
	lastLine int
	rules    int
}

// ruleQuota covers the rules that are written in place. Those that an alias
// brings in are counted as they are decoded.
var ruleQuota = yamltree.Quota{
	Lists: [][]string{{"inbound", "rules"}, {"outbound", "rules"}}, Most: MaxRules, Refusal: tooManyRules,
}

func newPolicyDecoder(file string) *policyDecoder {
	return &policyDecoder{file: file, known: keys.Cache{}, problems: problemList{unread: map[string]bool{}}}
}

func (d *policyDecoder) refuse(key string, line int, format string, args ...any) {
	if !d.problems.full() {
		d.problems.unread[key] = true
	}
	d.problems.add(Place{d.file, line, key}, fmt.Sprintf(format, args...))
}

// document reports whether it read enough for validation to be of use.
func (d *policyDecoder) document(data []byte) (cfg Config, whole bool) {
	if len(data) > MaxSize {
		d.refuse("", 0, "the policy is over 4 MiB, which is the limit")
		return cfg, false
	}
	d.lastLine = 1 + bytes.Count(bytes.TrimRight(data, " \t\r\n"), []byte("\n"))
	switch root, err := yamltree.Read(data, ruleQuota); {
	case err != nil:
		d.refuse("", err.Line, "%s", err.Message)
	case root == nil:
		d.refuse("", 1, "the policy is empty; write {} if you mean the defaults")
	default:
		d.value("", root.Line, root, reflect.ValueOf(&cfg).Elem(), keys.Key{})
	}
	return cfg, !d.problems.unread[""] && !d.problems.full() && d.rules <= MaxRules
}

func (d *policyDecoder) value(key string, line int, n *yaml.Node, to reflect.Value, about keys.Key) {
	if d.lines != nil {
		d.lines[key] = line
	}
	single := isSingleValue(to.Type())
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
		if err := readValue(n.Value, to, about); err != nil {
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
func (d *policyDecoder) entry(key string, line int, n *yaml.Node, to reflect.Value) {
	if yamltree.IsNull(n) {
		d.refuse(key, line, "has no value; give it one, or remove it")
		return
	}
	d.value(key, line, n, to, keys.Key{})
}

// mechanism reads a mapping of settings, or on or off.
func (d *policyDecoder) mechanism(key string, line int, n *yaml.Node, to reflect.Value, about keys.Key) {
	to.Set(reflect.New(to.Type().Elem()))
	switch on, isToggle := readToggle(n.Value); {
	case about.Off && isToggle:
		to.Elem().FieldByName("Off").SetBool(!on)
	case about.Off && n.Kind != yaml.MappingNode:
		d.refuse(key, line, "takes off, or a mapping with the keys %s", strings.Join(d.keyNames(to.Type().Elem()), ", "))
	default:
		d.value(key, line, n, to.Elem(), keys.Key{})
	}
}

// list takes one item on its own as a list of one.
func (d *policyDecoder) list(key string, line int, n *yaml.Node, to reflect.Value, about keys.Key) {
	items := n.Content
	if about.Off && isOffWord(n.Value) {
		items = nil
	} else if n.Kind != yaml.SequenceNode {
		items = []*yaml.Node{n}
	}
	if len(items) == 0 && about.Filled {
		d.refuse(key, line, "is an empty list; name at least one, or remove the key to take the default")
	}
	if to.Type().Elem() == reflect.TypeFor[Rule]() {
		if d.rules += len(items); d.rules > MaxRules {
			d.refuse(key, line, tooManyRules, d.rules)
			return
		}
	}
	to.Set(reflect.MakeSlice(to.Type(), len(items), len(items)))
	for i, item := range items {
		d.entry(keys.Item(key, i), item.Line, yamltree.Follow(item), to.Index(i))
	}
}

func (d *policyDecoder) fields(key string, n *yaml.Node, to reflect.Value) {
	known := d.known.Of(to.Type())
	for _, pair := range d.pairs(key, n) {
		child := keys.Child(key, pair.Key)
		switch i := slices.IndexFunc(known, func(k keys.Key) bool { return k.Name == pair.Key }); {
		case child == "version" && pair.Value.Value == "0":
		case i >= 0:
			d.value(child, pair.Line, pair.Value, to.Field(known[i].Index), known[i])
		case key == "" && (strings.HasPrefix(pair.Key, "x-") || pair.Key == "$schema"):
			// These hold anchors, and tell an editor where the schema is.
		case d.problems.full():
			d.problems.found.More++
		default:
			names := d.keyNames(to.Type())
			advice := adviseWord(pair.Key, names)
			if pair.Value.Anchor != "" && key == "" {
				advice = "begin a key that only holds anchors with x-"
			} else if strings.Contains(pair.Key, ":") {
				advice = "put a space after the colon"
			}
			d.refuse(child, pair.Line, "unknown key; %s", advice)
			if meant := nearestWord(pair.Key, names); meant != "" {
				d.problems.unread[keys.Child(key, meant)] = true
			}
		}
	}
}

func (d *policyDecoder) pairs(key string, n *yaml.Node) []yamltree.Pair {
	return yamltree.Pairs(n, func(name string, err yamltree.Error) {
		d.refuse(keys.Child(key, name), err.Line, "%s", err.Message)
	})
}

func (d *policyDecoder) keyNames(t reflect.Type) []string {
	var names []string
	for _, k := range d.known.Of(t) {
		names = append(names, k.Name)
	}
	return names
}
