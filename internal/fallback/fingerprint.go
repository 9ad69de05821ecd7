package fallback

import (
	"crypto/sha256"
	"encoding/binary"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/spillway/spillway/internal/wire/headers"
)

// Fingerprint gathers all that an answer may depend on. Each field has its
// length before it, so that no two requests' fields run together alike.
type Fingerprint struct {
	data []byte
	// ownCaller is set if X-Caller is ours to write. The program's is an identity.
	ownCaller bool
	// doubt is the type of something that may name a user, and cannot be added.
	doubt reflect.Type
}

// Doubt notes a part of the request that only code below can read. Its answers
// are then kept only if the rule says that all users get the same.
func (f *Fingerprint) Doubt(part reflect.Type) { f.doubt = part }

// Add adds one field.
func (f *Fingerprint) Add(field string) {
	f.data = append(binary.AppendUvarint(f.data, uint64(len(field))), field...)
}

// AddBytes is Add for a body.
func (f *Fingerprint) AddBytes(field []byte) {
	f.data = append(binary.AppendUvarint(f.data, uint64(len(field))), field...)
}

// AddHeaders adds every header or metadata entry but the volatile ones, so that
// a credential of which Spillway knows nothing still parts one user from another.
func (f *Fingerprint) AddHeaders(header map[string][]string) {
	names := make([]string, 0, 16)
	for name := range header {
		if !headers.Volatile(name) || !f.ownCaller && strings.EqualFold(name, "X-Caller") {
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

// fingerprints spares each read a buffer.
var fingerprints = sync.Pool{New: func() any { return new(Fingerprint) }}

// NewFingerprint returns an empty Fingerprint. ownCaller says that the X-Caller
// header is Spillway's to write.
func NewFingerprint(ownCaller bool) *Fingerprint {
	f := fingerprints.Get().(*Fingerprint)
	f.ownCaller = ownCaller
	return f
}

// Doubted returns what Doubt was last given, or nil.
func (f *Fingerprint) Doubted() reflect.Type { return f.doubt }

// Key ends f's use.
func (f *Fingerprint) Key() Key {
	key := sha256.Sum256(f.data)
	if cap(f.data) <= 64<<10 {
		*f = Fingerprint{data: f.data[:0]}
		fingerprints.Put(f)
	}
	return key
}
