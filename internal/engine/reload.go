package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/engine/route"
	"github.com/spillway/spillway/observe"
)

// Origin says where a policy came from.
type Origin struct{ Source, Version string }

// Reload puts cfg in force, or returns its faults and changes nothing.
func (e *Engine) Reload(cfg config.Config, origin Origin) error {
	if err := e.install(cfg, origin); err != nil {
		e.RefusePolicy(err)
		return err
	}
	e.Logger().Info("spillway: policy reloaded", "source", origin.Source, "version", origin.Version)
	e.env.Emit(context.Background(), observe.Event{Kind: observe.EventReload})
	return nil
}

// RefusePolicy reports why a new policy is not put in force.
func (e *Engine) RefusePolicy(err error) {
	e.reportFault("spillway: policy refused; the last good one stays in force", err)
}

// Require has every later policy checked by the adapter of a protocol.
func (e *Engine) Require(protocol config.Protocol, check func(config.Config) error) {
	e.reloading.Lock()
	known := e.checks[protocol] != nil
	e.checks[protocol] = check
	e.reloading.Unlock()
	if known {
		return
	}
	if err := check(e.Policy().Config); err != nil {
		e.reportFault("spillway: part of the policy in force cannot work", err)
	}
}

func (e *Engine) reportFault(message string, err error) {
	if faults, ok := errors.AsType[*config.Error](err); ok {
		err = faults.Redacted()
	}
	e.historyMu.Lock()
	e.loaded.Error, e.loaded.ErrorAt = err.Error(), time.Now()
	e.historyMu.Unlock()
	e.Logger().Error(message, "error", err)
	e.env.Emit(context.Background(), observe.Event{Kind: observe.EventReload, Err: err})
}

func (e *Engine) install(cfg config.Config, origin Origin) error {
	err := cfg.ValidateFor(config.Environment{
		HasStore: e.options.Store != nil,
		HasSpool: e.options.Spool != nil,
		HasKey:   func(name string) bool { return e.options.Keys[name] != nil },
		HasQuota: func(name string) bool { return e.options.Quotas[name] != nil },
	})
	if err != nil {
		return err
	}
	resolved := cfg.Resolved()

	e.reloading.Lock()
	defer e.reloading.Unlock()
	for _, check := range e.checks {
		if err := check(resolved); err != nil {
			return fmt.Errorf("%s: %w", origin.Source, err)
		}
	}
	now := time.Now()
	e.watchOverrides(e.env.Routes.Publish(cfg, resolved, now), now)
	e.unmatched.Changed()

	e.historyMu.Lock()
	defer e.historyMu.Unlock()
	e.loaded = observe.PolicyStatus{Source: origin.Source, Version: origin.Version, Since: now}
	return nil
}

// overridesPoll is how often overrides are looked at besides, because timers do
// not follow a clock that is set.
const overridesPoll = time.Minute

// watchOverrides has the policy compiled again when an override begins or ends.
// It needs e.reloading.
func (e *Engine) watchOverrides(policy *route.Policy, now time.Time) {
	e.stopWatchingOverrides()
	wait, pending := overridesPoll, false
	for _, o := range policy.Overrides {
		for _, edge := range []time.Time{o.From, o.Until} {
			if edge.After(now) {
				wait, pending = min(wait, edge.Sub(now)), true
			}
		}
	}
	if pending && e.life.Err() == nil {
		e.overrides = time.AfterFunc(wait, e.followOverrides)
	}
}

func (e *Engine) followOverrides() {
	e.reloading.Lock()
	policy, now := e.Policy(), time.Now()
	changed := !slices.Equal(policy.ActiveOverrides(now), policy.Active)
	if changed {
		policy = e.env.Routes.Publish(policy.Written, policy.Config, now)
	}
	e.watchOverrides(policy, now)
	e.reloading.Unlock()
	if changed {
		e.Logger().Info("spillway: overrides changed", "in_force", policy.OverrideNames())
	}
}

func (e *Engine) stopWatchingOverrides() {
	if e.overrides != nil {
		e.overrides.Stop()
	}
}
