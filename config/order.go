package config

import (
	"slices"
	"strings"
)

// Order names the resource whose queued writes keep their order: one of the constants,
// "header:NAME", "path:NAME", "key:NAME", or "field:NAME" for a field of the request.
type Order string

// The orders that take no name.
const (
	// Unordered lets a queue's calls overtake one another.
	Unordered Order = "off"
	// OrderGiven is what each call of DoWith gives as Options.Order.
	OrderGiven Order = "given"
)

// Field returns the names that lead to the field which o stands for, if it does.
func (o Order) Field() (path []string, ok bool) {
	name, ok := strings.CutPrefix(string(o), "field:")
	return strings.Split(name, "."), ok
}

// readOrder spells an order as the constants do.
func readOrder(raw string) Order {
	kind, name, named := strings.Cut(raw, ":")
	kind = strings.ToLower(strings.TrimSpace(kind))
	switch {
	case named:
		return Order(kind + ":" + strings.TrimSpace(name))
	case kind == "false":
		return Unordered
	}
	return Order(kind)
}

func (v *ruleValidator) order(key string, o Order) {
	kind, name, _ := strings.Cut(string(o), ":")
	path, isField := o.Field()
	switch {
	case o == "", o == Unordered:
	case o == OrderGiven:
		if v.protocol == HTTP || v.protocol == GRPC {
			v.refuse(key, "only DoWith is given an order; write header:NAME, field:NAME or key:NAME")
		}
	case isField:
		if slices.Contains(path, "") {
			v.refuse(key, "%q names no field; write one such as field:user_id or field:order.id", o)
		}
	case name != "" && (kind == "header" || kind == "path" || kind == "key"):
		v.callKey(key, Key(o))
	default:
		v.refuse(key, "%q is not an order; write off, given, header:NAME, path:NAME, field:NAME or key:NAME", o)
	}
}
