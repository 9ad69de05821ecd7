package etcdx

import (
	"context"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// The client gives each request and each watch stream to the next member in
// turn, even to one that has frozen. What is here gets round such a member.

// firstPatience is how long a read waits for the first member that it tries.
const firstPatience = 150 * time.Millisecond

// impatient gives up on a read and sends it again, waiting twice as long each time.
type impatient struct{ clientv3.KV }

func (kv impatient) Get(ctx context.Context, key string, opts ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	for patience := firstPatience; ; patience *= 2 {
		attempt, cancel := context.WithTimeout(ctx, patience)
		reply, err := kv.KV.Get(attempt, key, opts...)
		tooSlow := attempt.Err() != nil && ctx.Err() == nil
		if cancel(); err == nil || !tooSlow {
			return reply, err
		}
	}
}

// changed waits for a key to change after a revision, on two members if there
// are several. It reports false if a watch is refused, or ctx ends.
func changed(ctx context.Context, client *clientv3.Client, key string, revision int64) bool {
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	news := make(chan bool, 2)
	for range min(len(client.Endpoints()), cap(news)) {
		watching.Go(func() {
			watcher := clientv3.NewWatcher(client) // a stream of its own
			defer watcher.Close()
			news <- len((<-watcher.Watch(ctx, key, clientv3.WithRev(revision+1))).Events) > 0
		})
	}
	return <-news
}
