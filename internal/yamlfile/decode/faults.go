package decode

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"github.com/spillway/spillway/internal/yamlfile/keys"
)

const mostFaults = 100

// Fault is one mistake in a document. Line is 0 if it has no one place.
type Fault struct {
	Line         int
	Key, Message string
}

// Faults gathers mistakes in bounded memory. The zero value is empty.
type Faults struct {
	// More counts those beyond the first 100.
	More int

	list   []Fault
	marked map[string]bool
}

// Full reports whether further faults are only counted.
func (f *Faults) Full() bool { return len(f.list) == mostFaults }

// Add notes a fault, and marks its key.
func (f *Faults) Add(fault Fault) {
	if f.Full() {
		f.More++
		return
	}
	// A message may hold names from the file, and must stay one plain line.
	fault.Message = strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return unicode.ReplacementChar
		}
		return r
	}, clipText(fault.Message, 600))
	f.list = append(f.list, fault)
	f.Mark(fault.Key)
}

// Mark says that a key's value is not to be relied on.
func (f *Faults) Mark(key string) {
	if f.marked == nil {
		f.marked = map[string]bool{}
	}
	f.marked[key] = true
}

// Marked reports whether key is marked.
func (f *Faults) Marked(key string) bool { return f.marked[key] }

// Echoes reports whether key or one around it is marked, so that whatever
// validation says of it would only repeat that fault.
func (f *Faults) Echoes(key string) bool {
	for key != "" && !f.marked[key] {
		key = keys.Parent(key)
	}
	return f.marked[key]
}

// ByLine returns the faults in the order of their lines.
func (f *Faults) ByLine() []Fault {
	slices.SortStableFunc(f.list, func(a, b Fault) int { return cmp.Compare(a.Line, b.Line) })
	return f.list
}

// clipText cuts the middle out of a long text: the advice is at the end.
func clipText(text string, most int) string {
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most/2]+"…"+text[len(text)-most/2:], "")
}
