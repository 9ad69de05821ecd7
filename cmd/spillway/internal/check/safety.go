package check

import (
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/policy"
)

// safety finds settings that are for reads on a rule whose calls write, and the
// reverse. What a rule inherits is left alone: defaults are for the calls that
// they suit.
func (c *checker) safety(r *rule) {
	if r.isDefaults() {
		return
	}
	var own policy.Fallback
	if r.own.Fallback != nil && r.Fallback != nil {
		own = *r.own.Fallback
	}
	at := func(key string) policy.Place { return r.service.written.Locate(r.key + "." + key) }
	least, most := r.methodSafety()

	why := r.whyNoneReads(most)
	if why != "" {
		if own.Stale > 0 {
			c.find(NoEffect, at("fallback.stale"), "only answers to reads are kept, and %s, or remove this", why)
		}
		if r.own.Collapse == policy.On {
			c.find(NoEffect, at("collapse"), "only reads are collapsed, and %s, or remove this", why)
		}
	}
	if own.Queue != nil && r.Fallback.Queue != nil {
		if r.onlyReads(least) {
			c.find(NoEffect, at("fallback.queue"), "only writes are queued, and %v only reads; write `reads: false` if its calls change something, or remove this", r)
		} else if r.Idempotent == policy.Off {
			c.find(NoEffect, at("fallback.queue"), "no call is queued, as %v has `idempotent: false`; remove one or the other", r)
		}
	}
	if r.own.Hedge != nil && r.Hedge != nil {
		if r.Idempotent == policy.Off {
			c.find(NoEffect, at("hedge"), "no call is hedged, as %v has `idempotent: false`; remove one or the other", r)
		} else if r.Idempotent == 0 && r.Reads != policy.On && most == classify.Unsafe {
			// Whether the program sends a key is not for a policy to show.
			c.note(NoEffect, at("hedge"), "only calls that carry an Idempotency-Key, or that the program marks, are hedged; write `idempotent: true` if all of them may be sent twice")
		}
	}
}

// methodSafety returns the range of what the rule's calls are by their methods.
// Only an HTTP pattern that has a verb narrows it.
func (r *rule) methodSafety() (least, most classify.Safety) {
	if len(r.HTTP) == 0 {
		return classify.Unsafe, classify.Reads
	}
	least = classify.Reads
	for _, p := range r.patterns {
		if p.Verb == "" {
			return classify.Unsafe, classify.Reads
		}
		safety := classify.Request(p.Verb, nil)
		least, most = min(least, safety), max(most, safety)
	}
	return least, most
}

func (r *rule) onlyReads(least classify.Safety) bool {
	return r.Reads == policy.On || r.Reads == 0 && least == classify.Reads
}

// whyNoneReads returns the reason and the remedy, or "" if a call may be a read.
func (r *rule) whyNoneReads(safest classify.Safety) string {
	const remedy = "; write `reads: true` if its calls change nothing"
	switch {
	case r.Reads == policy.On:
	case r.Reads == policy.Off:
		return "the rule has `reads: false`" + remedy
	case safest != classify.Reads:
		return "the rule matches only methods that write" + remedy
	case len(r.Func) > 0 && r.Fallback != nil && r.Fallback.Queue != nil:
		return "a function that has a queue counts as a write; remove the queue"
	}
	return ""
}
