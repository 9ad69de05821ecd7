package engine

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/backend"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/wire/headers"
	"github.com/spillway/spillway/observe"
)

// queues reports whether the call is a write that its rule would put off.
func (c *callState) queues() bool {
	f := c.plan.Rule.Fallback
	return f != nil && f.Queue != nil && !c.plan.Reads()
}

// chooseIdempotencyKey gives a write that may be queued its key. The first try may
// take effect and still fail, so it carries the key too.
func (x *outbound[Q, A]) chooseIdempotencyKey() {
	if !x.queues() || !x.idempotent() {
		return
	}
	x.idempotencyKey = x.call.First(contract.HeaderIdempotencyKey)
	if queuer, ok := x.transport.(contract.Queuer[Q, A]); ok && x.idempotencyKey == "" {
		x.idempotencyKey = queuer.SpellKey(rand.Text())
	}
}

// enqueue stores the call, and returns the answer that says so. Its Served is zero
// if the call was not stored.
func (x *outbound[Q, A]) enqueue() contract.Reply[A] {
	queuer, ok := x.transport.(contract.Queuer[Q, A])
	if !ok {
		return contract.Reply[A]{}
	}
	if err := x.store(queuer); err != nil {
		x.engine.warn(x.plan, "spillway: a call was not queued, and its caller got the original error", "error", err)
		return contract.Reply[A]{}
	}
	x.serving.mark(retriesSpent) // Another attempt at the call being served would queue it again.
	reply := queuer.Accepted(x.request)
	reply.Served = contract.Served{Kind: observe.FallbackQueued}
	return reply
}

func (x *outbound[Q, A]) store(queuer contract.Queuer[Q, A]) error {
	q := x.plan.Rule.Fallback.Queue
	call, err := queuer.Queued(x.call.Ctx, x.request)
	switch {
	case err != nil:
		return err
	case !x.idempotent():
		return errors.New("it is not idempotent; give it an Idempotency-Key, or its rule idempotent: true")
	case len(call.Body) > contract.MaxKept:
		return fmt.Errorf("its body is over %d MiB", contract.MaxKept>>20)
	}
	if err := redact(q, &call, x.call.Resource); err != nil {
		return err
	}
	call.Service, call.Queue, call.Protocol = x.plan.Policy.Service, q.Name, x.plan.Info.Protocol
	call.Key, call.Queued = x.idempotencyKey, time.Now()
	call.Expires = call.Queued.Add(q.Expires)
	return x.engine.options.Spool.Enqueue(x.call.Ctx, call, q.Max)
}

// redact leaves credentials out of a call. A header of unknown meaning can be
// neither stored, as it may be a secret, nor dropped, as it may be needed.
func redact(q *config.Queue, call *backend.QueuedCall, hasQuery bool) error {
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
	if !hasQuery || query == "" {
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
