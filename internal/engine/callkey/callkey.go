// Package callkey reads from a call what a policy tells calls apart by: its
// client, its caller's name, a header, a part of its path or a program's own key.
package callkey

import (
	"cmp"
	"context"
	"encoding/binary"
	"net/netip"
	"net/textproto"
	"strings"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/match"
	"github.com/spillway/spillway/internal/wire/clientaddr"
)

// Key is a config.Key split at its colon.
type Key struct {
	Kind config.Key
	Name string
}

// The kinds of key that take a name.
const (
	kindHeader config.Key = "header"
	kindPath   config.Key = "path"
	kindFunc   config.Key = "key"
)

// Compile returns a key in the form that calls read.
func Compile(key config.Key) Key {
	kind, name, _ := strings.Cut(string(key), ":")
	if config.Key(kind) == kindHeader {
		name = textproto.CanonicalMIMEHeaderKey(name)
	}
	return Key{config.Key(kind), name}
}

// Funcs holds the program's own keys, by name.
type Funcs map[string]func(context.Context, contract.Call) string

// Settings are what is the same for all the calls of a route.
type Settings struct {
	Trust *config.Trust
	Funcs Funcs
	// Shown are the keys that AppendName does not hash.
	Shown   []Key
	Rule    string
	Inbound bool
	// Pattern is the route's path pattern, if it has one.
	Pattern string
	// RPCMethod is the route's pkg.Service/Method, if it has one.
	RPCMethod string
}

// Call is a call with all that it takes to read its keys.
type Call struct {
	contract.Call
	Ctx      context.Context
	Settings *Settings
	// Matched is the pattern of the rule that an HTTP call matched, or nil.
	Matched *match.Pattern
}

// Values returns a header's values.
func (c *Call) Values(canonicalName string) []string {
	if c.Message == nil {
		return nil
	}
	return c.Message.Values(c.Ctx, canonicalName)
}

// First returns a header's first value, or "".
func (c *Call) First(canonicalName string) string {
	if values := c.Values(canonicalName); len(values) > 0 {
		return values[0]
	}
	return ""
}

// Client returns the socket's peer, or whom a trusted proxy says that it serves.
func (c *Call) Client() netip.Addr {
	if c.Message == nil {
		return netip.Addr{}
	}
	peer, proxies := c.Message.Peer(c.Ctx), c.Settings.Trust.Proxies
	if !clientaddr.In(proxies, peer) {
		return peer
	}
	return clientaddr.Forwarded(peer, c.Values(textproto.CanonicalMIMEHeaderKey(c.Settings.Trust.Header)), proxies)
}

// Trusted reports whether the client may name itself and raise its priority.
func (c *Call) Trusted() bool {
	peers := c.Settings.Trust.Peers
	return len(peers) > 0 && clientaddr.In(peers, c.Client())
}

// Value returns what the call has for a key, or "".
func (c *Call) Value(key Key) string {
	switch key.Kind {
	case kindHeader:
		return c.First(key.Name)
	case kindFunc:
		if f := c.Settings.Funcs[key.Name]; f != nil {
			return f(c.Ctx, c.Call)
		}
	case kindPath:
		if c.Matched != nil {
			return c.Matched.Value(c.Method, c.Path, key.Name)
		}
	case config.PerCaller:
		if c.Trusted() {
			return c.First(contract.HeaderCaller)
		}
	case config.PerIP:
		return c.Client().String()
	case config.PerMethod:
		return cmp.Or(c.Settings.RPCMethod, c.Method)
	case config.PerRule:
		return c.Settings.Rule
	}
	return ""
}

// Append adds the call's values for keys. Each has its length before it, so that
// no two calls' values can run together into the same bytes.
func (c *Call) Append(to []byte, keys []Key) []byte {
	for _, key := range keys {
		var value string
		if key.Kind != config.PerIP {
			value = c.Value(key)
		}
		to = append(binary.AppendUvarint(to, uint64(len(value))), value...)
		// Callers that give no value are told apart by address, so that one of
		// them cannot spend the allowance of all.
		if value == "" && c.Settings.Inbound {
			addr := clientaddr.Key(c.Client())
			to = append(to, addr[:]...)
		}
	}
	// A client's preflights have an allowance of their own, as large as its other one.
	if c.Preflight && len(keys) > 0 {
		to = append(to, 0)
	}
	return to
}
