package endpoint

import "strings"

const (
	// A name has at most maxDigits digits, as v1beta2 has, in maxName bytes.
	maxDigits = 2
	maxName   = 40

	// The constants of 64-bit FNV-1a.
	hashOffset = 14695981039346656037
	hashPrime  = 1099511628211
)

// segment is what is kept of one part of a path. It holds none of its text.
type segment struct {
	// hash is variable for an id.
	hash uint64
	// plural is set for a name such as "users", which ids tend to follow.
	plural bool
}

// variable is the hash of every segment that is taken for an id.
const variable = 0

// cut returns the first segment of a path that starts with no separator.
func cut(path string) (first segment, rest string) {
	hash, digits, odd, end := uint64(hashOffset), 0, false, 0
	for ; end < len(path) && !separator(path[end]); end++ {
		c := path[end]
		hash = (hash ^ uint64(c)) * hashPrime
		switch {
		case 'a' <= c && c <= 'z', 'A' <= c && c <= 'Z':
		case '0' <= c && c <= '9':
			digits++
			odd = odd || end == 0
		default:
			odd = odd || strings.IndexByte("-_.$", c) < 0
		}
	}
	if odd || digits > maxDigits || end > maxName {
		return segment{hash: variable}, path[end:]
	}
	return segment{hash: hash | 1, plural: path[end-1] == 's'}, path[end:]
}

// separator includes the colon of a custom verb, as in /jobs/7:cancel.
func separator(c byte) bool { return c == '/' || c == ':' }

func trim(path string) string {
	for path != "" && separator(path[0]) {
		path = path[1:]
	}
	return path
}
