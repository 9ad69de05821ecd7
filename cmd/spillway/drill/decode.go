package drill

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/spillway/spillway/internal/keys"
	"github.com/spillway/spillway/internal/yamltree"
)

// mostShown bounds the mistakes listed, which aliases can multiply.
const mostShown = 20

// wanted says what a type is written as.
var wanted = map[reflect.Type]string{
	reflect.TypeFor[time.Duration](): "a time with its unit, such as 3s or 500ms",
	reflect.TypeFor[int]():           "a whole number",
	reflect.TypeFor[float64]():       "a number",
	reflect.TypeFor[bool]():          "true or false",
}

// decode fills p. It first looks the text over, since the YAML library tells of
// mistakes by Go's types and not by the file's keys.
func decode(data []byte, p *Plan) error {
	root, fault := yamltree.Read(data, yamltree.Quota{})
	if fault != nil {
		return fmt.Errorf("line %d: %s", max(fault.Line, 1), fault.Message)
	}
	if root == nil {
		return nil
	}
	var ps problems
	if ps.shape("", root.Line, root, reflect.TypeFor[Plan]()); len(ps) > 0 {
		return ps.err()
	}
	return root.Decode(p)
}

// shape notes whatever keeps a node from being read as a t.
func (ps *problems) shape(key string, line int, n *yaml.Node, t reflect.Type) {
	refuse := func(key string, line int, format string, args ...any) {
		ps.require(len(*ps) >= mostShown, strings.TrimSuffix(fmt.Sprintf("line %d: %s", line, key), ": "), format, args...)
	}
	pairs := func() []yamltree.Pair {
		return yamltree.Pairs(n, func(name string, err yamltree.Error) { refuse(keys.Child(key, name), err.Line, "%s", err.Message) })
	}
	switch kind := t.Kind(); {
	case yamltree.IsNull(n):
	case kind == reflect.Slice && n.Kind != yaml.SequenceNode:
		refuse(key, line, "takes a list, each item of which begins with -")
	case kind == reflect.Slice:
		for i, item := range n.Content {
			ps.shape(keys.Item(key, i), item.Line, yamltree.Follow(item), t.Elem())
		}
	case kind == reflect.Map && n.Kind != yaml.MappingNode:
		refuse(key, line, "takes a mapping of names, as in {name: …}")
	case kind == reflect.Map:
		for _, pair := range pairs() {
			ps.shape(keys.Child(key, pair.Key), pair.Line, pair.Value, t.Elem())
		}
	case kind == reflect.Struct && n.Kind != yaml.MappingNode:
		refuse(key, line, "takes a mapping, with the keys %s", strings.Join(keyNames(t), ", "))
	case kind == reflect.Struct:
		known := keyNames(t)
		for _, pair := range pairs() {
			if i := slices.Index(known, pair.Key); i >= 0 {
				ps.shape(keys.Child(key, pair.Key), pair.Line, pair.Value, keys.Of(t)[i].Type)
			} else {
				refuse(keys.Child(key, pair.Key), pair.Line, "unknown key; write one of: %s", strings.Join(known, ", "))
			}
		}
	case n.Kind != yaml.ScalarNode:
		refuse(key, line, "takes one value, not a list or a mapping; put quotes around text that begins with [ or {")
	default:
		if err := n.Decode(reflect.New(t).Interface()); err != nil && wanted[t] != "" {
			refuse(key, line, "takes %s, not %q", wanted[t], n.Value)
		} else if err != nil {
			refuse(key, line, "%v", err)
		}
	}
}

func keyNames(t reflect.Type) (names []string) {
	for _, k := range keys.Of(t) {
		names = append(names, k.Name)
	}
	return names
}
