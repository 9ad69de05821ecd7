//go:build unix

package etcdx_test

import (
	"context"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/spillway/spillway/internal/testserver"
	"github.com/spillway/spillway/policy"
)

func TestAFrozenMemberFailsNoReload(t *testing.T) {
	t.Parallel()
	members := testserver.StartEtcdCluster(t, 3)
	// The member that is frozen is neither the leader nor the one that takes the pushes.
	r := &rig{etcd: members[0]}
	r.connect(t, "", "")
	r.push(t, 0, timeout(1), 1)
	frozen := members[2]
	status, err := r.client.Status(t.Context(), frozen.URL)
	if check(t, err); status.Leader == status.Header.MemberId {
		frozen = members[1]
	}

	var failed atomic.Int64
	countFailures := policy.WithObserver(policy.ObserverFunc(func(_ context.Context, event policy.Event) {
		if event.Kind == policy.EventReload && event.Err != nil {
			failed.Add(1)
		}
	}))
	var fleet []*policy.Engine
	for range 3 {
		source := r.source()
		source.Etcd.Endpoints = []string{members[0].URL, members[1].URL, members[2].URL}
		fleet = append(fleet, follow(t, source, countFailures))
	}
	for version := 1; version < 6; version++ {
		if version == 2 {
			check(t, frozen.Signal(syscall.SIGSTOP))
		}
		r.push(t, version, timeout(version+1), 1)
		for _, engine := range fleet {
			await(t, engine, version+1, "")
		}
	}
	if n := failed.Load(); n > 0 {
		t.Errorf("%d reloads failed", n)
	}
}
