package route

import (
	"net/http"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/match"
)

// kind is a direction and a protocol. Each has a table of its own.
type kind struct {
	direction config.Direction
	protocol  config.Protocol
}

// The protocols' places in kinds, after which the outbound ones follow.
const (
	httpKind = iota
	grpcKind
	funcKind
	protocols
)

var kinds = [...]kind{
	{config.Inbound, config.HTTP}, {config.Inbound, config.GRPC}, {config.Inbound, config.Func},
	{config.Outbound, config.HTTP}, {config.Outbound, config.GRPC}, {config.Outbound, config.Func},
}

// exempts reports whether a route is exempt whatever its rule says.
func (k kind) exempts(route key) bool { return k.protocol == config.GRPC && match.Exempt(route.method) }

// key names a route.
type key struct {
	target, method string
	// pattern is the shape of a rule's HTTP pattern, or a router's as written. A key
	// for a full table holds the rule's name here.
	pattern string
	// name is the program's own for an outbound route.
	name string
}

// No real target can be one of these.
const (
	// overflow is the target of a key for a full table.
	overflow = "\x00"
	// routed is that of a key whose pattern is a router's, and not a rule's.
	routed = " "
)

// other stands in telemetry for names that are not kept.
const other = "_OTHER"

// keyOf returns a call's place in kinds and its key. For an HTTP call that
// matches a rule, it also returns that rule's pattern.
func (p *Policy) keyOf(direction config.Direction, call *contract.Call) (place int, k key, matched *match.Pattern) {
	k.method = call.Method
	if direction == config.Outbound {
		place, k.target, k.name = protocols, call.Target, call.Route
	}
	switch call.Protocol {
	case config.HTTP:
		section := p.section(direction)
		matched = section.patterns.HTTP(call.Method, call.Target, call.Path, call.ImpliedPort)
		if method := section.rpcMethod(direction, call, matched); method != "" {
			k.method = method
			if call.Method == http.MethodGet {
				k.name = viaGET
			}
			return place + grpcKind, k, nil
		}
		if matched != nil {
			k.pattern = matched.Shape
		} else if call.Pattern != nil {
			k.target, k.pattern = routed, call.Pattern(call.Message)
		}
		if !knownVerb(k.method) {
			k.method = other
		}
		return place + httpKind, k, matched
	case config.GRPC:
		return place + grpcKind, k, nil
	}
	return place + funcKind, k, nil
}

func knownVerb(verb string) bool {
	switch verb {
	case http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete, http.MethodPatch, http.MethodHead,
		http.MethodOptions, http.MethodConnect, http.MethodTrace, "QUERY":
		return true
	}
	return false
}

// slot is a quick, weak hash.
func (k *key) slot() (slot uint8) {
	for _, part := range [...]string{k.target, k.method, k.pattern, k.name} {
		if n := len(part); n > 0 {
			slot = slot*31 + uint8(n) + part[n/2]*7 + part[n-1]*13
		}
	}
	return slot
}
