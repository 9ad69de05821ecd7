package ledger

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/spillway/spillway/redisx/internal/lease"
	"github.com/spillway/spillway/redisx/internal/script"
)

const (
	// senders is how many pipelines may be under way at once.
	senders = 4
	// maxPipeline bounds the time for which one of them keeps Redis busy.
	maxPipeline = 256
	// graceShare divides the timeout to give the watchdog's grace.
	graceShare = 5
)

// link carries charges to one server on goroutines of its own, so that a caller
// is never stuck in the client's I/O, and pipelines those that queue up. It is
// also the breaker: after one failure it refuses all until it is restored.
type link struct {
	client  redis.UniversalClient
	timeout time.Duration
	// name begins its errors.
	name    string
	shared  *linkState
	outage  atomic.Pointer[outage]
	running sync.WaitGroup

	mu    sync.Mutex
	ready sync.Cond
	queue []job
	// serving counts the senders, and idle those of them that wait for jobs.
	serving, idle int
	dismissals    int
}

// linkState is what the links of one store share.
type linkState struct {
	outages atomic.Int32
	closed  atomic.Bool
}

type job struct {
	command *script.Command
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

func newLink(client redis.UniversalClient, timeout time.Duration, name string, shared *linkState) *link {
	l := &link{client: client, timeout: timeout, name: name, shared: shared}
	l.ready.L = &l.mu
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
	if l.shared.closed.Load() {
		err = ErrStopped
	}
	if err != nil {
		l.mu.Unlock()
		j.done(lease.Reply{}, err)
		return
	}
	l.queue = append(l.queue, j)
	if l.idle == 0 && l.serving < senders {
		l.serving++
		l.running.Add(1)
		go l.serve()
	}
	l.mu.Unlock()
	l.ready.Signal()
}

func (l *link) named(cause error) error { return fmt.Errorf("%s: %w", l.name, cause) }

// answer passes on the result of a job that was sent.
func (l *link) answer(j job) {
	reply, err := charged(j.command)
	if err != nil {
		err = l.trip(err, j.key)
	}
	j.done(reply, err)
}

// trip opens the breaker, and fails the jobs that are not yet sent.
func (l *link) trip(cause error, keys ...string) error {
	err := l.named(cause)
	l.mu.Lock()
	if l.outage.CompareAndSwap(nil, &outage{keys, err}) {
		l.shared.outages.Add(1)
	}
	unsent := l.queue
	l.queue = nil
	l.mu.Unlock()
	fail(unsent, err)
	return err
}

// restore closes the breaker that o opened.
func (l *link) restore(o *outage) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.outage.CompareAndSwap(o, nil) {
		l.shared.outages.Add(-1)
	}
}

func fail(jobs []job, err error) {
	for _, j := range jobs {
		j.done(lease.Reply{}, err)
	}
}

func (l *link) dismissIdle() {
	l.mu.Lock()
	l.dismissals++
	l.mu.Unlock()
	l.ready.Broadcast()
}

// next waits for jobs. It returns none to a sender that is to end.
func (l *link) next() []job {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.idle++
	for seen := l.dismissals; len(l.queue) == 0 && l.dismissals == seen && !l.shared.closed.Load(); {
		l.ready.Wait()
	}
	l.idle--
	if len(l.queue) == 0 {
		l.serving--
	}
	n := min(len(l.queue), maxPipeline)
	jobs := l.queue[:n:n]
	l.queue = l.queue[n:]
	return jobs
}

// serve sends jobs until it is dismissed. If Redis keeps it waiting, its
// watchdog answers the jobs and starts another serve in its place.
func (l *link) serve() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	dog := watchdog{grace: l.timeout / graceShare}
	var commands []*script.Command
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
			fail(jobs, l.trip(script.TimeoutError(l.timeout), keys...))
			go l.serve()
		})
		script.Execute(ctx, l.client, commands...)
		if !dog.disarm() {
			return
		}
		for _, j := range jobs {
			l.answer(j)
		}
	}
	l.running.Done()
}
