package headers

import "slices"

// Frozen is a copy of an answer's headers or metadata that never changes. It is
// flat, because many are made and few are read.
type Frozen []field

type field struct{ name, value string }

// Freeze copies a header.
func Freeze(header map[string][]string) Frozen {
	frozen := make(Frozen, 0, len(header))
	for name, values := range header {
		for _, value := range values {
			frozen = append(frozen, field{name, value})
		}
	}
	return frozen
}

// Without removes some names from a Frozen that is not yet shared.
func (f Frozen) Without(unwanted func(name string) bool) Frozen {
	return slices.DeleteFunc(f, func(one field) bool { return unwanted(one.name) })
}

// SetsCookie reports whether f is part of an answer that is for one caller alone.
func (f Frozen) SetsCookie() bool {
	return slices.ContainsFunc(f, func(one field) bool { return equal(one.name, "set-cookie") })
}

// Size is roughly the bytes that f holds.
func (f Frozen) Size() (size int) {
	for _, one := range f {
		size += len(one.name) + len(one.value) + 48
	}
	return size
}

// Thaw returns a copy that its caller may change.
func (f Frozen) Thaw() map[string][]string {
	header := make(map[string][]string, len(f))
	for _, one := range f {
		header[one.name] = append(header[one.name], one.value)
	}
	return header
}
