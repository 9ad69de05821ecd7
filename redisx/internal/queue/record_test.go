package queue

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/spillway/spillway/policy"
)

// FuzzDecode reads fields separated by NUL. Whatever decodes must encode to a
// record that decodes to the same call.
func FuzzDecode(f *testing.F) {
	valid, err := encode(policy.QueuedCall{
		Key: "k", Order: "o", Header: map[string][]string{"a": {"1", "\xff"}}, Body: []byte("b"),
		Queued: time.Unix(1, 0), Expires: time.Unix(9, 0),
	})
	if err != nil {
		f.Fatal(err)
	}
	for _, r := range []record{valid, valid.with(noteReplayed, "2027-03-01T10:00:00Z"), valid.with("version", "2"), valid[:4], nil} {
		var parts []string
		for _, field := range r {
			parts = append(parts, field.name, field.value)
		}
		f.Add(strings.Join(parts, "\x00"))
	}
	f.Fuzz(func(t *testing.T, text string) {
		var fields []any
		for part := range strings.SplitSeq(text, "\x00") {
			fields = append(fields, part)
		}
		entries, err := parseEntries([]any{[]any{"1-0", fields}})
		if err != nil {
			t.Fatal(err)
		}
		first, err := entries[0].record.decode("s", "q")
		if err != nil {
			return
		}
		r, err := encode(first)
		if err != nil {
			return
		}
		second, err := r.decode("s", "q")
		first.Queued, first.Expires = first.Queued.UTC(), first.Expires.UTC()
		if err != nil || !reflect.DeepEqual(first, second) {
			t.Errorf("%+v came back as %+v, %v", first, second, err)
		}
	})
}
