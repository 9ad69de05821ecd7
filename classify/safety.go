package classify

import "net/http"

// Safety says what repeating a call does.
type Safety uint8

// The levels, each safer than the one before.
const (
	// Unsafe calls are sent once.
	Unsafe Safety = iota
	// Idempotent calls write, but twice is the same as once.
	Idempotent
	// Reads have no side effects.
	Reads
)

// Request returns the safety of an HTTP request, by its method and its
// Idempotency-Key header. The header may be nil.
func Request(method string, header http.Header) Safety {
	switch method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, "QUERY":
		return Reads
	case http.MethodPut, http.MethodDelete:
		return Idempotent
	}
	// As in net/http, an entry with no values counts, though it is not sent.
	if key, ok := header["Idempotency-Key"]; ok && (len(key) == 0 || key[0] != "") {
		return Idempotent
	}
	return Unsafe
}
