package redisx

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spillway/spillway/policy"
)

const (
	// pollEvery is how often an idle worker looks. A blocking read would hold
	// one of the client's connections, and could not be cancelled.
	pollEvery      = 200 * time.Millisecond
	maxReasonBytes = 500
)

// Work replays the calls of one queue until ctx ends, and returns once those
// under way have ended too. It outlasts outages of Redis and of the dependency.
// Any number of workers may share a queue.
//
// Each call is delivered at least once, in no fixed order. One that fails goes
// to the back of the queue and slows the calls to its dependency, or with
// policy.ErrSetAside waits by itself. One that is undeliverable, expired or
// unreadable becomes a dead letter, as does one whose replay panics.
func (s *Spool) Work(ctx context.Context, service, queue string, replay policy.Replayer) {
	if replay == nil {
		panic("redisx: Work needs a policy.Replayer")
	}
	w := &worker{
		spool:   s,
		streams: s.streams(service, queue),
		replay:  replay,
		log:     s.options.logger.With("service", service, "queue", queue),
		slots:   make(chan struct{}, s.options.concurrency),
	}
	var deliveries sync.WaitGroup
	defer deliveries.Wait()
	for w.awaitTurn(ctx) {
		entries, poll := w.fetch(ctx)
		for _, e := range entries {
			w.slots <- struct{}{}
			w.revisits.count(e.revisit)
			deliveries.Go(func() {
				defer func() { w.revisits.count(-e.revisit); <-w.slots }()
				w.handle(ctx, e)
			})
		}
		if len(entries) == 0 {
			sleep(ctx, poll)
		}
	}
}

type worker struct {
	spool   *Spool
	streams streams
	replay  policy.Replayer
	log     *slog.Logger
	// slots holds a token for each delivery under way. Only Work adds any.
	slots     chan struct{}
	backoffs  backoffs
	pauses    pauses
	revisits  revisits
	redisAway bool
	// vetted is set once the settings of Redis have been looked at.
	vetted bool
}

// awaitTurn waits for a free slot and the end of any pause.
func (w *worker) awaitTurn(ctx context.Context) bool {
	select {
	case w.slots <- struct{}{}:
		<-w.slots
	case <-ctx.Done():
	}
	for wait := w.pauses.remaining(); wait > 0 && ctx.Err() == nil; wait = w.pauses.remaining() {
		sleep(ctx, wait)
	}
	return ctx.Err() == nil
}

// fetch takes no more entries than can start at once. If there are none, poll is
// how soon to look again.
func (w *worker) fetch(ctx context.Context) (entries []entry, poll time.Duration) {
	count := cap(w.slots) - len(w.slots)
	revisits := w.revisits.allowed(count)
	idle := w.spool.options.claimAfter.Milliseconds()
	// Entries fetched as ctx ends are put back by handle, not left to be claimed.
	reply, err := w.spool.run(context.WithoutCancel(ctx), fetchScript.command(2, w.streams.calls, w.streams.aside, group, count, idle, revisits))
	if err == nil {
		entries, err = parseEntries(reply)
	}
	if err != nil && !w.redisAway {
		w.log.Warn("spillway: the queue cannot be read; the worker keeps trying", "error", err)
	} else if err == nil && w.redisAway {
		w.log.Info("spillway: the queue can be read again")
	}
	if err == nil && !w.vetted {
		w.warnOfLoss(ctx)
	}
	// What answers after an outage may be another server.
	w.redisAway, w.vetted = err != nil, err == nil
	if revisits == 0 {
		return entries, minBackoff
	}
	return entries, pollEvery
}

// handle decides an entry's fate. Until Redis has recorded that, the entry
// stays pending, so a crash at any point leaves it for another worker.
func (w *worker) handle(ctx context.Context, e entry) {
	settling := context.WithoutCancel(ctx)
	call, err := e.record.decode(w.streams.service, w.streams.queue)
	if err == nil && !call.Expires.IsZero() && time.Now().After(call.Expires) {
		err = errors.New("expired")
	}
	if err != nil {
		e.record = e.tried(0)
		w.bury(settling, e, err)
		return
	}
	dependency := dependencyOf(&call)
	if wait, ok := w.backoffs.await(ctx, dependency, w.spool.options.claimAfter/2); !ok {
		w.putOff(settling, e, wait)
		return
	}

	err = w.deliver(ctx, e.id, call)
	e.record = e.tried(1)
	switch {
	case err == nil:
		w.backoffs.succeeded(dependency)
		if e.revisit > 0 {
			w.revisits.succeeded()
		}
		w.settled(w.spool.remove(settling, w.streams.calls, e.id))
	case errors.Is(err, policy.ErrUndeliverable) && ctx.Err() == nil:
		w.backoffs.skipped(dependency)
		w.bury(settling, e, err)
	case errors.Is(err, policy.ErrSetAside) && ctx.Err() == nil:
		w.backoffs.skipped(dependency)
		w.setAside(settling, e, err)
	default:
		if w.backoffs.failed(dependency, e.record.attempts(), err) && ctx.Err() == nil {
			w.log.Info("spillway: a queued call failed; the worker backs off", "error", describe(err))
		}
		w.settled(w.spool.move(settling, w.streams.calls, e.id, w.streams.calls, e.record))
	}
}

// putOff sets a call aside unsent, while its dependency is away. Those that have
// been tried least come back first, in case the fault is in the others.
func (w *worker) putOff(ctx context.Context, e entry, wait time.Duration) {
	if e.revisit > 0 {
		w.revisits.failed()
	}
	wait += time.Duration(min(e.record.attempts(), 10)) * minBackoff
	w.settled(w.spool.setAside(ctx, w.streams, e.id, e.asides, wait))
}

// deliver replays a call, and meanwhile keeps other workers from claiming it.
func (w *worker) deliver(ctx context.Context, id string, call policy.QueuedCall) (err error) {
	holding, release := context.WithCancel(context.WithoutCancel(ctx))
	var holder sync.WaitGroup
	holder.Go(func() {
		for sleep(holding, w.spool.options.claimAfter/3) {
			// If this fails, the worst that follows is a second delivery.
			_, _ = w.spool.do(holding, "xclaim", w.streams.calls, group, group, 0, id, "justid")
		}
	})
	defer func() {
		release()
		holder.Wait()
		// Otherwise this call would crash each worker that claimed it.
		if p := recover(); p != nil {
			err = fmt.Errorf("%w: its replay panicked: %v", policy.ErrUndeliverable, p)
		}
	}()
	return w.replay(ctx, call)
}

// setAside has a call wait by itself. Only its first failure costs the others a
// moment: that bounds the pace at which a dependency that fails every call is sent
// a long queue.
func (w *worker) setAside(ctx context.Context, e entry, cause error) {
	if e.asides == 0 {
		w.pauses.add()
		w.log.Info("spillway: a queued call failed; it is tried again later", "error", describe(cause))
	} else {
		w.revisits.failed()
	}
	w.settled(w.spool.setAside(ctx, w.streams, e.id, e.asides+1, asideFor(e.asides+1)))
}

func (w *worker) bury(ctx context.Context, e entry, cause error) {
	reason := describe(cause)
	moved, err := w.spool.move(ctx, w.streams.calls, e.id, w.streams.dead, e.record.with(noteReason, reason))
	if moved {
		w.log.Warn("spillway: a queued call became a dead letter", "reason", reason)
	}
	w.settled(moved, err)
}

func (w *worker) settled(_ bool, err error) {
	if err != nil {
		w.log.Warn("spillway: a queued call's outcome was not recorded; it may be replayed again", "error", err)
	}
}

// describe returns an error's text, cut short and without the URL that an HTTP
// client puts in it, whose query may hold a credential.
func describe(err error) string {
	text := err.Error()
	if failed, ok := errors.AsType[*url.Error](err); ok {
		text = strings.ReplaceAll(text, " "+strconv.Quote(failed.URL), "")
	}
	return strings.ToValidUTF8(text[:min(len(text), maxReasonBytes)], "")
}
