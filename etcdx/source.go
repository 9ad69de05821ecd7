package etcdx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/spillway/spillway/policy"
)

const (
	defaultTimeout = 5 * time.Second
	// recheckEvery bounds how long a silent watch is believed. A watch is also
	// silent on a dead connection, and after etcd is restored from a backup.
	recheckEvery = 5 * time.Second
	redialAfter  = 500 * time.Millisecond
)

// Source follows one service's policy in etcd. Give it to [policy.Follow].
//
// While etcd is away the engine keeps its policy and reports a failed reload.
// It catches up when etcd returns.
type Source struct {
	// Etcd says how to connect. The Source makes its own client, because making
	// one that logs in fails while etcd is down. It logs nothing unless Etcd has
	// a Logger or LogConfig, and closes with the engine.
	Etcd clientv3.Config
	// Service is required.
	Service string
	// Prefix defaults to DefaultPrefix.
	Prefix string
	// Instance decides which canaries reach this process. Default: the host's name.
	Instance string
	// LocalCopy is a file that keeps the last policy that was in force, to start
	// from when etcd has none to give. Default: none, and Follow fails then.
	LocalCopy string
	// Timeout bounds a login, and each read of the policy. Default: 5s.
	Timeout time.Duration
}

// Watch implements [policy.Source].
func (s Source) Watch(ctx context.Context, deliver func(policy.Document, error) error) {
	f := follower{Source: s, deliver: deliver}
	if err := f.configure(ctx); err != nil {
		f.report(err)
		return
	}
	for {
		err := f.follow(ctx)
		if ctx.Err() != nil {
			return
		}
		if !f.started {
			err = f.startFromCopy(err)
		}
		f.report(err)
		select {
		case <-ctx.Done():
			return
		case <-time.After(redialAfter):
		}
	}
}

// follower is the state of one call of Watch.
type follower struct {
	Source
	deliver func(policy.Document, error) error
	store   store
	// started is set once the engine has taken a policy, or been told that there is none.
	started bool
	// offered is the head that the engine has heard of, until an error follows.
	offered Version
	// reported keeps a lasting fault from being reported at every attempt.
	reported string
}

func (f *follower) configure(ctx context.Context) error {
	if f.Service == "" {
		return errNoService
	}
	if len(f.Etcd.Endpoints) == 0 {
		return errors.New("etcdx: Source.Etcd has no endpoints")
	}
	if f.Instance == "" {
		var err error
		f.Instance, err = os.Hostname()
		if err != nil {
			return fmt.Errorf("etcdx: set Source.Instance, since the host has no name: %w", err)
		}
	}
	f.store = newStore(nil, f.Prefix, f.Service)
	f.Timeout = cmp.Or(f.Timeout, defaultTimeout)
	f.Etcd.Context = ctx
	f.Etcd.DialTimeout = cmp.Or(f.Etcd.DialTimeout, f.Timeout)
	if f.Etcd.Logger == nil && f.Etcd.LogConfig == nil {
		f.Etcd.Logger = zap.NewNop()
	}
	return nil
}

// follow keeps the engine up to date over one client, until a read fails. The
// next client logs in afresh, and starts without the minutes of backoff that
// gRPC builds up during an outage.
func (f *follower) follow(ctx context.Context) error {
	client, err := clientv3.New(f.Etcd)
	if err != nil {
		return fmt.Errorf("connecting to etcd: %w", err)
	}
	defer client.Close()
	f.store.kv = impatient{client}
	for {
		revision, err := f.catchUp(ctx)
		if err != nil {
			return err
		}
		f.awaitChange(ctx, client, revision)
	}
}

// catchUp gives the engine the version that this instance should run, and
// returns the revision of etcd at which that was so.
func (f *follower) catchUp(ctx context.Context) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, f.Timeout)
	defer cancel()
	h, err := f.store.pushed(ctx)
	if err != nil {
		return 0, err
	}
	if h.Version == f.offered {
		return h.read, nil
	}
	v, text, err := f.store.read(ctx, h.numberFor(f.Instance))
	if err != nil {
		return 0, err
	}
	name := "etcd:" + f.store.root
	f.offered, f.reported = h.Version, ""
	switch err := f.offer(name, v, text); {
	case err != nil && !f.started:
		return 0, err
	case err == nil && f.LocalCopy != "":
		if err := saveCopy(f.LocalCopy, f.store.root, v, text); err != nil {
			f.report(fmt.Errorf("version %d is in force, but its local copy was not saved: %w", v.Number, err))
			f.offered = h.Version
		}
	}
	return h.read, nil
}

// awaitChange returns when the head may have changed since a revision.
func (f *follower) awaitChange(ctx context.Context, client *clientv3.Client, revision int64) {
	ctx, cancel := context.WithTimeout(ctx, recheckEvery)
	defer cancel()
	if changed(ctx, client, f.store.latestKey(), revision) {
		return
	}
	// A watch that etcd keeps refusing must not become a busy loop.
	select {
	case <-ctx.Done():
	case <-time.After(redialAfter):
	}
}

// startFromCopy starts the engine from the local copy, and returns what there
// is to report about etcd having failed with cause.
func (f *follower) startFromCopy(cause error) error {
	if f.LocalCopy == "" {
		return cause
	}
	v, text, err := loadCopy(f.LocalCopy, f.store.root)
	if err == nil {
		err = f.offer(f.LocalCopy, v, text)
	}
	if err != nil {
		return fmt.Errorf("%w; and the local copy %s is of no use: %w", cause, f.LocalCopy, err)
	}
	return cause
}

func (f *follower) offer(name string, v Version, text []byte) error {
	err := f.deliver(policy.Document{Name: name, Version: strconv.Itoa(v.Number), Data: text, HasSpare: f.LocalCopy != ""}, nil)
	f.started = f.started || err == nil
	return err
}

func (f *follower) report(err error) {
	// Only another delivery clears the error from the engine's status.
	f.started, f.offered = true, Version{}
	if err.Error() != f.reported {
		f.reported = err.Error()
		_ = f.deliver(policy.Document{}, err) // It can only hand the error back.
	}
}
