package redisx

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/spillway/spillway/redisx/internal/lease"
)

const (
	// senders is how many pipelines may be under way at once.
	senders = 4
	// maxPipeline bounds the time for which one of them keeps Redis busy.
	maxPipeline = 256
)

// link carries charges to Redis on goroutines of its own, so that a caller is
// never stuck in the client's I/O, and pipelines those that queue up. It is
// also the breaker: after one failure it refuses all until outage is cleared.
type link struct {
	client  redis.UniversalClient
	timeout time.Duration
	outage  atomic.Pointer[outage]
	running sync.WaitGroup

	mu     sync.Mutex
	ready  sync.Cond
	queue  []job
	closed bool
}

type job struct {
	command *command
	key     string
	queued  time.Time
	done    func(lease.Reply, error)
}

// outage is the failure that opened the breaker.
type outage struct {
	// keys are those of the commands that failed together.
	keys []string
	err  error
}

func newLink(client redis.UniversalClient, timeout time.Duration) *link {
	l := &link{client: client, timeout: timeout}
	l.ready.L = &l.mu
	l.running.Add(senders)
	for range senders {
		go l.serve()
	}
	return l
}

func (l *link) err() error {
	if o := l.outage.Load(); o != nil {
		return o.err
	}
	return nil
}

func (l *link) send(j job) {
	j.queued = time.Now()
	l.mu.Lock()
	err := l.err()
	if l.closed {
		err = errStopped
	}
	if err == nil {
		l.queue = append(l.queue, j)
	}
	l.mu.Unlock()
	if err != nil {
		j.done(lease.Reply{}, err)
		return
	}
	l.ready.Signal()
}

// trip opens the breaker, and fails the jobs that are not yet sent.
func (l *link) trip(cause error, keys ...string) error {
	err := fmt.Errorf("redisx: %w", cause)
	l.mu.Lock()
	l.outage.CompareAndSwap(nil, &outage{keys, err})
	unsent := l.queue
	l.queue = nil
	l.mu.Unlock()
	fail(unsent, err)
	return err
}

func fail(jobs []job, err error) {
	for _, j := range jobs {
		j.done(lease.Reply{}, err)
	}
}

// close returns once every job has been answered or has timed out.
func (l *link) close() {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	l.ready.Broadcast()
	l.running.Wait()
}

// next waits for jobs. It returns none once the link is closed and drained.
func (l *link) next() []job {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.queue) == 0 && !l.closed {
		l.ready.Wait()
	}
	n := min(len(l.queue), maxPipeline)
	jobs := l.queue[:n:n]
	l.queue = l.queue[n:]
	return jobs
}

// serve sends jobs until the link is closed. If Redis keeps it waiting, its
// watchdog answers the jobs and starts another serve in its place.
func (l *link) serve() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	dog := watchdog{grace: l.timeout / 5}
	var commands []*command
	for jobs := l.next(); len(jobs) > 0; jobs = l.next() {
		commands = commands[:0]
		for _, j := range jobs {
			commands = append(commands, j.command)
		}
		dog.arm(jobs[0].queued.Add(l.timeout), func() {
			cancel()
			var keys []string
			for _, j := range jobs {
				keys = append(keys, j.key)
			}
			fail(jobs, l.trip(timeoutError(l.timeout), keys...))
			go l.serve()
		})
		execute(ctx, l.client, commands...)
		if !dog.disarm() {
			return
		}
		for _, j := range jobs {
			reply, err := charged(j.command)
			if err != nil {
				err = l.trip(err, j.key)
			}
			j.done(reply, err)
		}
	}
	l.running.Done()
}
