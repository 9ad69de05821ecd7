package outbound

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/maphash"
	"strconv"
	"time"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/deadline"
	"github.com/spillway/spillway/internal/engine/route"
	"github.com/spillway/spillway/internal/fallback"
	"github.com/spillway/spillway/observe"
)

// read is what a call needs in order to keep, recall or share its answer.
type read[Q, A any] struct {
	keeper  contract.Keeper[Q, A]
	key     fallback.Key
	version *fallback.Entry
	// recorder is the context of the code below us, unless that is trusted.
	recorder fallback.ContextRecorder
	flight   *fallback.Flight
	// altered is set if the request was changed below us, as by a transport
	// that adds credentials.
	altered bool
	// failed is set if the answer is an error, which only followers may have.
	failed bool
}

func servesStale(rule *route.Rule) bool { return rule.Fallback != nil && rule.Fallback.Stale > 0 }

// identify returns nil unless the call's answer may be kept.
func (x *outbound[Q, A]) identify() *read[Q, A] {
	rule := x.Plan.Rule
	keeper, keeps := x.transport.(contract.Keeper[Q, A])
	// The program's own code is meant to read its context, and its caller's key
	// speaks for that, and says that it only reads.
	reads := x.Plan.Reads() || x.Call.Program && rule.Reads != config.Off && !x.queues()
	if !keeps || !reads || x.Call.Stream || rule.Collapse != config.On && !servesStale(rule) {
		return nil
	}
	x.followed = true // A request's body can take long to read.
	r := &read[Q, A]{keeper: keeper}
	r.recorder.Context = x.below
	key, ok := x.fingerprint(&r.recorder, keeper, x.request)
	if !ok {
		return nil
	}
	r.key = key
	x.keeping = true
	if x.Call.Resource {
		r.version = x.engine.answers.Version(x.resource())
	}
	if !x.Call.Program && rule.SharedAnswers != config.On {
		r.recorder.Start()
		x.below = &r.recorder
	}
	return r
}

func (x *outbound[Q, A]) fingerprint(ctx context.Context, keeper contract.Keeper[Q, A], request Q) (fallback.Key, bool) {
	f := fallback.NewFingerprint(x.scrub.Caller)
	shared := x.Plan.Rule.SharedAnswers == config.On
	f.Add(strconv.FormatBool(shared)) // What was kept unwatched must not outlive that setting.
	f.Add(string(x.Call.Protocol))
	f.Add(x.Call.Method)
	ok := keeper.Identify(ctx, request, f)
	if doubt := f.Doubted(); doubt != nil && !shared {
		x.engine.Warn(x.Plan, "spillway: answers are not kept, because a call option may hold a user's credentials; set "+
			"shared_answers: true if all users get the same answers", "option", doubt.String())
		ok = false
	}
	return f.Key(), ok
}

// resource names the URL that a call reads or writes. Two that share a name only
// drop each other's answers, so a quick hash will do.
func (c *callState) resource() (key fallback.Key) {
	url := [...]string{c.Call.Target, c.Call.Path, c.Call.Query}
	binary.LittleEndian.PutUint64(key[:], maphash.Comparable(c.engine.seed, url))
	return key
}

// noteWrite outdates the reads in flight, and the answers for the resource that was written.
func (x *outbound[Q, A]) noteWrite(reply *contract.Reply[A]) {
	if !x.keeping && reply.Rejection == nil {
		x.wrote()
	}
	if x.Plan.Policy.KeepsAnswers && x.Call.Resource && reply.Result.Class == classify.Success && !x.Plan.Reads() {
		x.engine.answers.Invalidate(x.resource())
	}
}

// lead makes the call, and keeps its answer for later and for its followers.
func (x *outbound[Q, A]) lead(r *read[Q, A], reply *contract.Reply[A]) {
	keeping := false
	if r.flight != nil {
		defer func() {
			if keeping {
				open, _ := reply.Permit.(*openCall[Q, A])
				r.flight.Begun(func() bool { return open != nil && open.waiting.Load() })
			} else {
				r.flight.Share(x.sharedFailure(r, reply))
			}
		}()
	}
	x.protect(reply)

	if reply.Result.Class == classify.ClientError {
		// It is gone, or no longer this caller's to see.
		x.engine.answers.Invalidate(r.key)
	}
	r.failed = reply.Result.Class != classify.Success
	keeping = reply.Err == nil && (!r.failed || x.Plan.Rule.Collapse == config.On && !x.impatient(&reply.Result))
	if !keeping {
		return
	}
	if sent, ok := r.keeper.AsSent(x.request, reply.Answer); ok {
		key, ok := x.fingerprint(x.Call.Ctx, r.keeper, sent)
		r.altered = !ok || key != r.key
	}
	e, plan := x.engine, x.Plan
	r.keeper.Keep(x.request, reply.Answer, func(kept contract.Kept) { r.keep(e, plan, kept) })
}

func (r *read[Q, A]) keep(e *Env, plan *route.Plan, kept contract.Kept) {
	lookups, personal := r.recorder.Recorded()
	if kept.Copy != nil && (personal != nil || r.altered) && plan.Rule.SharedAnswers != config.On {
		e.Warn(plan, "spillway: answers are not kept, because code below Spillway added a header or read the "+
			"call's context, and may have added a user's credentials; move it above Spillway, or set "+
			"shared_answers: true if all users get the same answers", "context_key", fmt.Sprint(personal))
		kept.Copy = nil
	}
	var entry *fallback.Entry
	if kept.Copy != nil {
		entry = &fallback.Entry{
			Answer: kept.Copy, Size: kept.Size, Born: e.Clock.Now() - min(kept.Age, deadline.Never/2), MaxAge: kept.MaxAge,
			Lookups: lookups, Version: r.version,
		}
	}
	switch {
	case r.failed, kept.Inconclusive:
	case entry != nil && servesStale(plan.Rule) && kept.MaxAge >= 0:
		e.answers.Put(r.key, entry)
	default:
		e.answers.Invalidate(r.key)
		if kept.Why != "" && (entry == nil || servesStale(plan.Rule)) {
			e.Warn(plan, "spillway: answers are not kept, because "+kept.Why)
		}
	}
	if unshared := entry == nil; !r.failed && !kept.Inconclusive && plan.State.Unshared.Load() != unshared {
		plan.State.Unshared.Store(unshared)
	}
	if r.flight != nil {
		r.flight.Share(fallback.SharedResult{Entry: entry})
	}
}

// recall returns the last good answer. Its Served is zero if there is none.
func (x *outbound[Q, A]) recall(r *read[Q, A]) contract.Reply[A] {
	if r == nil || !servesStale(x.Plan.Rule) {
		return contract.Reply[A]{}
	}
	entry := x.engine.answers.Get(r.key)
	if entry == nil || !entry.Suits(x.Call.Ctx) || entry.Version != r.version {
		return contract.Reply[A]{}
	}
	served := contract.Served{Kind: observe.FallbackStale, Age: max(x.Now()-entry.Born, time.Nanosecond)}
	if served.Age > x.Plan.Rule.Fallback.Stale || entry.MaxAge > 0 && served.Age > entry.MaxAge {
		return contract.Reply[A]{}
	}
	reply := r.keeper.Restore(x.request, contract.Kept{Copy: entry.Answer}, served)
	if reply.Err != nil {
		return contract.Reply[A]{}
	}
	reply.Served = served
	return reply
}
