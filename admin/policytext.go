package admin

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/spillway/spillway/internal/wire/headers"
	"github.com/spillway/spillway/policy"
)

// policyText writes a policy as a policy file would. It works from the Config,
// so it also covers one built in code, and shows none of a file's comments.
func policyText(cfg policy.Config) string {
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := encoder.Encode(nodeOf(reflect.ValueOf(cfg))); err != nil {
		return "# The policy cannot be shown: " + err.Error()
	}
	return text.String()
}

// withoutSecrets numbers the tiers of a limit that picks them by a credential,
// since their names are then API keys or tokens.
func withoutSecrets(l policy.Limit) policy.Limit {
	_, name, _ := strings.Cut(string(l.Tier), ":")
	if headers.DoubtfulParameter(name) {
		numbered := map[string]policy.Tier{}
		for i, secret := range slices.Sorted(maps.Keys(l.Tiers)) {
			numbered[fmt.Sprintf("(hidden %d)", i+1)] = l.Tiers[secret]
		}
		l.Tiers = numbered
	}
	return l
}

func nodeOf(v reflect.Value) *yaml.Node {
	if l, ok := v.Interface().(policy.Limit); ok {
		v = reflect.ValueOf(withoutSecrets(l))
	}
	if word, ok := wordOf(v); ok {
		return &yaml.Node{Kind: yaml.ScalarNode, Value: word}
	}
	node := &yaml.Node{Kind: yaml.MappingNode}
	switch v.Kind() {
	case reflect.Pointer:
		return nodeOf(v.Elem())
	case reflect.String:
		node.SetString(v.String())
		return node
	case reflect.Slice:
		node.Kind = yaml.SequenceNode
		for _, item := range v.Seq2() {
			node.Content = append(node.Content, nodeOf(item))
		}
	case reflect.Map:
		keys := v.MapKeys()
		slices.SortFunc(keys, func(a, b reflect.Value) int { return cmp.Compare(a.String(), b.String()) })
		for _, key := range keys {
			node.Content = append(node.Content, nodeOf(key), nodeOf(v.MapIndex(key)))
		}
	default:
		for field, value := range v.Fields() {
			key := field.Tag.Get("yaml")
			if field.IsExported() && key != "-" && !value.IsZero() {
				node.Content = append(node.Content, nodeOf(reflect.ValueOf(key)), nodeOf(value))
			}
		}
	}
	nested := func(n *yaml.Node) bool { return n.Kind != yaml.ScalarNode }
	if len(node.Content) <= 8 && !slices.ContainsFunc(node.Content, nested) {
		node.Style = yaml.FlowStyle
	}
	return node
}

// wordOf writes a value that is neither free text nor made of others.
func wordOf(v reflect.Value) (string, bool) {
	switch value := v.Interface().(type) {
	case bool:
		return onOrOff(value), true
	case policy.Toggle:
		return onOrOff(value == policy.On), true
	case time.Time:
		return value.Format(time.RFC3339Nano), true
	case time.Duration, int:
		if v.Int() == policy.Off {
			return "off", true
		}
		if v.Int() == policy.Auto {
			return "auto", true
		}
		return fmt.Sprint(value), true
	case netip.Prefix:
		if value == policy.Unix {
			return "unix", true
		}
		return value.String(), true
	case fmt.Stringer:
		return value.String(), true
	}
	if v.Kind() == reflect.Struct {
		off := v.FieldByName("Off")
		if off.IsValid() && off.Bool() {
			return "off", true
		}
	}
	return "", false
}

func onOrOff(on bool) string {
	if on {
		return "on"
	}
	return "off"
}
