package policy

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/fallback"
)

// read is what a call needs in order to keep, recall or share its answer.
type read struct {
	key     fallback.Key
	version *fallback.Entry
	witness fallback.Witness
	flight  *fallback.Flight
	// altered is set if the request was changed below us, as by a transport
	// that adds credentials.
	altered bool
	// failed is set if the answer is an error, which only followers may have.
	failed bool
}

// degrade is the pipeline for a rule that has a fallback, or collapses reads.
func (x *exchange[Q, A]) degrade(reply *Reply[A]) {
	understudy, ok := x.carrier.(Understudy[Q, A])
	if ok && x.queues() && x.idempotent() {
		// The first try may take effect and still fail, so it carries the key too.
		if x.key = x.call.header(x.ctx, HeaderIdempotencyKey); x.key == "" {
			x.key = rand.Text()
			if x.call.Protocol == HTTP {
				x.key = strconv.Quote(x.key) // The header holds a quoted string.
			}
		}
	}
	if !ok || replayOf(x.ctx) != nil {
		x.protect(reply)
		return
	}

	r := x.identify(understudy)
	switch {
	case r == nil:
		x.protect(reply)
	case x.rule.Collapse != On || x.rule.switchedOff || x.unshared.Load() || !x.follow(understudy, r, reply):
		x.lead(understudy, r, reply)
	}
	x.standIn(reply, r)
}

// identify returns nil unless the call's answer may be kept.
func (x *exchange[Q, A]) identify(understudy Understudy[Q, A]) *read {
	reads := x.reads() || x.call.Protocol == Func && x.rule.Reads != Off && !x.queues()
	if !reads || x.call.Stream || x.rule.Collapse != On && x.rule.Fallback.Stale <= 0 {
		return nil
	}
	key, ok := x.fingerprint(understudy, x.payload)
	if !ok {
		return nil
	}
	r := &read{key: key}
	x.keeping = true
	if x.call.Protocol == HTTP {
		r.version = x.engine.answers.Version(x.resource())
	}
	// A function is meant to read its context; its caller's key speaks for that.
	if x.call.Protocol != Func && x.rule.SharedAnswers != On {
		r.witness.Context = x.ctx
		x.below = &r.witness
	}
	return r
}

func (x *exchange[Q, A]) fingerprint(understudy Understudy[Q, A], request Q) (fallback.Key, bool) {
	f := fingerprints.Get().(*Fingerprint)
	shared := x.rule.SharedAnswers == On
	f.ownCaller = x.scrub.Caller
	f.Add(strconv.FormatBool(shared)) // What was kept unwatched must not outlive that setting.
	f.Add(string(x.call.Protocol))
	f.Add(x.call.Method)
	ok := understudy.Identify(x.ctx, request, f)
	if f.doubt != nil && !shared {
		x.warn("spillway: answers are not kept, because a call option may hold a user's credentials; set "+
			"shared_answers: true if all users get the same answers", "option", f.doubt.String())
		ok = false
	}
	return f.key(), ok
}

// lead makes the call, and keeps its answer for later and for its followers.
func (x *exchange[Q, A]) lead(understudy Understudy[Q, A], r *read, reply *Reply[A]) {
	keeping := false
	if r.flight != nil {
		defer func() {
			if keeping {
				l, _ := reply.Lease.(*lease[Q, A])
				r.flight.Begun(func() bool { return l != nil && l.waiting.Load() })
			} else {
				r.flight.Land(x.landing(r, reply))
			}
		}()
	}
	x.protect(reply)

	if reply.Result.Class == classify.ClientError {
		// It is gone, or no longer this caller's to see.
		x.engine.answers.Invalidate(r.key)
	}
	r.failed = reply.Result.Class != classify.Success
	if keeping = reply.Err == nil && (!r.failed || x.rule.Collapse == On && !x.impatient(&reply.Result)); !keeping {
		return
	}
	if sent, ok := understudy.AsSent(x.payload, reply.Answer); ok {
		key, ok := x.fingerprint(understudy, sent)
		r.altered = !ok || key != r.key
	}
	p := x.plan
	understudy.Keep(x.payload, reply.Answer, func(kept Kept) { p.keep(r, kept) })
}

func (p *plan) keep(r *read, kept Kept) {
	seen, found := r.witness.Testify()
	if kept.Copy != nil && (found != nil || r.altered) && p.rule.SharedAnswers != On {
		p.warn("spillway: answers are not kept, because code below Spillway added a header or read the "+
			"call's context, and may have added a user's credentials; move it above Spillway, or set "+
			"shared_answers: true if all users get the same answers", "context_key", fmt.Sprint(found))
		kept.Copy = nil
	}
	var entry *fallback.Entry
	if kept.Copy != nil {
		entry = &fallback.Entry{
			Answer: kept.Copy, Size: kept.Size, Born: p.engine.now() - min(kept.Age, never/2), MaxAge: kept.MaxAge,
			Seen: seen, Version: r.version,
		}
	}
	switch servesStale := p.rule.Fallback != nil && p.rule.Fallback.Stale > 0; {
	case r.failed, kept.Inconclusive:
	case entry != nil && servesStale && kept.MaxAge >= 0:
		p.engine.answers.Put(r.key, entry)
	default:
		if p.engine.answers.Invalidate(r.key); kept.Why != "" && servesStale {
			p.warn("spillway: answers are not kept, because " + kept.Why)
		}
	}
	if unshared := entry == nil; !r.failed && !kept.Inconclusive && p.unshared.Load() != unshared {
		p.unshared.Store(unshared)
	}
	if r.flight != nil {
		r.flight.Land(fallback.Landing{Entry: entry})
	}
}

// standIn replaces a rejection, a timeout or a failure with the rule's
// fallback, if it has one that can answer. The breaker has already counted it.
func (x *exchange[Q, A]) standIn(reply *Reply[A], r *read) {
	f := x.rule.Fallback
	if f == nil && !x.call.HasDefault || !x.needsFallback(reply) || replayOf(x.ctx) != nil {
		return
	}
	understudy, ok := x.carrier.(Understudy[Q, A])
	if !ok {
		return
	}
	var answer Reply[A]
	var served Served
	if x.queues() {
		// A write that could not be queued must not look as if it had happened.
		if x.enqueue(understudy) {
			x.spendRetries() // Another attempt at the call being served would queue it again.
			answer, served = understudy.Accepted(x.payload), Served{Kind: FallbackQueued}
		}
	} else if answer, served = x.recall(understudy, r); served.Kind == "" {
		answer, served = x.static(understudy, reply)
	}
	if served.Kind == "" {
		return
	}
	if reply.Err == nil {
		x.carrier.Discard(reply.Answer)
	}
	if reply.Lease != nil {
		reply.Lease.End(reply.Result, nil)
	}
	x.reportFallback(served.Kind, served.Age, reply.Rejection)
	answer.Result, answer.Served = reply.Result, served
	*reply = answer
}

// needsFallback is never true of a 4xx, nor of the caller's own cancellation.
func (x *exchange[Q, A]) needsFallback(reply *Reply[A]) bool {
	result := &reply.Result
	if result.Status >= 400 && result.Status < 500 || result.Status == classify.ResourceExhausted || x.cancelled() {
		return false
	}
	return result.Class == classify.Failure || result.Class == classify.Timeout ||
		result.Reason != "" || errors.Is(reply.Err, ErrRejected)
}

func (x *exchange[Q, A]) recall(understudy Understudy[Q, A], r *read) (Reply[A], Served) {
	if r == nil || x.rule.Fallback == nil {
		return Reply[A]{}, Served{}
	}
	e := x.engine.answers.Get(r.key)
	if e == nil || !e.Suits(x.ctx) || e.Version != r.version {
		return Reply[A]{}, Served{}
	}
	served := Served{Kind: FallbackStale, Age: max(x.engine.now()-e.Born, time.Nanosecond)}
	if served.Age > x.rule.Fallback.Stale || e.MaxAge > 0 && served.Age > e.MaxAge {
		return Reply[A]{}, Served{}
	}
	reply := understudy.Restore(x.payload, Kept{Copy: e.Answer}, served)
	if reply.Err != nil {
		return Reply[A]{}, Served{}
	}
	return reply, served
}

func (x *exchange[Q, A]) static(understudy Understudy[Q, A], failed *Reply[A]) (Reply[A], Served) {
	var static *Static
	if f := x.rule.Fallback; f != nil {
		static = f.Static
	}
	cause := failed.Err
	if cause == nil {
		cause = fmt.Errorf("spillway: the dependency answered %v", failed.Result.Status)
	}
	reply, ok, err := understudy.Static(x.ctx, x.payload, x.rule.Name, static, cause)
	if err != nil {
		x.warn("spillway: the static fallback cannot answer", "error", err)
	}
	if !ok || err != nil {
		return Reply[A]{}, Served{}
	}
	return reply, Served{Kind: FallbackStatic}
}
