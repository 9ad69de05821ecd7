package policy

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/wire/headers"
)

// queues reports whether the call is a write that its rule would put off.
func (o *outbound) queues() bool {
	f := o.rule.Fallback
	return f != nil && f.Queue != nil && !o.reads()
}

// enqueue reports whether the spool has the call.
func (x *exchange[Q, A]) enqueue(understudy Understudy[Q, A]) bool {
	q := x.rule.Fallback.Queue
	call, err := understudy.Queued(x.ctx, x.payload)
	if err == nil && !x.idempotent() {
		err = errors.New("it is not idempotent; give it an Idempotency-Key, or its rule idempotent: true")
	}
	if err == nil && len(call.Body) > MaxKept {
		err = fmt.Errorf("its body is over %d MiB", MaxKept>>20)
	}
	if err == nil {
		err = q.redact(&call, x.call.Protocol)
	}
	if err == nil {
		call.Service, call.Queue, call.Protocol = x.policy.Service, q.Name, x.call.Protocol
		call.Key, call.Queued = x.key, time.Now()
		call.Expires = call.Queued.Add(q.Expires)
		err = x.engine.spool.Enqueue(x.ctx, call, q.Max)
	}
	if err != nil {
		x.warn("spillway: a call was not queued, and its caller got the original error", "error", err)
	}
	return err == nil
}

// redact leaves credentials out of a call. A header of unknown meaning can be
// neither stored, as it may be a secret, nor dropped, as it may be needed.
func (q *Queue) redact(call *QueuedCall, protocol Protocol) error {
	dropped := func(name string) bool {
		return !headers.Listed(q.Keep, name) && (headers.Listed(q.Drop, name) || headers.Credential(name))
	}
	kept := map[string][]string{}
	for name, values := range call.Header {
		switch {
		case dropped(name), headers.Volatile(name):
		case headers.Listed(q.Keep, name), headers.Standard(name):
			kept[name] = slices.Clone(values)
		default:
			return fmt.Errorf("its header %q may be a secret; list it under the queue's keep or drop", name)
		}
	}
	call.Header = kept

	base, query, _ := strings.Cut(call.Target, "?")
	if protocol != HTTP || query == "" {
		return nil
	}
	var pairs []string
	for pair := range strings.SplitSeq(query, "&") {
		name, _, _ := strings.Cut(pair, "=")
		name, _ = url.QueryUnescape(name)
		switch keep := headers.Listed(q.Keep, name); {
		case !keep && (headers.Listed(q.Drop, name) || headers.CredentialParameter(name)):
		case !keep && headers.DoubtfulParameter(name):
			return fmt.Errorf("its query parameter %q may be a secret; list it under the queue's keep or drop", name)
		default:
			pairs = append(pairs, pair)
		}
	}
	call.Target = strings.TrimSuffix(base+"?"+strings.Join(pairs, "&"), "?")
	return nil
}
