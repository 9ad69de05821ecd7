package callkey

import (
	"crypto/sha256"
	"encoding/hex"
	"net/netip"
	"slices"

	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/wire/clientaddr"
)

// hashBytes is how much of a value's hash names it.
const hashBytes = 4

// AppendName adds a name for the call's values for keys, which is safe to show.
// Addresses and callers' names stand as they are. Any other value may be a secret,
// so it is named by its hash, unless the policy shows it.
func (c *Call) AppendName(to []byte, keys []Key) []byte {
	for i, key := range keys {
		if i > 0 {
			to = append(to, ' ')
		}
		var value string
		if key.Kind != config.PerIP {
			value = c.Value(key)
		}
		switch {
		case value == "":
			to = appendAddress(to, c.Client())
		case key.Kind == config.PerCaller, key.Kind == config.PerMethod, key.Kind == config.PerRule, slices.Contains(c.Settings.Shown, key):
			to = append(to, value...)
		default:
			sum := sha256.Sum256([]byte(value))
			to = hex.AppendEncode(append(to, '#'), sum[:hashBytes])
		}
	}
	return to
}

// appendAddress adds the part of an address that tells clients apart.
func appendAddress(to []byte, addr netip.Addr) []byte {
	if !addr.IsValid() {
		return append(to, "unknown"...)
	}
	return netip.AddrFrom16(clientaddr.Key(addr)).Unmap().AppendTo(to)
}
