package queue

import (
	"cmp"
	"context"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/fallback/order"
	"github.com/spillway/spillway/policy"
)

// pageSize is how many entries of a stream are read at once. Each may hold 2 MiB.
const pageSize = 16

// adopt gives an index to the entries that the released format stored without
// one. It leaves their records as they are.
func (q *Queue) adopt(ctx context.Context) error {
	q.adopting.Lock()
	defer q.adopting.Unlock()
	var adopted int64
	for {
		entries, err := q.entries(ctx, "xrange", q.base+"calls", "("+cmp.Or(q.adoptedTo, "0-0"), "+", "count", pageSize)
		if err != nil {
			return err
		}
		if len(entries) == 0 {
			break
		}
		var args []any
		for _, e := range entries {
			call, _ := e.record.decode(q.service, q.name) // A worker buries what it cannot read.
			millis, sequence := placeOf(e, &call)
			args = append(args, e.id, dependencyOf(&call), lineOf(orderOf(&call)), millis, sequence)
		}
		reply, err := q.run(ctx, adoptScript, args...)
		if err != nil {
			return err
		}
		count, _ := reply.(int64)
		adopted += count
		q.adoptedTo = entries[len(entries)-1].id
	}
	if adopted == 0 {
		// Redis may have been restored from a backup, so look at all of it next time.
		q.adoptedTo = ""
	}
	return nil
}

// orderOf gives an entry that names no order the one that is the default.
func orderOf(call *policy.QueuedCall) string {
	if call.Order != "" || call.Protocol == "" {
		return call.Order
	}
	if call.Protocol != policy.HTTP {
		return order.OfMethod(call.Target, call.Method)
	}
	target, err := url.Parse(call.Target)
	if err != nil || !slices.Contains(order.Methods, call.Method) {
		return ""
	}
	return order.OfURL(target.Host, target.EscapedPath(), target.RawQuery)
}

// placeOf sorts an entry by when its call was queued. Its id says only when it
// was last tried, since a failure moved it to the end of the stream.
func placeOf(e entry, call *policy.QueuedCall) (millis, sequence int64) {
	millis, sequence = splitID(e.id)
	_, replayed := e.record.get(noteReplayed)
	if replayed || call.Queued.UnixMilli() <= 0 || call.Queued.UnixMilli() > millis {
		return millis, sequence
	}
	return call.Queued.UnixMilli(), int64(call.Queued.Nanosecond()) % int64(time.Millisecond)
}

func splitID(id string) (millis, sequence int64) {
	before, after, _ := strings.Cut(id, "-")
	millis, _ = strconv.ParseInt(before, 10, 64) // Redis wrote both.
	sequence, _ = strconv.ParseInt(after, 10, 64)
	return millis, sequence
}
