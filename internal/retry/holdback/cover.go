package holdback

import (
	"hash/maphash"
	"iter"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/wire/headers"
)

const (
	// manyValues is how many values a part must take among refused calls before it is
	// thought to name an item, and not a tenant.
	manyValues = 8
	// maxParts bounds a cover. A call with other parts than these is not held.
	maxParts = 64
)

// cover says which of a client's calls a limit is known to apply to. For each segment
// of the path and each query parameter, it holds hashes of the values that were refused.
type cover map[uint64][]uint64

var seed = maphash.MakeSeed()

// KeyOf hashes an endpoint, a client and every header that may name a credential
// or a tenant.
func KeyOf[E comparable](endpoint E, client string, header map[string][]string) uint64 {
	key := maphash.Comparable(seed, endpoint) ^ maphash.String(seed, client)
	for name, values := range header {
		if !headers.Standard(name) && !headers.Volatile(name) {
			key += maphash.Comparable(seed, [...]string{name, strings.Join(values, "\n")}) // A sum has no order.
		}
	}
	return key
}

// parts yields the name and the value of each part of a call.
func (c Call) parts() iter.Seq2[uint64, uint64] {
	return func(yield func(name, value uint64) bool) {
		var position uint64
		for segment := range strings.SplitSeq(c.Path, "/") {
			if !yield(position, maphash.String(seed, segment)) {
				return
			}
			position++
		}
		for pair := range strings.SplitSeq(c.Query, "&") {
			name, value, _ := strings.Cut(pair, "=")
			if !yield(maphash.String(seed, name), maphash.String(seed, value)) {
				return
			}
		}
	}
}

func admits(values []uint64, value uint64) bool {
	return len(values) >= manyValues || slices.Contains(values, value)
}

func (c cover) includes(call Call) bool {
	for name, value := range call.parts() {
		if !admits(c[name], value) {
			return false
		}
	}
	return true
}

// add widens the cover to a call that was refused, and reports whether it grew.
func (c *cover) add(call Call) (grew bool) {
	if *c == nil {
		*c = cover{}
	}
	for name, value := range call.parts() {
		if values, known := (*c)[name]; !admits(values, value) && (known || len(*c) < maxParts) {
			(*c)[name], grew = append(values, value), true
		}
	}
	return grew
}
