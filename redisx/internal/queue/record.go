package queue

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spillway/spillway/policy"
)

const (
	recordVersion = "1"
	headerPrefix  = "header:"
	// fieldOrder is absent from a call that keeps no order.
	fieldOrder = "order"

	// Notes are fields that the queue adds, whatever the record's version.
	noteAttempts = "note:attempts"
	noteReason   = "note:reason"
	noteReplayed = "note:replayed"

	// maxHeaderValues keeps a record within what a Lua call can be passed.
	maxHeaderValues = 1000
	// maxRecordBytes keeps one call from stalling Redis.
	maxRecordBytes = 16 << 20
)

// record is the fields of a stream entry, in order. Names may repeat, and both
// names and values may hold any bytes.
type record []field

type field struct{ name, value string }

// entry is a record in a stream.
type entry struct {
	id     string
	record record
}

func encode(call policy.QueuedCall) (record, error) {
	r := record{
		{"version", recordVersion},
		{"key", call.Key},
		{"protocol", string(call.Protocol)},
		{"target", call.Target},
		{"method", call.Method},
		{"queued", formatTime(call.Queued)},
		{"expires", formatTime(call.Expires)},
		{"body", string(call.Body)},
	}
	if call.Order != "" {
		r = append(r, field{fieldOrder, call.Order})
	}
	fixed := len(r)
	for _, name := range slices.Sorted(maps.Keys(call.Header)) {
		for _, value := range call.Header[name] {
			r = append(r, field{headerPrefix + name, value})
		}
	}
	n := len(r) - fixed
	if n > maxHeaderValues {
		return nil, fmt.Errorf("the call has %d header values, and the most is %d", n, maxHeaderValues)
	}
	size := 0
	for _, f := range r {
		size += len(f.name) + len(f.value)
	}
	if size > maxRecordBytes {
		return nil, fmt.Errorf("the call has %d bytes, and the most is %d", size, maxRecordBytes)
	}
	return r, nil
}

// decode reads a record of the named queue. A call that was replayed from the
// dead letters has its whole lifetime again, counted from then.
func (r record) decode(service, queue string) (policy.QueuedCall, error) {
	if version, _ := r.get("version"); version != recordVersion {
		return policy.QueuedCall{}, fmt.Errorf("format version %.20q is unknown: this build reads version %s", version, recordVersion)
	}
	var faults []error
	text := func(name string) string {
		value, ok := r.get(name)
		if !ok {
			faults = append(faults, fmt.Errorf("the field %s is missing", name))
		}
		return value
	}
	instant := func(name string) time.Time {
		t, err := time.Parse(time.RFC3339Nano, text(name))
		if err != nil {
			faults = append(faults, fmt.Errorf("the field %s is not a time", name))
		}
		return t
	}
	call := policy.QueuedCall{
		Service: service, Queue: queue,
		Key: text("key"), Protocol: policy.Protocol(text("protocol")),
		Target: text("target"), Method: text("method"),
		Queued: instant("queued"), Expires: instant("expires"),
	}
	call.Order, _ = r.get(fieldOrder)
	body := text("body")
	if body != "" {
		call.Body = []byte(body)
	}
	if _, replayed := r.get(noteReplayed); replayed && !call.Expires.IsZero() {
		call.Expires = instant(noteReplayed).Add(call.Expires.Sub(call.Queued))
	}
	if len(faults) > 0 {
		return policy.QueuedCall{}, faults[0]
	}
	for _, f := range r {
		if name, ok := strings.CutPrefix(f.name, headerPrefix); ok {
			if call.Header == nil {
				call.Header = map[string][]string{}
			}
			call.Header[name] = append(call.Header[name], f.value)
		}
	}
	return call, nil
}

func formatTime(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }

func (r record) get(name string) (string, bool) {
	for _, f := range r {
		if f.name == name {
			return f.value, true
		}
	}
	return "", false
}

func (r record) without(name string) record {
	return slices.DeleteFunc(slices.Clone(r), func(f field) bool { return f.name == name })
}

func (r record) with(name, value string) record { return append(r.without(name), field{name, value}) }

func (r record) attempts() int {
	text, _ := r.get(noteAttempts)
	n, _ := strconv.Atoi(text) // None yet, if it is absent.
	return n
}

func (r record) appendTo(args []any) []any {
	for _, f := range r {
		args = append(args, f.name, f.value)
	}
	return args
}

// parseEntries reads a list of stream entries. The client's own parser makes
// each a map, which would lose repeated headers.
func parseEntries(reply any) ([]entry, error) {
	items, ok := reply.([]any)
	if !ok {
		return nil, errors.New("the reply is not a list of stream entries")
	}
	var entries []entry
	for _, item := range items {
		pair, _ := item.([]any)
		if len(pair) < 2 {
			return nil, errors.New("the reply holds something that is not a stream entry")
		}
		var e entry
		e.id, _ = pair[0].(string)
		fields, _ := pair[1].([]any)
		for i := 0; i+1 < len(fields); i += 2 {
			name, _ := fields[i].(string)
			value, _ := fields[i+1].(string)
			e.record = append(e.record, field{name, value})
		}
		entries = append(entries, e)
	}
	return entries, nil
}
