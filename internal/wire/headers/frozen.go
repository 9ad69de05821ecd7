package headers

// Frozen is a copy of an answer's headers or metadata that never changes. It is
// flat, because many are made and few are read.
type Frozen []struct{ name, value string }

// Freeze copies all but Set-Cookie, which is for one caller alone.
func Freeze(header map[string][]string) Frozen {
	frozen := make(Frozen, 0, len(header))
	for name, values := range header {
		if equal(name, "set-cookie") {
			continue
		}
		for _, value := range values {
			frozen = append(frozen, struct{ name, value string }{name, value})
		}
	}
	return frozen
}

// Size is roughly the bytes that f holds.
func (f Frozen) Size() (size int) {
	for _, field := range f {
		size += len(field.name) + len(field.value) + 48
	}
	return size
}

// Thaw returns a copy that its caller may change.
func (f Frozen) Thaw() map[string][]string {
	header := make(map[string][]string, len(f))
	for _, field := range f {
		header[field.name] = append(header[field.name], field.value)
	}
	return header
}
