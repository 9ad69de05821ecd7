package policy

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/headers"
	"github.com/spillway/spillway/internal/stale"
)

// Fingerprint gathers all that an answer may depend on. Each field has its
// length before it, so that no two requests' fields run together alike.
type Fingerprint struct{ data []byte }

// Add adds one field.
func (f *Fingerprint) Add(field string) {
	f.data = append(binary.AppendUvarint(f.data, uint64(len(field))), field...)
}

// AddHeaders adds every header or metadata entry but the volatile ones, so that
// a credential of which Spillway knows nothing still parts one user from another.
func (f *Fingerprint) AddHeaders(header map[string][]string) {
	names := make([]string, 0, 16)
	for name := range header {
		if !headers.Volatile(name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	f.data = binary.AppendUvarint(f.data, uint64(len(names)))
	for _, name := range names {
		f.Add(name)
		f.data = binary.AppendUvarint(f.data, uint64(len(header[name])))
		for _, value := range header[name] {
			f.Add(value)
		}
	}
}

// Covers reports whether AddHeaders takes account of a header.
func (*Fingerprint) Covers(name string) bool { return !headers.Volatile(name) }

func (f *Fingerprint) key() stale.Key { return sha256.Sum256(f.data) }

// resource names the URL that an HTTP call reads or writes.
func (o *outbound) resource() stale.Key {
	f := Fingerprint{make([]byte, 0, 256)}
	f.Add("resource")
	f.Add(strings.ToLower(o.call.Target))
	f.Add(o.call.Path)
	f.Add(o.call.Query)
	return f.key()
}
