package policy

import (
	"cmp"
	"encoding/binary"
	"net/netip"

	"github.com/spillway/spillway/internal/wire/clientaddr"
)

// callKey is a Key split at its colon.
type callKey struct{ kind, name string }

// client is the socket's peer, or whom a trusted proxy says that it serves.
func (r *request) client() netip.Addr {
	if r.call.Message == nil {
		return netip.Addr{}
	}
	peer := r.call.Message.Peer(r.ctx)
	if !clientaddr.In(r.policy.Trust.Proxies, peer) {
		return peer
	}
	return clientaddr.Forwarded(peer, r.call.Message.Values(r.ctx, "X-Forwarded-For"), r.policy.Trust.Proxies)
}

func (r *request) trusted() bool {
	return len(r.policy.Trust.Peers) > 0 && clientaddr.In(r.policy.Trust.Peers, r.client())
}

// value returns what the call has for a key, or "".
func (r *request) value(key callKey) string {
	switch key.kind {
	case "header":
		return r.call.header(r.ctx, key.name)
	case "key":
		if f := r.engine.keyFuncs[key.name]; f != nil {
			return f(r.ctx, r.call)
		}
	case "path":
		if r.pattern != nil {
			return r.pattern.Value(r.call.Path, key.name)
		}
	case string(PerCaller):
		if r.trusted() {
			return r.call.header(r.ctx, HeaderCaller)
		}
	case string(PerIP):
		return r.client().String()
	case string(PerMethod):
		return r.call.Method
	case string(PerRule):
		return r.rule.Name
	}
	return ""
}

// appendKey adds the call's key for a limit. Each part has its length before
// it, so that no two calls' values can run together into the same key.
func (r *request) appendKey(key []byte, l *rateLimit, a *allowance) []byte {
	key = append(binary.AppendUvarint(key, uint64(len(a.tier))), a.tier...)
	for _, part := range l.keys {
		var value string
		if part.kind != string(PerIP) {
			value = r.value(part)
		}
		key = append(binary.AppendUvarint(key, uint64(len(value))), value...)
		// Callers that give no value are told apart by address, so that one of
		// them cannot spend the allowance of all.
		if value == "" && r.info.Direction == Inbound {
			addr := clientaddr.Key(r.client())
			key = append(key, addr[:]...)
		}
	}
	return key
}

// tier returns the allowance that a limit lists for the call, or nil.
func (r *request) tier(l *rateLimit) *allowance {
	if l.tierKey.kind == string(PerIP) {
		client := r.client()
		if own := l.tiers[client.String()]; own != nil || !client.Is6() {
			return own
		}
		network, _ := client.Prefix(64) // IPv6 always has one.
		return l.tiers[network.String()]
	}
	named := l.tiers[r.value(l.tierKey)]
	if l.tierKey.kind == string(PerMethod) && r.info.Pattern != "" {
		return cmp.Or(l.tiers[r.call.Method+" "+r.info.Pattern], named)
	}
	return named
}

// tierName spells a tier's name as a call's value would be. It returns "" for a
// tier by ip that no client can match.
func tierName(by Key, name string) string {
	if by != PerIP {
		return name
	}
	if addr, err := netip.ParseAddr(name); err == nil {
		return addr.Unmap().WithZone("").String()
	}
	if network, err := netip.ParsePrefix(name); err == nil && network.Bits() == 64 {
		return network.Masked().String()
	}
	return ""
}
