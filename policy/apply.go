package policy

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

// Open loads a policy file, and follows its changes until Close.
func Open(path string, opts ...Option) (*Engine, error) {
	return Follow(fileSource(path), opts...)
}

// Follow takes its policy from source, and follows its changes until Close.
func Follow(source Source, opts ...Option) (*Engine, error) {
	e := newEngine(opts)
	first := make(chan error, 1)
	e.following.Go(func() {
		delivered := false
		source.Watch(e.life, func(doc Document, err error) error {
			var cfg Config
			if err == nil {
				cfg, err = ParseFile(doc.Name, doc.Data)
			}
			if delivered {
				return e.reload(cfg, doc, err)
			}
			if err == nil {
				_, err = e.install(cfg, doc)
			}
			if err != nil && doc.HasSpare {
				return err
			}
			if delivered = true; err == nil {
				e.start()
			} else {
				e.end()
			}
			first <- err
			return err
		})
		if !delivered {
			first <- errors.New("spillway: the source ended without a policy")
		}
	})
	if err := <-first; err != nil {
		e.release()
		return nil, err
	}
	return e, nil
}

// Apply puts cfg in force, or returns its faults and changes nothing. Open
// breakers, spent tokens and calls in flight are kept.
func (e *Engine) Apply(cfg Config) error { return e.reload(cfg, Document{Name: "code"}, nil) }

// Require has every later policy checked by the adapter of a protocol, for what
// only it can know. A fault in the policy in force is reported as a failed reload.
func (e *Engine) Require(protocol Protocol, check func(Config) error) {
	e.applying.Lock()
	known := e.checks[protocol] != nil
	e.checks[protocol] = check
	e.applying.Unlock()
	if known {
		return
	}
	if err := check(e.current.Load().Config); err != nil {
		e.refusePolicy("spillway: part of the policy in force cannot work", err)
	}
}

func (e *Engine) reload(cfg Config, doc Document, err error) error {
	if e.current.Load() == nil {
		return errors.New("spillway: the engine did not start")
	}
	var status PolicyStatus
	if err == nil {
		status, err = e.install(cfg, doc)
	}
	if err != nil {
		e.refusePolicy("spillway: policy refused; the last good one stays in force", err)
		return err
	}
	e.log.Info("spillway: policy reloaded", "source", status.Source, "version", status.Version)
	e.emit(context.Background(), Event{Kind: EventReload})
	return nil
}

func (e *Engine) refusePolicy(message string, err error) {
	err = withoutTierNames(err)
	e.historyMu.Lock()
	e.policy.Error, e.policy.ErrorAt = err.Error(), time.Now()
	e.historyMu.Unlock()
	e.log.Error(message, "error", err)
	e.emit(context.Background(), Event{Kind: EventReload, Err: err})
}

func (e *Engine) install(cfg Config, doc Document) (PolicyStatus, error) {
	err := cfg.validate(environment{
		hasStore: e.store != nil,
		hasSpool: e.spool != nil,
		hasKey:   func(name string) bool { return e.keyFuncs[name] != nil },
	})
	if err != nil {
		return PolicyStatus{}, err
	}
	resolved := cfg.Resolved()

	e.applying.Lock()
	defer e.applying.Unlock()
	for _, check := range e.checks {
		if err := check(resolved); err != nil {
			return PolicyStatus{}, fmt.Errorf("%s: %w", doc.Name, err)
		}
	}
	e.publish(cfg, resolved)

	status := PolicyStatus{Source: doc.Name, Version: doc.Version, Since: time.Now()}
	if status.Version == "" && doc.Data != nil {
		status.Version = fmt.Sprintf("%.6x", sha256.Sum256(doc.Data))
	}
	e.historyMu.Lock()
	e.policy = status
	e.historyMu.Unlock()
	return status, nil
}

// publish compiles a policy as it stands now, and moves every route on to it.
// It needs e.applying.
func (e *Engine) publish(written, resolved Config) {
	now := time.Now()
	next := e.compile(written, resolved, now)
	e.current.Store(next)
	for kind := range e.routes {
		e.rebind(next, kind)
	}
	maps.DeleteFunc(e.orphans, func(l *limiter, _ bool) bool { return l.Idle(e.now()) })
	e.watchOverrides(next, now)
}

// watchOverrides compiles the policy again when an override begins or ends. It
// looks every minute too, because timers do not follow a clock that is set.
func (e *Engine) watchOverrides(c *compiled, now time.Time) {
	e.stopTimer()
	wait, pending := time.Minute, false
	for _, o := range c.Overrides {
		for _, edge := range []time.Time{o.From, o.Until} {
			if edge.After(now) {
				wait, pending = min(wait, edge.Sub(now)), true
			}
		}
	}
	if !pending || e.life.Err() != nil {
		return
	}
	e.timer = time.AfterFunc(wait, func() {
		e.applying.Lock()
		c, now := e.current.Load(), time.Now()
		active := c.activeOverrides(now)
		changed := !slices.Equal(active, c.active)
		if changed {
			e.publish(c.written, c.Config)
		} else {
			e.watchOverrides(c, now)
		}
		e.applying.Unlock()
		if changed {
			e.log.Info("spillway: overrides changed", "in_force", c.overrideNames(active))
		}
	})
}

func (e *Engine) stopTimer() {
	if e.timer != nil {
		e.timer.Stop()
	}
}
