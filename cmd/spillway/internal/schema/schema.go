// Package schema derives a JSON Schema of the policy file from the Go types.
// It describes each value's usual spelling; the parser also reads a few others.
package schema

import (
	"net/netip"
	"reflect"
	"strings"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/yamlfile/keys"
	"github.com/spillway/spillway/policy"
)

type schema = jsonschema.Schema

const (
	number   = `[0-9][0-9_]*(\.[0-9]+)?`
	duration = `(` + number + ` ?(ns|us|µs|ms|s|sec|m|min|h|d) ?)+`
)

// Policy returns the schema of a policy file.
func Policy() *jsonschema.Schema {
	b := builder{defs: map[string]*schema{}}
	root := b.object(reflect.TypeFor[policy.Config](), "")
	root.Schema, root.Title, root.Defs = "https://json-schema.org/draft/2020-12/schema", "Spillway policy", b.defs
	root.Properties["version"] = &schema{Enum: []any{1}}
	root.PatternProperties = map[string]*schema{`^(x-|\$schema$)`: {Description: "Not read. A key that begins with x- can hold anchors."}}
	return root
}

type builder struct{ defs map[string]*schema }

func (b builder) object(t reflect.Type, direction string) *schema {
	s := &schema{Type: "object", Properties: map[string]*schema{}, AdditionalProperties: &schema{Not: &schema{}}}
	for _, k := range keys.Of(t) {
		within := direction
		if k.Name == string(policy.Inbound) || k.Name == string(policy.Outbound) {
			within = k.Name
		}
		if k.Only != "" && k.Only != direction {
			continue
		}
		value := b.of(k.Type, k, within)
		switch {
		case k.Off && k.Type.Kind() == reflect.Pointer:
			value = anyOf(value, toggle())
		case k.Off:
			value = anyOf(value, &schema{Enum: []any{"off", false}})
		}
		if k.Auto {
			value = anyOf(value, &schema{Enum: []any{"auto"}})
		}
		if k.ZeroIsOff {
			value.AnyOf = append(value.AnyOf, &schema{Enum: []any{0}})
		}
		s.Properties[k.Name], s.PropertyOrder = value, append(s.PropertyOrder, k.Name)
	}
	switch t {
	case reflect.TypeFor[policy.Limit](), reflect.TypeFor[policy.Tier]():
		s.Required = []string{"rate"}
	case reflect.TypeFor[policy.Override]():
		s.Required = []string{"until", "scale_limits"}
	case reflect.TypeFor[policy.Accept]():
		s.Required = []string{"finding", "reason"}
	}
	return s
}

func (b builder) of(t reflect.Type, about keys.Key, direction string) *schema {
	if s := single(reflect.Zero(t).Interface(), about); s != nil {
		return s
	}
	switch t.Kind() {
	case reflect.Pointer:
		return b.of(t.Elem(), keys.Key{}, direction)
	case reflect.Map:
		return &schema{Type: "object", AdditionalProperties: b.of(t.Elem(), keys.Key{}, direction)}
	case reflect.Slice:
		list := &schema{Type: "array", Items: b.of(t.Elem(), keys.Key{}, direction)}
		if about.Filled {
			list.MinItems = new(1)
		}
		return anyOf(list, b.of(t.Elem(), keys.Key{}, direction))
	}
	name := direction + t.Name()
	if b.defs[name] == nil {
		b.defs[name] = b.object(t, direction)
	}
	return &schema{Ref: "#/$defs/" + name}
}

// single returns nil unless the file writes this type as one value.
func single(zero any, about keys.Key) *schema {
	switch zero.(type) {
	case string:
		return &schema{Type: "string"}
	case bool, policy.Toggle:
		return toggle()
	case int:
		return &schema{Type: "integer", Minimum: new(1.0)}
	case time.Duration:
		return text("A duration with its unit.", duration, "250ms", "2s", "5m")
	case time.Time:
		return text("A time with its zone.", `\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)? ?(Z|[-+]\d\d:\d\d)`, "2030-03-01T10:00:00Z")
	case netip.Prefix:
		return text("A network, one address, or unix.", `unix|[0-9a-fA-F.:]+(/\d+)?`, "10.0.0.0/8")
	case policy.Rate:
		return text("A count per period.", number+` ?r?/ ?(ms|s|sec|m|min|h|d|`+duration+`)`, "100/s", "6000/m", "5/10s")
	case policy.Delay:
		return text("A duration, or a percentile of measured latency.", duration+`|p`+number, "p95", "50ms")
	case policy.Order:
		return text("What queued writes keep their order by.", `off|given|(header|path|field|key):.+`, "off", "given", "header:X-User-Id", "path:id", "field:user_id", "key:tenant")
	case policy.Key:
		return text("What calls are told apart by.", `method|rule|ip|caller|(header|path|key):.+`, "method", "rule", "ip", "caller", "header:X-User-Id", "path:id", "key:tenant")
	case policy.Ratio:
		most := 1.0
		if about.Factor {
			most = 10
		}
		return anyOf(text("A percentage.", number+` ?%`, "50%"), &schema{Type: "number", ExclusiveMinimum: new(0.0), Maximum: &most})
	case classify.Status:
		codes := &schema{}
		for code := classify.OK; code.IsGRPC(); code++ {
			codes.Enum = append(codes.Enum, code.String())
		}
		return anyOf(&schema{Type: "integer", Minimum: new(100.0), Maximum: new(599.0)}, codes)
	case policy.Priority:
		return words(policy.Critical.String(), policy.High.String(), policy.Normal.String(), policy.Low.String())
	case policy.Mode:
		return words(policy.Enforce, policy.Shadow)
	case policy.Algorithm:
		return words(policy.TokenBucket, policy.LeakyBucket, policy.SlidingWindow, policy.FixedWindow)
	case policy.Scope:
		return words(policy.Local, policy.ClusterWide)
	case policy.StoreFailure:
		return words(policy.ShareRate, policy.AllowAll, policy.RefuseAll)
	case policy.Force:
		return words(policy.ForceOpen, policy.ForceClosed)
	}
	return nil
}

func text(description, pattern string, examples ...any) *schema {
	return &schema{Type: "string", Description: description, Pattern: "^(" + strings.ReplaceAll(pattern, `\d`, "[0-9]") + ")$", Examples: examples}
}

func words[T ~string](values ...T) *schema {
	s := &schema{}
	for _, value := range values {
		s.Enum = append(s.Enum, string(value))
	}
	return s
}

func toggle() *schema { return &schema{Enum: []any{"on", "off", true, false}} }

func anyOf(choices ...*schema) *schema { return &schema{AnyOf: choices} }
