// Package clientaddr works out who a call came from.
package clientaddr

import (
	"net"
	"net/netip"
	"slices"
	"strings"
)

var (
	// Unix stands for the peer of a unix socket, which has no address. No header
	// can name it and no real network holds it, since it has a zone.
	Unix = netip.IPv6Unspecified().WithZone("unix")
	// UnixNetwork stands for all such peers in a list of networks. It lies in the
	// block that RFC 6666 sets aside to be discarded.
	UnixNetwork = netip.MustParsePrefix("100::756e:6978/128")
)

// Of returns the peer of a socket from the text of its remote address. either is
// one end of that socket, or nil.
func Of(remote string, either func() net.Addr) netip.Addr {
	addr := Parse(remote)
	if addr.IsValid() {
		return addr
	}
	if end := either(); end != nil && strings.HasPrefix(end.Network(), "unix") {
		return Unix
	}
	return addr
}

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
	return slices.ContainsFunc(networks, func(p netip.Prefix) bool {
		if p == UnixNetwork {
			return addr == Unix
		}
		return p.Contains(addr)
	})
}

// Forwarded walks the lines of a trusted peer's X-Forwarded-For, Forwarded or the
// like from the right, past trusted proxies. All to the left of the first other
// address is the client's own writing. An entry that is no address gives the zero
// Addr, since the client is then unknown, and must not inherit the trust of its proxy.
func Forwarded(peer netip.Addr, lines []string, proxies []netip.Prefix) netip.Addr {
	for _, line := range slices.Backward(lines) {
		for line != "" && In(proxies, peer) {
			comma := strings.LastIndexByte(line, ',')
			if entry := strings.TrimSpace(line[comma+1:]); entry != "" {
				peer = Parse(node(entry))
			}
			line = line[:max(comma, 0)]
		}
	}
	return peer
}

// node returns the for= of an entry of Forwarded, and any other entry as it is.
func node(entry string) string {
	for pair := range strings.SplitSeq(entry, ";") {
		if name, value, _ := strings.Cut(pair, "="); strings.EqualFold(strings.TrimSpace(name), "for") {
			return strings.Trim(value, `" `)
		}
	}
	return entry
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
