package explain

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/deadline"
	"github.com/spillway/spillway/internal/yamlfile/keys"
	"github.com/spillway/spillway/policy"
)

// Source says where a setting comes from.
type Source string

// The sources.
const (
	Written Source = "written"
	// Inherited is written in the section's defaults.
	Inherited Source = "inherited"
	Default   Source = "default"
)

// Setting is one value in force.
type Setting struct {
	Key    string `json:"key"`
	Value  string `json:"value"`
	Source Source `json:"source"`
	Line   int    `json:"line,omitempty"`
}

func (s Setting) origin() string {
	switch s.Source {
	case Written:
		return fmt.Sprintf("written, line %d", s.Line)
	case Inherited:
		return fmt.Sprintf("written in defaults, line %d", s.Line)
	}
	return string(s.Source)
}

// layer is one place where a value may be written. The nearest comes first.
type layer struct {
	source Source
	key    string
	value  reflect.Value
}

func valueOf(v any) reflect.Value { return reflect.ValueOf(v) }

// lister walks what is in force beside what is written.
type lister struct {
	cfg       policy.Config
	direction policy.Direction
	settings  []Setting
}

func (l *lister) add(key, value string, layers []layer) {
	s := Setting{Key: key, Value: value, Source: Default}
	if len(layers) > 0 {
		s.Source, s.Line = layers[0].source, l.cfg.Locate(layers[0].key).Line
	}
	l.settings = append(l.settings, s)
}

// descend steps into each layer, and keeps those that write something there.
func descend(layers []layer, suffix string, step func(reflect.Value) reflect.Value) (below []layer) {
	for _, at := range layers {
		if value := step(at.value); !value.IsZero() {
			below = append(below, layer{at.source, at.key + suffix, value})
		}
	}
	return below
}

func isOff(at layer) bool {
	off := at.value.Elem().FieldByName("Off")
	return off.IsValid() && off.Bool()
}

func (l *lister) rule(r policy.Rule, layers ...layer) {
	l.fields("", valueOf(r), layers)
	if r.Bulkhead == nil || r.Bulkhead.Pool == "" {
		return
	}
	// A pool's size may be written in another rule.
	size := &l.settings[slices.IndexFunc(l.settings, func(s Setting) bool { return s.Key == "bulkhead.max" })]
	rules := l.cfg.Outbound.Rules
	if l.direction == policy.Inbound {
		rules = l.cfg.Inbound.Rules
	}
	for i, other := range rules {
		if b := other.Bulkhead; size.Source != Written && b != nil && b.Pool == r.Bulkhead.Pool && b.Max != 0 {
			size.Source, size.Line = Written, l.cfg.Locate(fmt.Sprintf("%s.rules[%d].bulkhead.max", l.direction, i)).Line
		}
	}
}

func (l *lister) fields(prefix string, inForce reflect.Value, layers []layer) {
	for _, k := range keys.Of(inForce.Type()) {
		identifies := prefix == "" && slices.Contains([]string{"name", "http", "grpc", "func", "service", "calls", "exempt"}, k.Name)
		if !identifies && (k.Only == "" || k.Only == string(l.direction)) {
			below := descend(layers, "."+k.Name, func(v reflect.Value) reflect.Value { return v.Field(k.Index) })
			l.value(prefix+k.Name, inForce.Field(k.Index), below)
		}
	}
}

func (l *lister) value(key string, inForce reflect.Value, layers []layer) {
	switch {
	case inForce.Kind() == reflect.Pointer && (inForce.IsNil() || len(layers) > 0 && isOff(layers[0])):
		l.add(key, l.unset(key), layers)
	case inForce.Kind() == reflect.Pointer:
		l.fields(key+".", inForce.Elem(), descend(slices.DeleteFunc(layers, isOff), "", reflect.Value.Elem))
	case inForce.Type() == reflect.TypeFor[[]policy.Limit]() && inForce.Len() > 0:
		for i := range inForce.Len() {
			index := fmt.Sprintf("[%d]", i)
			// A list is inherited as a whole, from the nearest layer.
			l.fields(key+index+".", inForce.Index(i), descend(layers[:1], index, func(v reflect.Value) reflect.Value { return v.Index(i) }))
		}
	case inForce.Kind() == reflect.Map:
		names := inForce.MapKeys()
		slices.SortFunc(names, func(a, b reflect.Value) int { return cmp.Compare(a.String(), b.String()) })
		for _, name := range names {
			entry := keys.Child("tiers", name.String())[len("tiers"):]
			l.fields(key+entry+".", inForce.MapIndex(name), descend(layers, entry, func(v reflect.Value) reflect.Value { return v.MapIndex(name) }))
		}
	case inForce.IsZero() || inForce.Kind() == reflect.Slice && inForce.Len() == 0:
		l.add(key, l.unset(key), layers)
	default:
		l.add(key, format(inForce), layers)
	}
}

// unset says what it means for a key to have no value.
func (l *lister) unset(key string) string {
	switch outbound := l.direction == policy.Outbound; {
	case key == "timeout" && outbound:
		return fmt.Sprintf("the caller's, or at most %v", deadline.LongBackstop)
	case key == "timeout":
		return "the caller's"
	case key == "priority" && outbound:
		return "the served call's"
	case key == "priority":
		return policy.Normal.String()
	case key == "reads", key == "idempotent":
		return "as the method says"
	case strings.HasPrefix(key, "results"):
		return "standard"
	case strings.HasSuffix(key, ".per"):
		return "all calls"
	case key == "fallback.queue.order":
		return "by URL for PUT, PATCH and DELETE; by method for gRPC and functions"
	case strings.HasSuffix(key, ".body"):
		return `""`
	}
	return "off"
}

func format(v reflect.Value) string {
	if v.CanInt() && v.Int() == policy.Off {
		return "off"
	}
	if v.CanInt() && v.Int() == policy.Auto {
		return "auto"
	}
	switch x := v.Interface().(type) {
	case policy.Toggle, bool:
		return "on"
	case time.Time:
		return x.Format(time.RFC3339)
	case string:
		if strings.ContainsFunc(x, func(r rune) bool { return !strconv.IsPrint(r) }) {
			return strconv.Quote(x)
		}
	}
	if v.Kind() != reflect.Slice {
		return fmt.Sprint(v.Interface())
	}
	items := make([]string, v.Len())
	for i := range items {
		items[i] = format(v.Index(i))
	}
	return strings.Join(items, ", ")
}

// surroundings adds what governs the call from outside its rule.
func (l *lister) surroundings(r policy.Rule, written, inForce policy.Section, now time.Time) {
	at := func(key string, value any) []layer { return []layer{{Written, key, valueOf(value)}} }
	if key := string(l.direction) + ".limits"; len(inForce.Limits) > 0 {
		l.value(key, valueOf(inForce.Limits), at(key, written.Limits))
	}
	if key := "inbound.fair_by"; len(written.FairBy) > 0 {
		l.value(key, valueOf(inForce.FairBy), at(key, written.FairBy))
	}
	if key, on := keys.Child("switches", r.Switch), l.cfg.Switches[r.Switch]; r.Switch != "" {
		l.value(key, valueOf(on), at(key, on))
	}
	if l.cfg.ReadOnly && l.direction == policy.Inbound {
		l.add("read_only", "on", at("read_only", true))
	}
	for i, o := range l.cfg.Overrides {
		scales := len(o.Rules) == 0 && len(r.Limits)+len(inForce.Limits) > 0 || len(r.Limits) > 0 && slices.Contains(o.Rules, r.Name)
		if !scales || !o.Until.After(now) {
			continue
		}
		when := "now, until " + o.Until.Format(time.RFC3339)
		if o.From.After(now) {
			when = "from " + o.From.Format(time.RFC3339)
		}
		key := fmt.Sprintf("overrides[%d].scale_limits", i)
		l.add(key, fmt.Sprintf("%v %s", o.ScaleLimits, when), at(key, o))
	}
}
