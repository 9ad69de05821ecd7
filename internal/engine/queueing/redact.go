// Package queueing holds what the engine knows of `fallback: {queue: …}`: which
// parts of a call may be stored, which line a write belongs to, and whether each
// queue can take calls.
package queueing

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/spillway/spillway/backend"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/wire/headers"
)

// Redact leaves out of a call what its queue drops. It refuses one with a credential
// that the queue does not list, since the replay would run as somebody else. A header
// of unknown meaning can be neither stored, as it may be a secret, nor dropped, as it
// may be needed.
func Redact(q *config.Queue, call *backend.QueuedCall, hasQuery bool) error {
	kept := map[string][]string{}
	for name, values := range call.Header {
		switch {
		case headers.Listed(q.Drop, name), headers.Volatile(name):
		case headers.Listed(q.Keep, name):
			kept[name] = slices.Clone(values)
		case headers.Credential(name):
			return unlistedCredential("header", name)
		case headers.Standard(name):
			kept[name] = slices.Clone(values)
		default:
			return unlisted("header", name)
		}
	}
	call.Header = kept

	base, query, _ := strings.Cut(call.Target, "?")
	if !hasQuery || query == "" {
		return nil
	}
	for pair := range strings.SplitSeq(query, "&") {
		switch name := parameterName(pair); {
		case headers.Listed(q.Keep, name), headers.Listed(q.Drop, name):
		case headers.CredentialParameter(name):
			return unlistedCredential("query parameter", name)
		case headers.DoubtfulParameter(name):
			return unlisted("query parameter", name)
		}
	}
	call.Target = strings.TrimSuffix(base+"?"+storedQuery(q, query), "?")
	return nil
}

// storedQuery returns a query without its credentials, and what else the queue drops.
func storedQuery(q *config.Queue, query string) string {
	return strings.Join(slices.DeleteFunc(strings.Split(query, "&"), func(pair string) bool {
		name := parameterName(pair)
		return headers.Listed(q.Drop, name) || headers.CredentialParameter(name) && !headers.Listed(q.Keep, name)
	}), "&")
}

func parameterName(pair string) string {
	name, _, _ := strings.Cut(pair, "=")
	name, _ = url.QueryUnescape(name) // One that is malformed is in no list.
	return name
}

func unlisted(part, name string) error {
	return fmt.Errorf("its %s %q may be a secret; list it under the queue's keep or drop", part, name)
}

func unlistedCredential(part, name string) error {
	return fmt.Errorf("its %s %q is a credential, and a replay would run with the worker's own; "+
		"list it under the queue's drop if that is the same", part, name)
}
