package ledger

import (
	"context"
	"errors"
	"iter"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"
	"github.com/redis/go-redis/v9"

	"github.com/spillway/spillway/redisx/internal/script"
)

// nodes keeps a link to each master of a Redis Cluster, so that a lost one
// holds up and fails only its own keys. Any other client has a single link.
type nodes struct {
	client  redis.UniversalClient
	cluster *redis.ClusterClient // nil for any other client
	timeout time.Duration

	// rest carries the keys whose node is not known.
	rest   *link
	byAddr *xsync.Map[string, *link]
	// mapped is set once the cluster client knows the slots. From then on it
	// names a key's node without waiting for the network.
	mapped atomic.Bool
	shared linkState
}

func newNodes(client redis.UniversalClient, timeout time.Duration) *nodes {
	n := &nodes{client: client, timeout: timeout, byAddr: xsync.NewMap[string, *link]()}
	n.cluster, _ = client.(*redis.ClusterClient)
	n.rest = newLink(client, timeout, "redisx", &n.shared)
	return n
}

// mapSlots has a cluster client learn the slots, if it has not yet.
func (n *nodes) mapSlots(ctx context.Context, timeout time.Duration) error {
	if n.cluster == nil || n.mapped.Load() {
		return nil
	}
	_, err := script.Within(ctx, timeout, func(ctx context.Context) (*redis.Client, error) {
		return n.cluster.MasterForKey(ctx, "any key")
	})
	if err != nil && !errors.Is(err, redis.ErrClusterTopologyUnhealthy) {
		return err
	}
	n.mapped.Store(true)
	return nil
}

func (n *nodes) linkFor(key string) *link {
	if !n.mapped.Load() {
		return n.rest
	}
	master, err := n.cluster.MasterForKey(context.Background(), key)
	if err != nil {
		return n.rest
	}
	addr := master.Options().Addr
	l, _ := n.byAddr.LoadOrCompute(addr, func() (*link, bool) {
		return newLink(n.client, n.timeout, "redisx: node "+addr, &n.shared), false
	})
	return l
}

func (n *nodes) all() iter.Seq[*link] {
	return func(yield func(*link) bool) {
		if yield(n.rest) {
			n.byAddr.Range(func(_ string, l *link) bool { return yield(l) })
		}
	}
}

// err is the outage of any one node.
func (n *nodes) err() error {
	if n.shared.outages.Load() > 0 {
		for l := range n.all() {
			if err := l.err(); err != nil {
				return err
			}
		}
	}
	return nil
}

// dismissIdle ends the senders that have nothing to do, such as those of a node that
// has left the cluster.
func (n *nodes) dismissIdle() {
	for l := range n.all() {
		l.dismissIdle()
	}
}

// close returns once every job has been answered or has timed out.
func (n *nodes) close() {
	n.shared.closed.Store(true)
	n.dismissIdle()
	for l := range n.all() {
		l.running.Wait()
	}
}
