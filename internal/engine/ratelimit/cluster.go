package ratelimit

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/spillway/spillway/backend"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/limit"
)

const (
	// storeSettles is how long a store must work before it is said to be back. It
	// keeps one lost node of a cluster from reporting a change on every call.
	storeSettles = time.Second
	// storeRetryAfter is what callers are told while `on_failure: refuse` refuses them.
	storeRetryAfter = time.Second
	// A share's bucket starts full, on top of what the store has granted. So that of
	// a busy limit holds only this part of its count, though no fewer tokens than this.
	shareBurstPart, shareBurstLeast = 0.1, 10
)

// share is one instance's part of a cluster limit.
type share struct {
	instances int
	spec      limit.Spec
}

func (r *Reservation) quota(now time.Time) backend.Quota {
	a := r.allowance
	return backend.Quota{
		Limit: r.bound.name, Key: r.text,
		Algorithm: a.algorithm, Rate: a.rate, Burst: max(a.spec.Burst, r.cost), Cost: r.cost, Now: now,
	}
}

// takeShared asks the store. If that is away and the policy says to share the
// rate, it returns the local limit to ask in its place.
func (m *Meters) takeShared(ctx context.Context, r *Reservation, now time.Duration) (limit.Verdict, *limit.Spec) {
	if r.cost > r.allowance.spec.MaxCost() {
		return limit.Verdict{}, nil
	}
	store := m.settings.Store
	grant, err := store.Take(ctx, r.quota(m.settings.Clock.Wall(now)))
	if err == nil {
		m.storeAnswered(ctx, now)
		r.stored, r.left = grant.OK, limit.Left{Tokens: grant.Remaining, Refill: grant.Refill}
		if grant.OK {
			return limit.Verdict{OK: true}, nil
		}
		return limit.Verdict{Wait: max(grant.RetryAfter, 1)}, nil
	}

	cluster := r.bound.limit.onFailure
	select {
	case <-m.settings.Stopped: // The server is draining.
		cluster.OnFailure = config.ShareRate
	default:
		if ctx.Err() == nil && m.storeFailed.Swap(int64(max(now, 1))) == 0 {
			m.settings.StoreChanged(ctx, err)
		}
	}
	switch cluster.OnFailure {
	case config.AllowAll:
		r.cost = 0
		return limit.Verdict{OK: true}, nil
	case config.RefuseAll:
		return limit.Verdict{Wait: storeRetryAfter}, nil
	}
	return limit.Verdict{}, r.allowance.shareAmong(cmp.Or(store.Health().Instances, cluster.Instances))
}

func (m *Meters) storeAnswered(ctx context.Context, now time.Duration) {
	failed := m.storeFailed.Load()
	if failed != 0 && now > time.Duration(failed)+storeSettles &&
		m.settings.Store.Health().Err == nil && m.storeFailed.CompareAndSwap(failed, 0) {
		m.settings.StoreChanged(ctx, nil)
	}
}

func (a *allowance) shareAmong(instances int) *limit.Spec {
	if s := a.share.Load(); s != nil && s.instances == instances {
		return &s.spec
	}
	n := float64(instances)
	burst := min(float64(a.spec.Burst)/n, max(a.rate.Count/n*shareBurstPart, shareBurstLeast))
	s := &share{instances, limit.Spec{
		PerSecond: a.spec.PerSecond / n, Burst: int(math.Ceil(burst)), Overdraft: a.spec.MaxCost(),
		Generation: a.spec.Generation, Since: a.spec.Since,
	}}
	a.share.Store(s)
	return &s.spec
}
