package policy

import (
	"cmp"
	"math"
	"time"

	"github.com/spillway/spillway/internal/limit"
)

// storeSettles is how long a store must work before it is said to be back. It
// keeps one lost node of a cluster from reporting a change on every call.
const storeSettles = time.Second

// share is one instance's part of a cluster limit.
type share struct {
	instances int
	spec      limit.Spec
}

func (t *receipt) quota(now time.Time) Quota {
	a := t.allowance
	return Quota{
		Limit: t.limit.name, Key: t.text,
		Algorithm: a.algorithm, Rate: a.rate, Burst: max(a.spec.Burst, t.cost), Cost: t.cost, Now: now,
	}
}

// takeShared asks the store. If that is away and the policy says to share the
// rate, it returns the local limit to ask in its place.
func (r *request) takeShared(t *receipt, now time.Duration) (limit.Verdict, *limit.Spec) {
	e := r.engine
	if t.cost > t.allowance.spec.MaxCost() {
		return limit.Verdict{}, nil
	}
	grant, err := e.store.Take(r.ctx, t.quota(e.wall(now)))
	if err == nil {
		if at := e.storeFailed.Load(); at != 0 && now > time.Duration(at)+storeSettles &&
			e.store.Health().Err == nil && e.storeFailed.CompareAndSwap(at, 0) {
			e.log.Info("spillway: cluster limits are back on the store")
			e.emit(r.ctx, Event{Kind: EventStore})
		}
		if t.stored = grant.OK; grant.OK {
			return limit.Verdict{OK: true}, nil
		}
		return limit.Verdict{Wait: max(grant.RetryAfter, 1)}, nil
	}

	onFailure := cmp.Or(r.policy.Cluster.OnFailure, ShareRate)
	if e.life.Err() != nil { // The store was stopped, and the server is draining.
		onFailure = ShareRate
	} else if r.ctx.Err() == nil && e.storeFailed.Swap(int64(max(now, 1))) == 0 {
		e.log.Warn("spillway: the store is away; cluster limits fall back", "on_failure", onFailure, "error", err)
		e.emit(r.ctx, Event{Kind: EventStore, Err: err})
	}
	switch onFailure {
	case AllowAll:
		t.cost = 0
		return limit.Verdict{OK: true}, nil
	case RefuseAll:
		return limit.Verdict{Wait: time.Second}, nil
	}
	return limit.Verdict{}, t.allowance.shareAmong(cmp.Or(e.store.Health().Instances, r.policy.Cluster.Instances, 1))
}

func (a *allowance) shareAmong(instances int) *limit.Spec {
	if s := a.share.Load(); s != nil && s.instances == instances {
		return &s.spec
	}
	perSecond := a.spec.PerSecond / float64(instances)
	// The bucket starts full, on top of what the store has granted, so that of a
	// busy limit is kept small.
	burst := min(float64(a.spec.Burst)/float64(instances), max(a.rate.Count/float64(instances)/10, 10))
	s := &share{instances, limit.Spec{
		PerSecond: perSecond, Burst: int(math.Ceil(burst)), Overdraft: a.spec.MaxCost(), Generation: a.spec.Generation, Since: a.spec.Since,
	}}
	a.share.Store(s)
	return &s.spec
}
