package redisx

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/spillway/spillway/redisx/internal/lease"
)

// waryFor is how long senders carry every job after a slow answer. A process
// that is held up, as by a CPU quota, loses an answer that arrives on a socket
// whose deadline passes meanwhile; a sender's watchdog lets it be read.
const waryFor = time.Minute

// bounded returns a client that shares the connections and hooks of client, and
// whose every wait ends at its context's deadline. It returns nil if there is
// none: a cluster's nodes have options of their own, and callbacks may block.
func bounded(client redis.UniversalClient, timeout time.Duration) *redis.Client {
	single, ok := client.(*redis.Client)
	if !ok {
		return nil
	}
	if o := single.Options(); o.ReadTimeout < 0 || o.WriteTimeout < 0 || // Its connections take no deadline.
		o.OnConnect != nil || o.Limiter != nil ||
		o.CredentialsProvider != nil || o.CredentialsProviderContext != nil || o.StreamingCredentialsProvider != nil {
		return nil
	}
	// The client times these on a coarse clock, so they must not come first.
	derived := single.WithTimeout(timeout + time.Second)
	derived.Options().ContextTimeoutEnabled = true // The options are a copy.
	return derived
}

// goesDirect reports whether j is best sent by its own caller: when there is
// nothing to share a pipeline with, the way to a sender and back is a quarter
// of the wait. It is called with l.mu held.
func (l *link) goesDirect(j job) bool {
	return j.awaited && l.direct != nil && !l.directBusy && l.idle == l.serving && len(l.queue) == 0 &&
		j.queued.UnixNano() > l.waryUntil.Load()
}

func (l *link) sendDirect(j job) {
	defer func() {
		l.mu.Lock()
		l.directBusy = false
		l.mu.Unlock()
		l.running.Done()
	}()
	ctx, cancel := context.WithDeadline(context.Background(), j.queued.Add(l.timeout))
	defer cancel()
	execute(ctx, l.direct, j.command)
	switch took := l.timed(j); {
	case j.command.Err() == nil || took < l.timeout:
		l.answer(j)
	case took > l.timeout+l.grace():
		// To wake so late shows a fault of this process, and none yet of Redis.
		j.done(lease.Reply{}, l.named(timeoutError(l.timeout)))
	default:
		j.done(lease.Reply{}, l.trip(timeoutError(l.timeout), j.key))
	}
}

// timed returns how long j has taken, and turns wary if that is long.
func (l *link) timed(j job) time.Duration {
	took := time.Since(j.queued)
	if took > l.timeout/2 {
		l.waryUntil.Store(time.Now().Add(waryFor).UnixNano())
	}
	return took
}
