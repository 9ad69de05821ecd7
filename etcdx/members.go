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

// impatient sends a slow read again, each time after twice as long, and takes the
// first answer.
type impatient struct{ clientv3.KV }

func (kv impatient) Get(ctx context.Context, key string, opts ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	ctx, cancel := context.WithCancel(ctx)
	var reads sync.WaitGroup
	defer reads.Wait()
	defer cancel()
	type answer struct {
		reply *clientv3.GetResponse
		err   error
	}
	first := make(chan answer, 1)
	for patience := firstPatience; ; patience *= 2 {
		reads.Go(func() {
			reply, err := kv.KV.Get(ctx, key, opts...)
			select {
			case first <- answer{reply, err}:
			default:
			}
		})
		select {
		case a := <-first:
			return a.reply, a.err
		case <-time.After(patience):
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
