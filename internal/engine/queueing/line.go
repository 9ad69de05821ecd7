package queueing

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/engine/callkey"
	"github.com/spillway/spillway/internal/engine/route"
	"github.com/spillway/spillway/internal/fallback/order"
)

// Line is the calls of one queue that change one resource. Order is "" for calls
// that keep no order.
type Line struct {
	Queue *config.Queue
	Order string
}

// Write is a call that could be queued.
type Write[Q, A any] struct {
	Call    callkey.Call
	Plan    *route.Plan
	Request Q
	Queuer  contract.Queuer[Q, A]
}

// ChangesURL reports whether a call is a write to the resource that its URL names.
func ChangesURL(call *contract.Call) bool {
	return call.Resource && slices.Contains(order.Methods, call.Method)
}

// Own returns the line in which the write's own rule would queue it.
func (w *Write[Q, A]) Own() Line { return w.lineIn(queueOf(w.Plan.Rule), w.Call) }

// Lines returns those in which an earlier write to the same resource may wait. A PUT
// may have been queued by a rule that does not match the DELETE which follows it.
func (w *Write[Q, A]) Lines() (lines []Line) {
	add := func(l Line) {
		same := func(other Line) bool { return other.Order == l.Order && other.Queue.Name == l.Queue.Name }
		if l.Order != "" && !slices.ContainsFunc(lines, same) {
			lines = append(lines, l)
		}
	}
	own := w.Own()
	add(own)
	if !ChangesURL(&w.Call.Call) || own.Queue != nil && own.Order == "" {
		return lines
	}
	for _, method := range order.Methods {
		rule, pattern := w.Plan.Policy.Sibling(&w.Call.Call, method)
		if rule != w.Plan.Rule {
			call := w.Call
			call.Matched = pattern
			add(w.lineIn(queueOf(rule), call))
		}
	}
	return lines
}

func queueOf(rule *route.Rule) *config.Queue {
	if rule.Fallback == nil {
		return nil
	}
	return rule.Fallback.Queue
}

func (w *Write[Q, A]) lineIn(q *config.Queue, call callkey.Call) Line {
	if q == nil || q.Order == config.Unordered {
		return Line{Queue: q}
	}
	value := w.keyValue(q.Order, &call)
	switch {
	case value != "":
		return Line{q, order.OfKey(value)}
	case !call.Resource:
		return Line{q, order.OfMethod(call.Target, call.Method)}
	case ChangesURL(&call.Call):
		return Line{q, order.OfURL(call.Target, call.Path, storedQuery(q, call.Query))}
	}
	return Line{Queue: q}
}

// keyValue returns what the write has for a queue's order, or "".
func (w *Write[Q, A]) keyValue(key config.Order, call *callkey.Call) string {
	if key == "" || key == config.OrderGiven {
		if orderer, ok := w.Queuer.(contract.Orderer[Q]); ok {
			return orderer.Order(w.Request)
		}
		return ""
	}
	path, isField := key.Field()
	if !isField {
		return call.Value(callkey.Compile(config.Key(key)))
	}
	if fielder, ok := w.Queuer.(contract.Fielder[Q]); ok {
		return fielder.Field(w.Request, path)
	}
	queued, err := w.Queuer.Queued(call.Ctx, w.Request)
	if err != nil {
		return ""
	}
	return jsonField(queued.Body, path)
}

// jsonField returns the string, number or boolean that path leads to, or "".
func jsonField(value json.RawMessage, path []string) string {
	for _, name := range path {
		var object map[string]json.RawMessage
		if json.Unmarshal(value, &object) != nil {
			return ""
		}
		value = object[name]
	}
	var text string
	if json.Unmarshal(value, &text) == nil || strings.ContainsAny(string(value), "{[") {
		return text
	}
	return string(value)
}
