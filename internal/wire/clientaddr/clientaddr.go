// Package clientaddr works out who a call came from.
package clientaddr

import (
	"net/netip"
	"slices"
	"strings"
)

// Parse reads an address with or without a port or brackets. It returns the
// zero Addr for anything else.
func Parse(text string) netip.Addr {
	text = strings.TrimSpace(text)
	if host, rest, ok := strings.Cut(text, "]"); ok && (rest == "" || rest[0] == ':') {
		text = strings.TrimPrefix(host, "[")
	} else if strings.Count(text, ":") == 1 {
		text, _, _ = strings.Cut(text, ":")
	}
	addr, _ := netip.ParseAddr(text)
	return addr.Unmap().WithZone("")
}

// In reports whether one of the networks holds addr.
func In(networks []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(networks, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// Forwarded walks the X-Forwarded-For lines of a trusted peer from the right,
// past trusted proxies. All to the left of the first other address is the
// client's own writing. An entry that is no address gives the zero Addr, since
// the client is then unknown, and must not inherit the trust of its proxy.
func Forwarded(peer netip.Addr, lines []string, proxies []netip.Prefix) netip.Addr {
	for _, line := range slices.Backward(lines) {
		for line != "" && In(proxies, peer) {
			comma := strings.LastIndexByte(line, ',')
			if entry := strings.TrimSpace(line[comma+1:]); entry != "" {
				peer = Parse(entry)
			}
			line = line[:max(comma, 0)]
		}
	}
	return peer
}

// Key returns the part of an address that a client cannot change at will: all
// of IPv4, and the /64 of IPv6.
func Key(addr netip.Addr) [16]byte {
	key := addr.As16()
	if addr.Is6() {
		clear(key[8:])
	}
	return key
}
