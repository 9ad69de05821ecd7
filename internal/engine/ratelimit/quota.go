package ratelimit

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/puzpuzpuz/xsync/v4"
	"golang.org/x/time/rate"

	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/engine/callkey"
	"github.com/spillway/spillway/internal/limit/quota"
)

// Lookups holds the program's functions that give a key's rate, by name.
type Lookups map[string]func(ctx context.Context, key string) (config.Tier, error)

// Quotas holds what they have answered.
type Quotas map[string]*quota.Cache[config.Tier]

// Cached returns a cache for each lookup. Their goroutines end with life.
func (l Lookups) Cached(life context.Context, log *slog.Logger) Quotas {
	quotas := Quotas{}
	for name, lookup := range l {
		warning := rate.Sometimes{Interval: time.Minute}
		quotas[name] = quota.New(life, validated(lookup), func(err error) {
			if life.Err() == nil {
				warning.Do(func() {
					log.Warn("spillway: a quota's lookup failed; the last known rate, or the limit's, holds", "quota", name, "error", err)
				})
			}
		})
	}
	return quotas
}

func validated(lookup func(context.Context, string) (config.Tier, error)) func(context.Context, string) (config.Tier, error) {
	return func(ctx context.Context, key string) (config.Tier, error) {
		tier, err := lookup(ctx, key)
		if err != nil || tier == (config.Tier{}) {
			return tier, err
		}
		if err := tier.Validate(); err != nil {
			return tier, fmt.Errorf("the answer is no quota: %w", err)
		}
		return tier, nil
	}
}

// ownRates gives the keys of one limit the rates that the program has for them.
type ownRates struct {
	cache *quota.Cache[config.Tier]
	key   callkey.Key
	// allowances has one for each rate in use, which keys share.
	allowances *xsync.Map[config.Tier, *allowance]
	allow      func(config.Tier) *allowance
}

// ownRates returns nil for a limit that has no quota.
func (m *Meters) ownRates(l config.Limit, owner Owner) *ownRates {
	if l.Quota == "" {
		return nil
	}
	owner.Before = nil // It would keep every earlier policy alive.
	return &ownRates{
		cache: m.settings.Quotas[l.Quota], key: callkey.Compile(l.QuotaKey()), allowances: xsync.NewMap[config.Tier, *allowance](),
		allow: func(tier config.Tier) *allowance {
			// It has no tier's name, so that a key keeps what it has spent when its rate changes.
			a := m.allow(&l, &owner, "", l.Filled(tier))
			a.spec.Own, a.spec.Since = true, 0
			return a
		},
	}
}

// of returns the allowance of a call's key, or nil if the program has none.
func (o *ownRates) of(call *callkey.Call, demand Demand) *allowance {
	key := call.Value(o.key)
	if key == "" {
		return nil
	}
	tier := o.cache.Get(call.Ctx, key, demand.Now, demand.Patience/2)
	if tier == (config.Tier{}) {
		return nil
	}
	a, _ := o.allowances.LoadOrCompute(tier, func() (*allowance, bool) { return o.allow(tier), false })
	if o.allowances.Size() > quota.MaxKeys {
		o.allowances.Clear()
	}
	return a
}
