package yamltree

import "bytes"

const (
	// MaxBytes is the size of the largest text that is read.
	MaxBytes = 4 << 20
	// maxWritten is the most keys, values and comments that a text may hold. The
	// reader takes hundreds of bytes for each, and cannot be stopped part of the way.
	maxWritten = 1_000_000
)

// checkSize refuses a text that would cost too much to read. Every key, value
// and comment needs one of a few bytes to introduce it, so it counts those,
// without telling structure from quoted text.
func checkSize(data []byte) *Error {
	if len(data) > MaxBytes {
		return &Error{Message: "the document is over 4 MiB, which is the limit"}
	}
	const pair = 2 // a key and its value
	written, inPair := 0, false
	for i, c := range data {
		switch c {
		case ':', '?':
			written, inPair = written+pair, true
		case ',':
			if !inPair { // {a, b} holds two pairs
				written += pair
			}
			inPair = false
		case '[', '{':
			written++
		case '-', '#':
			if c == '#' && (i == 0 || data[i-1] != c) || c == '-' && (i+1 == len(data) || !visible(data[i+1])) {
				written++
			}
		}
		if written > maxWritten {
			line := 1 + bytes.Count(data[:i], []byte("\n"))
			return &Error{line, "the document has over 1,000,000 keys, values and comments, which is the limit"}
		}
	}
	return nil
}

// visible is false of the first byte of every space and line break, in UTF-8 and UTF-16.
func visible(c byte) bool { return c > ' ' && c <= '~' }
